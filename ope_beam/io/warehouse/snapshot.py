"""One version of a Delta or Iceberg table: its live files, and the reader of each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from ope_beam import storage
from ope_beam.io.formats.base import Piece, ReadSettings, Wanted
from ope_beam.io.formats.parquet import Parquet, RowGroupReader
from ope_beam.io.warehouse.projection import EXPORT_REMEDY as EXPORT_REMEDY
from ope_beam.io.warehouse.projection import Projection, TableColumn

if TYPE_CHECKING:  # it needs a table format's extra
    from ope_beam.io.warehouse.deletes import RowDeletes


class Snapshot(NamedTuple):
    files: list[Piece]
    version: dict[str, str | int | None]  # as in run.json
    refusals: Mapping[str, str] = {}  # by path: the error message if the log selects that file


@dataclass
class TableFile(Parquet):
    """Reads the live rows of one data file with the table's current schema."""

    columns: Mapping[str, TableColumn]  # by dotted name; shared by the table's files
    partition_values: Mapping[str, pa.Scalar]
    deletes: RowDeletes | None = None

    def estimate_live_fraction(self) -> float:
        return self.deletes.estimate_live_fraction() if self.deletes else 1

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        kinds = wanted(list(self.columns))
        with storage.opened(piece.path) as file:
            reader = RowGroupReader(file, piece)
            projection = Projection(self.columns, kinds, self.partition_values, reader.schema, piece.path)
            # Both formats define the timestamps that may be stored as INT96 as microseconds.
            batches: Iterator[pa.Table] = map(projection.apply, reader.read_batches(projection.stored_kinds, "us"))
            if self.deletes:
                batches = self.deletes.filter_batches(
                    batches, reader.count_preceding_rows(), reader.metadata.num_rows, piece.path
                )
            yield from batches


def get_deletes(piece: Piece) -> RowDeletes | None:
    return piece.reader.deletes if isinstance(piece.reader, TableFile) else None
