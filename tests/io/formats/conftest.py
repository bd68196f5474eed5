import os

import pytest

from ope_beam.io.files import read_piece
from ope_beam.io.formats.base import Piece, ReadSettings


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="log.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


@pytest.fixture
def column(saved):
    """Writes these cells as a column of a CSV, and reads it back as this kind."""

    def read(cells, kind, **settings):
        path = saved("id;x\n" + "".join(f"1;{cell}\n" for cell in cells))
        tables = read_piece(
            Piece(path, os.path.getsize(path)), ReadSettings(**settings), lambda names: {"id": "id", "x": kind}
        )
        return [value for table in tables for value in table["x"].to_pylist()]

    return read
