"""Parquet's INT96 timestamps neither overflow nor lose digits."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InputError, evaluate
from ope_beam.io.files import read_piece
from ope_beam.io.formats.base import Piece, ReadSettings
from tests.log_files import decisions
from tests.samples import assert_same_results

ORDINARY = datetime.datetime(2026, 3, 1, microsecond=1)
OUT_OF_RANGE = [
    datetime.datetime.max,
    datetime.datetime.min,
    datetime.datetime(2262, 4, 11, 23, 47, 16, 854776),
    datetime.datetime(1677, 9, 21, 0, 12, 43, 145224),
]


def write_int96(table, path):
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False, row_group_size=2)
    return path


def read_columns(path, kinds, part_count=1):
    parts = [Piece(str(path), 0, part, part_count) for part in range(part_count)]
    return [batch for part in parts for batch in read_piece(part, ReadSettings(), lambda names: kinds)]


@pytest.mark.parametrize("part_count", [1, 2])
@pytest.mark.parametrize("name", ["plain", "struct.time", "list", "steps.time", "map"])
@pytest.mark.parametrize("extreme", OUT_OF_RANGE, ids=str)
def test_timestamps_outside_the_nanosecond_range_keep_their_values(tmp_path, extreme, name, part_count):
    times = [ORDINARY, None, ORDINARY, extreme]
    lists, maps = [[time] for time in times], [[("key", time)] for time in times]
    structs = [{"other": 1, "time": time} for time in times]
    columns = {"plain": times, "struct": structs, "list": lists, "steps": [[struct] for struct in structs]}
    table = pa.table(columns | {"map": pa.array(maps, pa.map_(pa.string(), pa.timestamp("us")))})
    batches = read_columns(write_int96(table, tmp_path / "log.parquet"), {name: "any"}, part_count)
    expected = {"plain": times, "struct.time": times, "list": lists, "steps.time": lists, "map": maps}[name]
    assert [value for batch in batches for value in batch[name].to_pylist()] == expected


def test_nanoseconds_are_kept_unless_a_column_in_use_overflows(tmp_path):
    table = pa.table({"time": pa.array([1001, 1002], pa.timestamp("ns")), "expiry": [ORDINARY, datetime.datetime.max]})
    path = write_int96(table, tmp_path / "log.parquet")
    assert read_columns(path, {"time": "time"})[0]["time"] == table["time"]
    with pytest.raises(InputError, match=r"'expiry' has timestamps outside .* 'time' must be read in nanoseconds"):
        read_columns(path, {"time": "time", "expiry": "label"})


def test_timestamp_ids_never_change_their_unit(tmp_path):
    path = write_int96(pa.table({"start": [ORDINARY], "expiry": [datetime.datetime.max]}), tmp_path / "log.parquet")
    with pytest.raises(InputError, match="'start' must be read in nanoseconds"):
        read_columns(path, {"start": "id", "expiry": "label"})


def test_evaluation_treats_int96_like_microseconds(tmp_path):
    rows = decisions(episode_id=list(range(50)) * 2, expiry=[ORDINARY, datetime.datetime(9999, 12, 31)] * 50)
    path = write_int96(rows, tmp_path / "log.parquet")
    config = Config(bandit=True, segments=["expiry"])
    assert_same_results(evaluate(path, config), evaluate(rows, config))
    for log in (path, rows):
        with pytest.raises(InputError, match=r"'expiry' must hold times.* years must be 1678 to 2261"):
            evaluate(log, Config(time="expiry"))
