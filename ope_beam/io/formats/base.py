"""What a file format must offer: given a piece of a file, Arrow batches of the columns that the evaluation wants."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ope_beam.values.columns import Kind

BATCH_ROWS = 1 << 20
USUAL_COLUMNS = 10  # a batch with more has fewer rows
# Given a file's dotted column names, says which to read and what each holds. It refuses a file that lacks a column.
Wanted = Callable[[Sequence[str]], Mapping[str, Kind]]


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """All that the reading of one file depends on. Fields without a comment are those of `Config`."""

    format: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    date_order: str | None = None
    time_format: str | None = None
    episode_rows: bool = False
    drop_last_step: bool = False
    maps_episode_id: bool = False  # --column names the column of the episodes' ids
    maps_wildcard: bool = False  # --column has a *, so that a field which nobody named may get a role


class Piece(NamedTuple):
    """A file, or one of the equal parts into which it was divided."""

    path: str
    size: int  # of the whole file, in bytes
    part: int = 0
    parts: int = 1
    folders: Mapping[str, str | None] = {}  # the columns that its folders' names give, as in country=US/
    reader: Format | None = None  # for a file that means something only within its dataset
    revision: str | None = None  # `storage.FileVersion.revision`, when the file was listed
    hidden: frozenset[str] = frozenset()  # columns that are passed over, as if the file lacked them
    schema: pa.Schema | None = None  # of a BigQuery stream, whose record batches are serialized without it

    def share(self, count: int) -> range:
        """This part's share of the file's `count` row groups, stripes or bytes."""
        start = count * self.part // self.parts
        stop = count * (self.part + 1) // self.parts
        return range(start, stop)


class Format(ABC):
    """One object reads all files of its format, from several threads, so it keeps nothing between calls."""

    @abstractmethod
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        """A quick estimate of the whole file's rows, which sizes tasks and partitions."""

    @abstractmethod
    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        """The piece's rows, in batches of about `BATCH_ROWS` at most. Each row must be in one part of the file.

        Call `wanted` with the file's column names, and give just the columns that it returns.
        """

    def splittable(self, path: str, settings: ReadSettings) -> bool:
        """Whether the file can be read in parts, provided that it is not compressed as a whole."""
        return True

    def estimate_live_fraction(self) -> float:
        """The fraction of `rows` that `read` yields. It is below 1 for a table's file that has deleted rows."""
        return 1


def sliced(table: pa.Table, rows: int = BATCH_ROWS) -> Iterator[pa.Table]:
    return (table.slice(start, rows) for start in range(0, table.num_rows, rows))
