"""Parquet. A file is divided at its row groups, and a huge row group is streamed.

Parquet stores each innermost field of a nested column by itself, as a *leaf*. Only the wanted leaves are read.
"""

import functools
import math
from collections.abc import Container, Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from ope_beam import storage
from ope_beam.io.formats import int96, periods, streams
from ope_beam.io.formats.base import BATCH_ROWS, USUAL_COLUMNS, Format, Piece, ReadSettings, Wanted
from ope_beam.values import nesting
from ope_beam.values.columns import Kind

_REMOTE_BUFFER_BYTES = 1 << 20  # each read is a request
_LOCAL_BUFFER_BYTES = 1 << 16  # a page that is larger is read straight, without a copy


class Parquet(Format):
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        with streams.seekable(piece.path, settings) as file:
            return pq.read_metadata(file).num_rows

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        with streams.seekable(piece.path, settings) as file:
            reader = RowGroupReader(file, piece)
            kinds = wanted(nesting.names(reader.schema))
            for table in reader.read_batches(kinds):
                yield nesting.select(periods.as_text(table), kinds)


class RowGroupReader:
    """Reads the row groups of an open Parquet file that belong to `piece`."""

    def __init__(self, file: pa.NativeFile, piece: Piece) -> None:
        self.metadata = pq.read_metadata(file)
        # `metadata.schema` would make a cycle of references, and every file's would wait for the collector.
        self._stored_schema = pq.ParquetSchema(self.metadata)
        self.schema = self._stored_schema.to_arrow_schema()
        self._file = file
        self._path = piece.path
        self._group_indices = piece.share(self.metadata.num_row_groups)

    def count_preceding_rows(self) -> int:
        """The position of the piece's first row in the file."""
        return sum(self.metadata.row_group(index).num_rows for index in range(self._group_indices.start))

    def read_batches(
        self, kinds: Mapping[str, Kind], int96_unit: str | None = None, verify_checksums: bool = False
    ) -> Iterator[pa.Table]:
        """Yields the rows in file order. Columns stay nested, with only the fields that `kinds` names.

        Args:
            kinds: What each field holds, by its dotted name.
            int96_unit: The unit of INT96 timestamps. With None, it is chosen from their values.
            verify_checksums: Whether to verify the pages that have a checksum.
        """
        groups = [self.metadata.row_group(index) for index in self._group_indices]
        if not any(group.num_rows for group in groups):
            return
        leaves = _leaves(self.schema, kinds, self.metadata.num_columns)
        descriptors = {leaf: self._stored_schema.column(leaf) for leaf in leaves}
        leaf_paths = [descriptor.path for descriptor in descriptors.values()]
        labels = [name for name in self.schema.names if kinds.get(name) == "label" and name in leaf_paths]
        relative_width = max(1, len(leaves) / USUAL_COLUMNS)
        batch_rows = math.ceil(BATCH_ROWS / 2 / _values_per_row(groups, leaves) / relative_width)

        def decode(paths: list[str], unit: str, dictionary_columns: list[str] | None = None) -> Iterator[pa.Table]:
            reader = pq.ParquetFile(
                self._file,
                metadata=self.metadata,
                read_dictionary=dictionary_columns,
                buffer_size=_REMOTE_BUFFER_BYTES if storage.is_remote(self._path) else _LOCAL_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=unit,
                page_checksum_verification=verify_checksums,
            )
            for batch in reader.iter_batches(batch_rows, self._group_indices, paths, use_threads=False):
                yield pa.Table.from_batches([batch])

        if int96_unit is None:
            int96_columns = [
                int96.Int96Column(name, kinds[name], functools.partial(decode, [descriptors[leaf].path]))
                for leaf, name in leaves.items()
                if descriptors[leaf].physical_type == "INT96"
            ]
            int96_unit = int96.choose_unit(int96_columns, self._path)
        yield from decode(leaf_paths, int96_unit, labels)


def _values_per_row(groups: list[pq.RowGroupMetaData], leaves: Iterable[int]) -> float:
    """The mean length of the longest lists; at least 1."""
    rows = sum(group.num_rows for group in groups)
    values = max(sum(group.column(leaf).num_values for group in groups) for leaf in leaves)
    return max(1, values / rows)


def _leaves(schema: pa.Schema, wanted: Container[str], leaf_count: int) -> dict[int, str]:
    """Maps the index of each leaf of these fields to the field's name. Other leaves are never decoded."""
    name_of_leaf = nesting.names(schema)
    if len(name_of_leaf) < leaf_count:
        counts = [count for dtype in schema.types for count in _leaf_counts(dtype)]
        name_of_leaf = [name for name, count in zip(name_of_leaf, counts) for _ in range(count)]
    return {leaf: name for leaf, name in enumerate(name_of_leaf) if name in wanted}


def _leaf_counts(dtype: pa.DataType) -> list[int]:
    """How many leaves each dotted name within the type has: one, except for maps and extension types."""
    if nesting.is_list(dtype) or pa.types.is_struct(dtype):
        return [count for index in range(dtype.num_fields) for count in _leaf_counts(dtype.field(index).type)]
    if isinstance(dtype, pa.BaseExtensionType):
        return [sum(_leaf_counts(dtype.storage_type))]
    if dtype.num_fields:  # a map, which is a list of structs
        return [sum(_leaf_counts(dtype.field(0).type))]
    return [1]
