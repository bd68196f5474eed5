"""ORC. A file is divided at its stripes."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import orc

from ope_beam.io.formats import streams
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted, sliced
from ope_beam.values import nesting


class Orc(Format):
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        with streams.seekable(piece.path, settings) as file:
            return orc.ORCFile(file).nrows

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        with streams.seekable(piece.path, settings) as file:
            reader = orc.ORCFile(file)
            kinds = wanted(nesting.names(reader.schema))
            roots = nesting.roots(reader.schema, kinds)
            for index in piece.share(reader.nstripes):
                stripe = pa.Table.from_batches([reader.read_stripe(index, roots)])
                yield from sliced(nesting.select(stripe, kinds))
