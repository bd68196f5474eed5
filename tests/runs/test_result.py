"""A result's tables, and saving it as a run folder."""

import copy
from pathlib import Path

import pytest

from ope_beam import InputError, evaluate, gate, load, merge
from ope_beam.runs.schemas import SCHEMAS
from tests.log_files import contents, decisions
from tests.runs.folders import assert_holds_only
from tests.samples import assert_same_results, assert_same_tables, ragged_log

STORED = Path(__file__).parents[1] / "stored"


def test_every_table_is_an_attribute_that_dir_shows():
    result = evaluate(ragged_log())
    assert {"summary", *SCHEMAS} <= set(dir(result))
    for name, schema in SCHEMAS.items():
        assert getattr(result, name) == result.tables.get(name, schema.empty_table())


def test_the_summary_has_the_overall_headline_of_each_policy_and_metric():
    result = evaluate(ragged_log(), {"rewards": ["reward", "cost:min"], "segments": ["country"]})
    expected = [row for row in result.estimates.to_pylist() if row["headline"] and row["segment"] is None]
    assert result.summary.to_pylist() == expected
    assert len(expected) == 4


def test_a_saved_result_loads_whole_and_is_left_as_it_was(tmp_path, results):
    result = results[0]
    run = copy.deepcopy(result.run)
    result.save(tmp_path)
    assert result.run == run
    assert_holds_only(tmp_path, result)
    stored = load(tmp_path)
    assert_same_tables(stored.rejects, result.rejects)
    assert stored.run == run | {"outputs": stored.run["outputs"]}
    assert "report.html" in stored.run["outputs"]
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(".")]


@pytest.mark.parametrize("second", [0, 1], ids=["the same result", "another"])
def test_saving_replaces_a_result_only_when_told_to(tmp_path, results, second):
    results[0].save(tmp_path)
    (tmp_path / "overlap.parquet").write_bytes(b"damaged")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"already holds a result.*`overwrite=True`"):
        results[second].save(tmp_path)
    assert contents(tmp_path) == before
    results[second].save(tmp_path, overwrite=True)
    assert_holds_only(tmp_path, results[second])
    assert_same_tables(load(tmp_path).rejects, results[second].rejects)
    assert load(tmp_path).run["id"] == results[second].run["id"]


def test_saved_results_merge_but_not_with_their_own_copies(tmp_path):
    monday, tuesday = (evaluate(decisions(50, seed), {"bandit": True}) for seed in (0, 1))
    monday.save(tmp_path / "monday")
    tuesday.save(tmp_path / "tuesday")
    assert_same_results(merge([tmp_path / "monday", tmp_path / "tuesday"]), merge([monday, tuesday]))
    with pytest.raises(InputError, match="same run"):
        merge([tmp_path / "monday", monday])


@pytest.mark.parametrize("folder", sorted(STORED.glob("v*")), ids=lambda folder: folder.name)
def test_a_run_of_an_earlier_release_can_be_saved_again(tmp_path, folder):
    stored = load(folder / "run")
    stored.save(tmp_path)
    assert_holds_only(tmp_path, stored)
    assert_same_results(merge([tmp_path]), merge([stored]))
    policy, metric = (stored.summary[name][0].as_py() for name in ("policy", "metric"))
    assert gate(tmp_path, policy, f"{metric}>0") == gate(stored, policy, f"{metric}>0")
