"""Small files are checked together, yet give the same result, and a message names the right one."""

import pyarrow as pa
import pytest

from ope_beam import Config, InputError, InvalidEpisodes, evaluate
from tests.samples import assert_same_results, changed, log_of, ragged_log, write_files

LOG = ragged_log(episodes=900)


def test_many_small_files_equal_one(tmp_path):
    config = Config(segments=["country"], horizon=5)
    assert_same_results(evaluate(write_files(LOG, tmp_path, 60), config), evaluate(LOG, config))


def test_among_small_files_an_invalid_row_names_its_own(tmp_path):
    log = log_of([(1, 1)] * 3, [(1, 1)] * 3, [(1, 1)] * 3)
    for index in range(3):
        rows = log[3 * index : 3 * index + 3]
        write_files(
            changed(rows, reward=pa.array([1, None if index == 1 else 1, 1], pa.float64())), tmp_path / str(index)
        )
    with pytest.raises(InvalidEpisodes) as refusal:
        evaluate(tmp_path, Config(horizon=2))
    assert refusal.value.rejects["file"].to_pylist() == [str(tmp_path / "1" / "part-0.parquet")] * 3


def test_among_small_files_an_error_names_its_own(tmp_path):
    for name, reward in zip("abc", ("1", "many", "2")):
        write_files(log_of([(1, 1)], reward=reward), tmp_path / name)
    with pytest.raises(InputError, match=r"b/part-0.parquet: column 'reward' must hold numbers"):
        evaluate(tmp_path, Config(bandit=True))
