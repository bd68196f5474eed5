"""`monitoring.json` is flat, and says what the run's tables and record do."""

import json

import ope_beam
from tests.samples import ragged_log, write_files
from tests.week import day, week


def test_it_has_the_headline_rows_and_the_counts(cli, tmp_path):
    flags = ["--reward=reward", "--reward=cost", "--segment=country", "--output", tmp_path / "run"]
    for _ in range(2):  # it is the run's own, so it may be replaced
        assert cli("evaluate", write_files(ragged_log(), tmp_path / "log"), *flags, "--overwrite")[0] == 0
    result = ope_beam.load(tmp_path / "run")
    rows = json.loads((tmp_path / "run" / "monitoring.json").read_text())
    assert len(rows) == 4
    for row, headline in zip(rows, result.summary.to_pylist()):
        assert not any(isinstance(value, dict | list) for value in row.values())
        assert all(row[name] == headline[name] for name in ("policy", "metric", "lift_ci_low", "verdict", "decision"))
        assert (row["run"], row["count_episodes_used"], row["warnings"]) == (result.run["id"], 300, 0)


def periods(result, folder):
    result.save(folder)
    return {(row["starts_from"], row["starts_before"]) for row in json.loads((folder / "monitoring.json").read_text())}


def test_a_merged_run_spans_the_periods_of_its_runs(tmp_path):
    log = week()
    first, second, third = (ope_beam.evaluate(log, {"starts_in": [day(n), day(n + 1)]}) for n in range(3))
    assert periods(second, tmp_path / "day") == {(day(1), day(2))}
    assert periods(ope_beam.merge([third, ope_beam.merge([second, first])]), tmp_path / "days") == {(day(0), day(3))}
    undated = ope_beam.evaluate(ragged_log(seed=1))
    assert periods(ope_beam.merge([first, undated]), tmp_path / "unknown") == {(None, None)}
