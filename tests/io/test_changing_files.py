"""A file that changes between its listing and the end of its reading is refused."""

import os

import pyarrow.parquet as pq
import pytest

from ope_beam.io.listing import LogReader
from tests.samples import ragged_log, write_files

LOG = ragged_log()


def replaced(path):
    """By a file of the same size, which only its time tells apart."""
    status = path.stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, (status.st_atime, status.st_mtime + 1))


CHANGES = {
    "replaced": replaced,
    "rewritten": lambda path: pq.write_table(LOG[:10], path),
    "half written": lambda path: path.write_bytes(path.read_bytes()[:1000]),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_run_ends_with_a_clear_error_and_no_result(cli, tmp_path, monkeypatch, change):
    file = write_files(LOG, tmp_path / "log", 2) / "part-1.parquet"
    list_files = LogReader.list

    def list_and_change(*arguments):
        listing = list_files(*arguments)
        CHANGES[change](file)
        return listing

    monkeypatch.setattr(LogReader, "list", list_and_change)
    status, printed = cli("evaluate", file.parent, "--output", tmp_path / "run")
    assert status == 2
    assert f"{file} was changed or removed while the log was being read" in printed
    assert not (tmp_path / "run" / "run.json").exists()
