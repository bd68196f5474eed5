"""Runs that earlier releases stored open and merge. Damaged ones, and those of later releases, are refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InputError, Result, evaluate, load, merge
from ope_beam.runs.schemas import SCHEMAS
from tests.samples import assert_same_results, assert_same_tables, changed

STORED = Path(__file__).parents[1] / "stored"
VERSION_1 = STORED / "v1" / "run"


@pytest.mark.parametrize("folder", sorted(STORED.glob("v1*")), ids=lambda folder: folder.name)
def test_stored_runs_open_whole_and_merge_with_new_ones(folder, monkeypatch):
    """Never write these folders again: they stand for what users have stored."""
    monkeypatch.chdir(folder)
    stored = load("run")
    config, log = Config.from_dict(stored.run["config"]), pq.read_table("log.parquet")
    again = Result.of(stored.sums, config)
    for name in ("value", "std_error", "lift_std_error"):
        assert_same_tables(again.estimates.select([name]), stored.estimates.select([name]))
    for name, table in stored.tables.items():
        assert len(again.tables[name]) == len(table)
    ids = log["episode_id"]
    later_ids = pc.add(ids, 10**6) if ids.type == pa.int64() else pc.binary_join_element_wise(ids, "later", "-")
    later = changed(log, episode_id=later_ids)
    merged, whole = merge([stored, evaluate(later, config)]), evaluate(pa.concat_tables([log, later]), config)
    assert merged.run["counts"] == whole.run["counts"]
    intervals = []
    for result in (merged, whole):
        # Version 1 lacks some sums about models and baselines, so the intervals and verdicts of those may differ.
        result.tables.pop("audit", None)  # it counts only the steps of the later run
        rows = result.estimates
        has_model = pc.is_in(rows["estimator"], pa.array(["dm", "dr", "sndr", "mis", "marginal_dr"]))
        result.tables["exact"] = rows.select(["value", "std_error", "lift", "lift_std_error"])
        rows = rows.filter(pc.and_(pc.invert(has_model), pc.equal(rows["baseline"], "behavior")))
        ends = [name for name in rows.column_names if name.endswith(("ci_low", "ci_high", "episodes_needed"))]
        result.tables["estimates"] = rows.drop_columns(["headline", "reason", *ends])
        intervals.append(rows[:1].select(ends) if config.fit else rows.select(ends))
    for name in ends:  # version 1 has the skew of self-normalized scores only roughly
        np.testing.assert_allclose(*(table[name].to_numpy() for table in intervals), rtol=0.03, atol=0.01)
    if config.fit:  # each run has fits of its own, which only the logged value does not depend on
        assert_same_tables(merged.estimates[:1], whole.estimates[:1], rel=1e-7)
    else:
        assert_same_results(merged, whole, rel=1e-7)


def test_a_later_format_is_refused(tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "run")
    about = tmp_path / "run" / "run.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        load(tmp_path / "run")


RECORD = json.loads((VERSION_1 / "run.json").read_text())
DAMAGED = {
    **{f"no {key}": json.dumps({name: RECORD[name] for name in RECORD if name != key}) for key in RECORD},
    **{f"null {key}": json.dumps(RECORD | {key: None}) for key in RECORD},
    **{f"empty {key}": json.dumps(RECORD | {key: type(RECORD[key])()}) for key in ("config", "counts", "outputs")},
    "a path as id": json.dumps(RECORD | {"id": "../other"}),
    "bad member": json.dumps(RECORD | {"members": [{}]}),
    "a list": "[]",
    "nested": "[" * 100_000,
    "empty": "",
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_record_is_refused(cli, tmp_path, name):
    run = shutil.copytree(VERSION_1, tmp_path / "run")
    (run / "run.json").write_text(DAMAGED[name])
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        load(run)
    assert cli("merge", run, "--output", tmp_path / "merged")[0] == 2
    assert cli("gate", run, "--policy", "new", "--require", "reward>0")[0] == 2


@pytest.mark.parametrize("folder", sorted(STORED.glob("v1*")), ids=lambda folder: folder.name)
def test_tables_of_format_version_1_get_todays_columns(folder):
    stored = load(folder / "run")
    assert all(table.schema == SCHEMAS[name] for name, table in stored.tables.items())
    for name in ("reason_code", "stands_in_for", "tied", "confounding_limit"):
        assert stored.estimates[name].null_count == len(stored.estimates)
    assert stored.estimates["lift"] == pq.read_table(folder / "run" / "estimates.parquet")["lift"]
    assert stored.summary["policy"][0].as_py() in repr(stored) + stored._repr_html_()
