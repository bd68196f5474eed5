"""The recommender example and its page, on a small log."""

import runpy
from pathlib import Path

import pytest

import ope_beam
from tests.samples import assert_same_results
from tests.test_manual import DOCS, ROOT, blocks, commands


def test_the_example_finds_the_truth_and_the_pages_command_does_the_same(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(ROOT / "pipelines" / "recommender.py")
    folder = Path("out/shop")
    truth = example["simulate"](folder, requests=10_000)
    result = example["evaluate"](folder)
    rows = result.summary.to_pylist()
    assert [row["verdict"] for row in rows] == ["reliable"] * 6
    for row in rows:
        assert row["value"] == pytest.approx(truth[row["policy"], row["metric"]], abs=3 * row["std_error"])

    evaluate, gate = (commands(code)[0] for language, code in blocks(DOCS / "recommender.md") if language == "sh")
    assert cli(*evaluate)[0] == 0
    assert_same_results(ope_beam.load(folder / "again"), result)
    assert "revenue>0" in cli(*gate)[1].replace(" ", "")
