"""Runs merge only if each name stood for the same policy in all of them."""

import dataclasses
import functools
import os
import re
import subprocess
import sys
import textwrap
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, evaluate, load, merge
from ope_beam.policies.categories import Categories
from ope_beam.policies.digests import digest_of
from ope_beam.policies.sources import load_policies
from ope_beam.tally.facts import Fact, FactTopic
from tests.samples import changed, write_files

LOG = pa.table({"action": [0, 1] * 5, "best": [0] * 10, "other": [1, 1, 0, 0, 0] * 2, "reward": [1.0, 0.0] * 5})
LOG = changed(LOG, behavior_prob=0.5)
CHANCE = 0.25


def plain(batch):
    return np.tile([CHANCE, 1 - CHANCE], (len(batch), 1))


def tilted(chance, batch):
    return np.tile([chance, 1 - chance], (len(batch), 1))


def day(source, index):
    ids = np.arange(len(LOG)) + index * len(LOG)
    return evaluate(changed(LOG, event_id=ids), Config(bandit=True, policies={"p": source}))


def assert_told_apart(make):
    """`make` gives the policy for a chance, and is called anew for each run."""
    assert merge([day(make(0.1), 0), day(make(0.1), 1)]).run["counts"]["used"] == 2 * len(LOG)
    with pytest.raises(InputError, match="differ in their policy p"):
        merge([day(make(0.1), 0), day(make(0.9), 1)])


@dataclasses.dataclass
class Model:
    chance: float

    def __call__(self, batch):
        return tilted(self.chance, batch)

    def predict(self, batch):
        return self(batch)


def with_actions(chance):
    def policy(batch):
        return plain(batch)

    policy.actions = [0, 1] if chance < 0.5 else [1, 0]
    return policy


def from_frame(chance):
    frame = pa.table({"chance": [chance]}).to_pandas()
    return lambda batch: tilted(frame["chance"][0], batch)


MAKERS = {
    "partial": lambda chance: functools.partial(tilted, chance),
    "keyword": lambda chance: functools.partial(lambda batch, chance: tilted(chance, batch), chance=chance),
    "closure": lambda chance: lambda batch: tilted(chance, batch),
    "default": lambda chance: lambda batch, own=chance: tilted(own, batch),
    "keyword default": lambda chance: lambda batch, *, own=chance: tilted(own, batch),
    "one line": lambda chance: (lambda b: tilted(0.1, b)) if chance < 0.5 else (lambda b: tilted(0.9, b)),
    "object": Model,
    "method": lambda chance: Model(chance).predict,
    "explored": lambda chance: ("epsilon", 0.1, functools.partial(tilted, chance)),
    "attribute": with_actions,
    "data frame": from_frame,
    "actions explored": lambda chance: "epsilon:0.5:column:best:" + ("2" if chance < 0.5 else "3"),
    "key column": lambda chance: {"best" if chance < 0.5 else "other": [0, 1], "action": [0, 1], "prob": [1, 1]},
}


@pytest.mark.filterwarnings("ignore:The policy")
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_bound_values_tell_policies_apart(make):
    assert_told_apart(make)


@pytest.mark.parametrize(
    "code",
    [
        "CHANCE = {}\ndef chance(): return CHANCE",
        "def chance(): return {}",
        "W = dict(a=np.array([{}]))\ndef chance(): return [W[key][0] for key in 'a'][0]",
        "@functools.cache\ndef chance(): return {}",
        "class Settings:\n chance = {}\ndef chance(): return Settings.chance",
        "class Model:\n @property\n def chance(self): return {}\nMODEL = Model()\ndef chance(): return MODEL.chance",
        "settings = types.ModuleType('settings'); settings.value = {}\ndef chance(): return settings.value",
        "def chance(depth=2): return chance(depth - 1) if depth else {}",
        "CALLS, LOCK = 0, threading.Lock()\ndef chance():\n global CALLS\n with LOCK: CALLS += 1\n return {}",
    ],
)
def test_globals_and_helpers_tell_policies_apart(code):
    def make(chance):
        names = {"__name__": "__main__", "tilted": tilted}
        exec("import functools, threading, types, numpy as np\n" + code.format(chance), names)
        exec("def policy(batch): return tilted(chance(), batch)", names)
        return names["policy"]

    assert_told_apart(make)
    same = make(0.1)  # being called does not change it
    assert merge([day(same, 0), day(same, 1)]).run["counts"]["used"] == 2 * len(LOG)


def test_a_version_stands_for_everything():
    first, second = functools.partial(tilted, 0.1), functools.partial(tilted, 0.9)
    first.version = second.version = "2026-03"
    assert merge([day(first, 0), day(second, 1)]).run["counts"]["used"] == 2 * len(LOG)


