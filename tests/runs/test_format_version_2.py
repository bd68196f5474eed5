"""The stored runs of format version 2 open whole, give the same tables again, and merge with new runs.

They stand for what users have stored. If a test here fails after a change, mend the change and not the folders.
"""

import dataclasses
import io
import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, Result, evaluate, load, merge
from ope_beam.estimation.estimators.catalog import ESTIMATORS
from ope_beam.estimation.estimators.estimator import Assumption
from ope_beam.estimation.sums.blocks import Topic
from ope_beam.estimation.sums.trials import Series, trial_key
from ope_beam.runs import stored_sums
from ope_beam.runs.schemas import SCHEMAS
from ope_beam.tally import Tally
from ope_beam.tally.facts import FactTopic
from tests.samples import assert_same_results, assert_same_tables
from tests.stored.cases import CASES

STORED = Path(__file__).parents[1] / "stored"
FOLDERS = sorted(STORED.glob("v2-*"))
PROSE = ("reason", "about")  # columns whose wording may change
LATER_DAY = 2

each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def runs():
    return [load(folder / "run") for folder in FOLDERS]


def test_every_case_is_stored():
    assert {folder.name for folder in FOLDERS} == set(CASES), "run python -m tests.stored.make"


def leaves(value, arrays, path=()):
    """Each value within a manifest, by its path. An array is one value, in a form that can be compared."""
    if isinstance(value, dict) and value.keys() == {"array"}:
        array = arrays[value["array"]]
        yield path, (array.shape, array.tobytes())
    elif isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, arrays, (*path, key))
    else:
        yield path, value


def contents(files):
    return dict(leaves(json.loads(files[stored_sums.MANIFEST]), np.load(io.BytesIO(files[stored_sums.ARRAYS]))))


@each_folder
def test_it_opens_whole(folder):
    """A field or a column that was renamed would be passed over in silence, and its default taken."""
    run = folder / "run"
    stored = load(run)
    assert stored.run == json.loads((run / "run.json").read_text())
    assert stored.run["format_version"] == 2
    for path in run.glob("*.parquet"):
        table = pq.read_table(path)
        assert stored.tables[path.stem].select(table.column_names).equals(table)
    assert len(stored.rejects or ()) == stored.run["counts"]["rejected"]

    on_disk = contents({name: (run / name).read_bytes() for name in (stored_sums.MANIFEST, stored_sums.ARRAYS)})
    del on_disk["format_version",]
    written_again = contents(stored_sums.encode(stored.sums))
    assert [path for path, value in on_disk.items() if (path, value) not in written_again.items()] == []


@each_folder
def test_its_sums_give_its_tables(folder):
    """This holds verdicts too, since a test that is not found in the sums shows only there."""
    stored = load(folder / "run")
    again = Result.of(stored.sums, Config.from_dict(stored.run["config"]))
    for name in stored.tables.keys() - {"trend"}:
        table = pq.read_table(folder / "run" / f"{name}.parquet")
        columns = [column for column in table.column_names if column not in PROSE]
        assert_same_tables(again.tables[name].select(columns), table.select(columns), rel=1e-6)


def with_later_rows(folder, pattern, later):
    """The stored logs and a later one, as one table with the later one's columns."""
    tables = [pq.read_table(path, columns=later.column_names) for path in sorted(folder.glob(pattern))]
    return pa.concat_tables([*(table.cast(later.schema) for table in tables), later])


@each_folder
def test_it_merges_with_a_new_run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    stored, later = load("run"), CASES[folder.name](LATER_DAY)
    config = Config.from_dict(stored.run["config"])
    new = evaluate(later.log, later.settings, later.outcomes)
    merged = merge([stored, new])
    assert merged.run["left_out"] == stored.run.get("left_out", [])
    assert merged.sums.blocks.keys() == stored.sums.blocks.keys()
    assert merged.estimates["estimator"] == stored.estimates["estimator"]

    outcomes = with_later_rows(folder, "outcomes-*", later.outcomes) if later.outcomes else None
    whole = evaluate(with_later_rows(folder, "log-*", later.log), config, outcomes)
    assert merged.run["counts"] == whole.run["counts"]
    if config.fit:  # each run has models of its own, so their estimates agree only within their errors
        gaps = pc.subtract(merged.estimates["value"], whole.estimates["value"])
        assert pc.max(pc.divide(pc.abs(gaps), whole.estimates["std_error"])).as_py() < 1
    else:
        assert_same_results(merged, whole, rel=1e-7)


@each_folder
def test_it_holds_no_path_of_the_machine_that_wrote_it(folder):
    texts = [path.read_text() for path in folder.rglob("*.json")]
    texts += [json.dumps(pq.read_table(path).to_pydict(), default=str) for path in folder.rglob("*.parquet")]
    assert re.findall(r'[" ](?:/\w+){2,}', "".join(texts)) == []


def field_types(kind):
    """By name, for a dataclass or a named tuple. Empty for any other type."""
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return typing.get_type_hints(kind) if hasattr(kind, "_fields") else {}


def declared_fields(kind) -> Iterator[str]:
    """Those of a type, and of every type within it."""
    for argument in typing.get_args(kind):
        yield from declared_fields(argument)
    for name, field_type in field_types(kind).items():
        yield f"{kind.__name__}.{name}"
        yield from declared_fields(field_type)


def filled_fields(value) -> Iterator[str]:
    """Those within a value that hold something."""
    for name in field_types(type(value)):
        content = getattr(value, name)
        is_empty = content.size == 0 if isinstance(content, np.ndarray) else content in (None, [], (), {})
        if not is_empty:
            yield f"{type(value).__name__}.{name}"
            yield from filled_fields(content)
    if type(value) in (list, tuple, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from filled_fields(item)


def test_every_topic_and_field_is_in_some_run(runs):
    """If this fails for something new, add a case to tests/stored/cases.py, and run python -m tests.stored.make."""
    assert {key.topic for run in runs for key in run.sums.blocks} == set(Topic)
    declared = {name for kind in (Tally, *stored_sums.SUMS_OF_TOPIC.values()) for name in declared_fields(kind)}
    parts = [run.sums.tally for run in runs] + [block.sums for run in runs for block in run.sums.blocks.values()]
    assert {"MetricSums.pairing", "Bins.lowest", "Sighting.owner"} <= declared
    assert declared - set(filled_fields(parts)) == set()


def test_every_stored_name_is_in_some_run(runs):
    """Of tables, facts, assumptions, the series of their tests, and estimators."""
    assert {name for run in runs for name in run.tables} == set(SCHEMAS)
    assert {fact.topic for run in runs for fact in run.sums.tally.facts} == set(FactTopic)

    blocks = [(key, block.sums) for run in runs for key, block in run.sums.blocks.items()]
    trials = [(key, sums) for key, sums in blocks if key.topic is Topic.TRIALS]
    assert {key.column for key, _ in trials} == {trial_key(assumption, "").column for assumption in Assumption}
    of_metrics = [metric for _, sums in trials for metric in sums.metrics.values()]
    assert {name for metric in of_metrics for name in (*metric.powers, *metric.by_position)} == set(Series)

    segments = [sums for key, sums in blocks if key.topic is Topic.SEGMENTS]
    labels = [label for sums in segments for metric in sums.metrics.values() for label in metric.terms.moments.labels]
    labels += [label for sums in segments if sums.by_step for label in sums.by_step.weights.labels]
    assert set(ESTIMATORS) - {re.split("[/:]", label)[0] for label in labels} == set()
