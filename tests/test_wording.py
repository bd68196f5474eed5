"""A message names flags for the command, and `Config` keys for Python."""

import pickle
import subprocess
import sys

import apache_beam as beam
import pytest

from ope_beam import Config, EvaluatePolicies, InputError, evaluate
from ope_beam.errors import WORDING, as_written
from ope_beam.transforms.shared import SharedStages
from tests.log_files import write
from tests.samples import changed, log_of

LOG = changed(log_of([(1, 1)]), **{"--horizon": 1, "episode_id": None})


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("If so, give --episode-rows.", "If so, give `episode_rows=True`."),
        ("Set --discount below 1, or --horizon.", "Set `discount` below 1, or `horizon`."),
        ("the logger's --segment names the policy's", "the logger's `segments` names the policy's"),
        ("Give --first-step 1.", "Give `first_step=1`."),
        ("(or --fit q)", "(or `fit=['q']`)"),
        ("--no-outcome zero if none", "`no_outcome='zero'` if none"),
        ("as in --format csv.gz.", "as in `format='csv.gz'`."),
        ("give --cluster ''.", "give `cluster=''`."),
        ("with --where 'step=0'.", "with `where=['step=0']`."),
        ("with --time COLUMN.", "with `time=COLUMN`."),
        ("--column q=NAME, or --column v=.", "`columns={'q': NAME}`, or `columns={'v': ''}`."),
        ("--column 'behavior_logprob=log p'", "`columns={'behavior_logprob': 'log p'}`"),
        ("--horizon (key horizon) cannot be 0.", "`horizon` cannot be 0."),
        ("--streaming --bandit --max_bundle_size=1", "--streaming `bandit=True` --max_bundle_size=1"),
        ("/logs/a.csv: give --decimal comma, as in b.csv", "/logs/a.csv: give `decimal='comma'`, as in b.csv"),
    ],
)
def test_flags_become_keys(message, in_python):
    assert WORDING.of(message) == WORDING.of(in_python) == in_python
    with WORDING.with_flags():
        assert WORDING.of(message) == message


@pytest.mark.parametrize(
    "text",
    [
        repr("--horizon"),
        repr("it's --fit q"),
        repr(ValueError("use --bandit here")),
        as_written("a --where b"),
        "/data/--bandit/log.parquet",
        "/data/sweep --discount 0.9/part-0",
        "gs://bucket/run --bandit 2.csv",
        "my --fit.csv",
        "state=--time",
    ],
)
def test_users_own_text_stays_as_it_is(text):
    assert WORDING.of(f"{text} is at fault. Give --bandit.") == f"{text} is at fault. Give `bandit=True`."


def test_each_interface_gets_its_own_names(cli, tmp_path):
    path = write(LOG, tmp_path / "run --bandit 2" / "log.parquet")
    status, text = cli("evaluate", path, "--output", tmp_path / "out")
    assert (status, "give --bandit." in text) == (2, True)
    with pytest.raises(InputError, match=r"run --bandit 2/log.parquet has .*give `bandit=True`.*'--horizon'"):
        evaluate(path)
    with pytest.raises(InputError, match="`event_id` needs `bandit=True`"):
        Config(event_id="id")
    with pytest.raises(Exception, match="give `bandit=True`"), beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([LOG]) | EvaluatePolicies()


def test_a_worker_in_another_process_words_errors_as_the_driver_does():
    code = "import pickle, sys; pickle.load(sys.stdin.buffer).plan.require_join()"
    with WORDING.with_flags():
        from_command = pickle.dumps(SharedStages(Config()))
    from_python = pickle.dumps(SharedStages(Config()))
    for stages, expected in ((from_command, b"needs --join-on"), (from_python, b"needs `join_on`")):
        assert expected in subprocess.run([sys.executable, "-c", code], input=stages, capture_output=True).stderr