SCRIPT = """
    import logging, sys
    import apache_beam as beam, numpy as np, pandas as pd, ope_beam
    from sklearn.ensemble import RandomForestClassifier
    NAMES, LOGGER = {"a", "b", "c", "d"}, logging.getLogger("policy")
    FRAME = pd.DataFrame({"name": ["a", "b"], "weight": [1.0, 2.0]})
    FOREST = RandomForestClassifier(2, random_state=0).fit([[0], [1]], [0, 1])
    def policy(batch):
        assert NAMES and LOGGER and len(FRAME) and FOREST
        return np.tile([CHANCE, 1 - CHANCE], (len(batch), 1))
    pipeline = beam.Pipeline("FnApiRunner")
    config = ope_beam.Config(bandit=True, policies={"p": policy}, exchange="shuffle")
    pipeline.options.view_as(beam.options.pipeline_options.StandardOptions).streaming = True
    pipeline | ope_beam.EvaluateLog(sys.argv[1], sys.argv[2], config)
    sys.stdout.buffer.write(pipeline.to_runner_api().SerializeToString())
"""
WORKER = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
graph = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for environment in graph.components.environments.values():
    environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
"""


def test_functions_of_main_are_told_apart_on_workers_that_lack_their_source(tmp_path):
    runs = []
    for index, chance in enumerate(["0.1", "0.1", "0.9"]):
        script, log = tmp_path / "job.py", changed(LOG, event_id=np.arange(len(LOG)) + index * len(LOG))
        script.write_text(textwrap.dedent(SCRIPT).replace("CHANCE", chance))
        command = [sys.executable, script, write_files(log, tmp_path / f"log{index}"), tmp_path / f"run{index}"]
        graph = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": str(index)})
        script.unlink()
        subprocess.run([sys.executable, "-c", WORKER], input=graph, check=True)
        runs.append(load(tmp_path / f"run{index}"))
    assert merge(runs[:2]).run["counts"]["used"] == 2 * len(LOG)
    with pytest.raises(InputError, match="differ in their policy p"):
        merge(runs[1:])


TIERS = {"tier": [Decimal("0.50"), Decimal("0.00"), Decimal("0.50")], "town": ["e\u0301", "True", "e\u0301"]}


@pytest.mark.parametrize(
    ("source", "stored"),
    [
        (plain, "ebafcc7bb4166599"),
        (("epsilon", 0.1, plain), "epsilon:0.1:ebafcc7bb4166599"),
        ("uniform:3", "uniform:99f5f132bc6f46d6"),
        ("uniform:b,e\u0301,1.0", "uniform:be5479e822f1695f"),
        ("epsilon:0.1:column:best:2", "epsilon:0.1:column:best"),
        (TIERS | {"action": [1, 0, 0], "prob": [0.75, 1, 0.25]}, "8222184060d5450e"),
    ],
)
def test_outlines_are_those_of_format_version_1(source, stored):
    assert load_policies(Config(policies={"p": source}), {})["p"].fingerprint.outline == stored


def test_categories_keep_their_digest_of_format_version_1():
    table = pa.table({"action": [0, 1], "kind": [Decimal("0.50"), Decimal("1.00")]})
    assert Categories(table, "action", None, "the table").fingerprint == "15c12369090547b3"


def as_in_version_1(result, outline):
    (columns,) = (fact for fact in result.sums.tally.facts if fact.topic is FactTopic.COLUMNS)
    result.sums.tally.facts = [columns, Fact(FactTopic.POLICY, outline, "the input", ("p",))]
    return result


def test_a_run_of_format_version_1_merges_unless_its_digest_was_blind():
    assert merge([as_in_version_1(day(plain, 0), "ebafcc7bb4166599"), day(plain, 1)]).run["counts"]["used"] == 20
    partial = functools.partial(tilted, 0.1)
    with pytest.raises(InputError, match="differ in their policy p"):
        merge([as_in_version_1(day(partial, 0), digest_of(partial)), day(partial, 1)])


def test_a_wrapper_does_not_hide_behind_the_version_that_it_copied():
    def versioned(batch):
        return plain(batch)

    versioned.version = "3"
    assert_told_apart(lambda chance: functools.wraps(versioned)(lambda batch: tilted(chance, batch)))


def test_the_order_of_rules_and_the_text_of_a_pattern_count():
    def first_match(chance):
        rules = dict.fromkeys(sorted([0.1, 0.9], key=lambda each: abs(each - chance)))
        return lambda batch: tilted(next(iter(rules)), batch)

    def matching(chance):
        pattern = re.compile(str(chance))
        return lambda batch: tilted(float(pattern.pattern), batch)

    assert_told_apart(first_match)
    assert_told_apart(matching)
