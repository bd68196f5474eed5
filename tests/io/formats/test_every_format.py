"""One log gives the same estimates in every format, and a damaged file gives none."""

import pyarrow as pa
import pytest

import ope_beam
from ope_beam import Config, InputError, evaluate
from ope_beam.io import files
from ope_beam.io.formats import streams
from ope_beam.io.formats.base import Piece, ReadSettings
from ope_beam.io.listing import LogReader
from tests.log_files import WRITERS, write
from tests.samples import assert_same_results, assert_same_tables, changed, ragged_log

LOG = ragged_log(episodes=120)
CONFIG = Config(segments=["country"], rewards=["reward", "cost:min"], discount=0.9)
EXPECTED = evaluate(LOG, CONFIG)
COMPRESSED = ["csv.gz", "csv.bz2", "tsv.xz", "jsonl.zst", "jsonl.lz4", "parquet.gz", "arrow.zst", "avro.gz", "orc.xz"]


@pytest.mark.parametrize("ending", [*WRITERS, *COMPRESSED])
def test_every_format_gives_the_same_result(tmp_path, ending):
    assert_same_results(evaluate(write(LOG, tmp_path / f"log.{ending}"), CONFIG), EXPECTED)


def test_a_folder_of_all_formats_with_other_types_and_orders(tmp_path, cli):
    for index, ending in enumerate(WRITERS):
        part = LOG.take(list(range(index, len(LOG), len(WRITERS))))
        ids = part["episode_id"].cast([pa.int32(), pa.string(), pa.float64()][index % 3])
        part = changed(part, episode_id=ids, step=part["step"].cast([pa.float64(), pa.int32()][index % 2]))
        write(part.select(part.column_names[:: (-1) ** index]), tmp_path / "log" / f"part.{ending}")
    flags = ["--segment", "country", "--reward", "reward", "--reward", "cost:min", "--discount", 0.9]
    status, printed = cli("evaluate", tmp_path / "log", "--output", tmp_path / "out", *flags)
    assert status == 0, printed
    assert_same_tables(ope_beam.load(tmp_path / "out").estimates, EXPECTED.estimates)


@pytest.mark.parametrize("parts", [1, 2, 7, 90])
@pytest.mark.parametrize("ending", WRITERS)
def test_the_parts_of_a_file_hold_each_row_once(tmp_path, monkeypatch, ending, parts):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 3000)
    path = write(LOG.select(["episode_id", "reward"]), tmp_path / f"log.{ending}")
    pieces = [Piece(str(path), path.stat().st_size, part, parts) for part in range(parts)]
    wanted = {"episode_id": "id", "reward": "number"}
    tables = [table for piece in pieces for table in files.read_piece(piece, ReadSettings(), lambda _: wanted)]
    assert pa.concat_tables(tables)["reward"].to_pylist() == LOG["reward"].to_pylist()
    assert len(tables) > 1 or parts == 1 or ending == "arrows"


@pytest.mark.parametrize(("ending", "divided"), [("csv", True), ("jsonl", True), ("avro", True), ("csv.gz", False)])
def test_a_large_file_is_divided_unless_compressed(tmp_path, monkeypatch, ending, divided):
    monkeypatch.setattr("ope_beam.io.listing.BATCH_ROWS", 160)
    path = str(write(LOG, tmp_path / f"log.{ending}"))

    def listed(**settings):
        return LogReader(Config(**settings), lambda path: lambda names: {"reward": "number"}).list([path])

    listing = listed()
    assert listing.rows == pytest.approx(len(LOG), rel=0.3)
    assert (len(listing.tasks) > 1) == divided
    assert len(listed(whole_files=True).tasks) == 1


@pytest.mark.parametrize("ending", [*WRITERS, "csv.gz", "jsonl.zst", "csv.xz", "csv.bz2"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, ending):
    path = write(LOG, tmp_path / f"log.{ending}")
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=f"log.{ending}"):
        evaluate(path, Config(bandit=True))


@pytest.mark.parametrize("ending", WRITERS)
def test_a_file_in_another_format_is_refused(tmp_path, ending):
    (tmp_path / f"log.{ending}").write_text("hello, world\n" * 30)
    with pytest.raises(InputError, match=f"log.{ending}"):
        evaluate(tmp_path)


def test_a_file_without_an_ending_needs_its_format(tmp_path):
    path = write(LOG, tmp_path / "log.csv.gz").rename(tmp_path / "000000_0")
    with pytest.raises(InputError, match=r"Cannot tell the format of .*000000_0.*`format`"):
        evaluate(path)
    with pytest.raises(InputError, match=r"format='csv\.gz'"):
        evaluate(path, Config(format="csv"))
    assert_same_results(evaluate(path, Config(format="csv.gz")), evaluate(LOG))
