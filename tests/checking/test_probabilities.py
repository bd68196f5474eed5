"""Probabilities that cannot be."""

import numpy as np
import pytest

from tests.samples import log_of, write_files


@pytest.mark.parametrize(("value", "spelled"), [(-1.6, "-1.6"), (0, "value 0"), (5, "value 5"), (np.nan, "NaN")])
def test_impossible_behavior_probability(cli, tmp_path, value, spelled):
    write_files(log_of([(1, 1), (1, 1)], [(1, 0)], behavior_prob=[0.5, value, 0.5]), tmp_path / "log")
    status, text = cli("evaluate", tmp_path / "log", "--output", tmp_path / "out")
    assert status == 2
    assert all(part in text for part in ("part-0.parquet", "'behavior_prob'", spelled))
    assert ("behavior_logprob" in text) == (value < 0)
    assert "Traceback" not in text
