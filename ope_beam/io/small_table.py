"""Reads a small file or folder whole, in any format: a policy's table, or the actions' categories."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from ope_beam import storage
from ope_beam.errors import InputError, listing
from ope_beam.io.files import read_piece, reading
from ope_beam.io.finding import FileFinder
from ope_beam.io.formats.base import ReadSettings
from ope_beam.values.columns import Kind
from ope_beam.values.names import column_named


def read_table(path: str, kinds: Mapping[str, Kind], required: Sequence[str], encoding: str) -> pa.Table:
    """Every column is read. Those that `kinds` does not name are labels."""

    def wanted(names: Sequence[str]) -> dict[str, Kind]:
        kind_of_column = {column_named(name, names, path): kind for name, kind in kinds.items()}
        if not all(column_named(name, names, path) for name in required):
            raise InputError(f"{path} needs the column {listing(required)}. Its columns are {listing(names)}.")
        return {name: kind_of_column.get(name, "label") for name in names}

    if not path:
        raise InputError("A table's path is empty. Give a file.")
    settings = ReadSettings(encoding=encoding)
    files = FileFinder(named_columns=None).find([storage.absolute(path)])
    tables = [table for file in files for table in read_piece(file.piece, settings, wanted)]
    if not tables:
        raise InputError(f"{path} has no rows.")
    with reading(path):
        return pa.concat_tables(tables, promote_options="permissive")
