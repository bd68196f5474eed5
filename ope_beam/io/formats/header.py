"""Finds a CSV's separator and header: the first row that, split in some way, names the columns that are needed."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ope_beam.errors import InputError
from ope_beam.io.formats.base import Wanted
from ope_beam.values.columns import Kind

_DELIMITERS = ",;\t|"
_LAST_HEADER_ROW = 50
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


class Header(NamedTuple):
    delimiter: str
    names: list[str]  # a column without a name, such as the index that pandas writes, is never read
    end: int  # the offset of the first byte after it

    @property
    def words(self) -> int:
        """How many of its cells look like a column's name."""
        return sum(name[:1].isalpha() or name.startswith("_") for name in self.names)

    def places_of_numbers(self, kinds: Mapping[str, Kind]) -> list[int]:
        return [place for place, name in enumerate(self.names) if kinds.get(name) in ("number", "feature")]


class CsvRow(NamedTuple):
    cells: list[str]
    last_line: int  # counted from 1; a row with line breaks in quotes has several


def find_header(head: bytes, path: str, wanted: Wanted) -> tuple[Header, Mapping[str, Kind]]:
    """From the file's first lines: its header, and the kinds of the columns to read."""
    lines = head.splitlines(keepends=True)
    candidates = sorted(_candidates(lines), key=lambda header: (header.end, -header.words))
    refusals = []
    for header in candidates:
        try:
            kinds = wanted([name for name in header.names if name])
        except InputError as error:
            refusals.append(error)
            continue
        for name in kinds:
            if header.names.count(name) > 1:
                raise InputError(f"{path} has several columns named {name!r}. Rename them.")
        _refuse_data_above(head[: header.end].splitlines(), header, kinds, path)
        return header, kinds
    if not candidates:
        raise InputError(f"{path} has no header row of names separated by commas, semicolons, tabs or bars. Add one.")
    likeliest = max(candidates, key=lambda header: header.words)
    raise refusals[candidates.index(likeliest)]


def rows_of(lines: list[bytes], delimiter: str) -> Iterator[CsvRow]:
    text = (line.decode("utf-8-sig", "replace") for line in lines)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # with the wrong delimiter, a quoted field may never end
        for cells in reader:
            yield CsvRow([cell.strip() for cell in cells], reader.line_num)


def _candidates(lines: list[bytes]) -> Iterator[Header]:
    for delimiter in _DELIMITERS:
        for row in itertools.islice(rows_of(lines, delimiter), _LAST_HEADER_ROW):
            header = Header(delimiter, row.cells, end=sum(map(len, lines[: row.last_line])))
            if header.words > 1:
                yield header


def _refuse_data_above(lines: list[bytes], header: Header, kinds: Mapping[str, Kind], path: str) -> None:
    """Sorting a sheet can move its header down. The rows above it must not pass for titles."""
    places = header.places_of_numbers(kinds)
    if not places:
        return
    for row in rows_of(lines, header.delimiter):
        if len(row.cells) == len(header.names) and all(_NUMBER.fullmatch(row.cells[place]) for place in places):
            raise InputError(
                f"{path}: line {row.last_line} looks like data, but is above the header. Move the header up."
            )
