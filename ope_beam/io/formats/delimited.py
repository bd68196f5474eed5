"""CSV and TSV, as programs write them and as spreadsheets save them. A file is divided at its line ends.

The file's first lines show its header (header.py) and its decimal mark. Arrow then parses it a block at a time:
with typed columns if it can, and otherwise as text, which cells.py converts.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ope_beam.errors import InputError
from ope_beam.io.formats import streams
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted
from ope_beam.io.formats.cells import CellConverter
from ope_beam.io.formats.header import Header, find_header, rows_of
from ope_beam.io.formats.number_cells import NumberStyle, decimal_mark
from ope_beam.values import columns
from ope_beam.values.columns import TRIAL_ROWS

# Arrow takes the end of its input for a closing quote. This row is put last: if it goes missing, a quote is open.
_LAST_ROW = "\x04"
_DOS_END_OF_FILE = "\x1a"
_UNDECODED = "\ufffd"  # what Python puts in place of bytes that are not UTF-8
_PLAIN_TYPES = {"number": pa.float64(), "flag": pa.bool_(), "label": pa.dictionary(pa.int32(), pa.string())}
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_ROWS_THAT_SHOW_THE_MARK = 2000
_MOST_BLOCKS_IN_QUOTES = 4
_MOST_RAGGED_ROWS = 3  # Arrow calls Python for each, so the parsing stops there


class Delimited(Format):
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        return streams.estimated_lines(piece, settings)

    def splittable(self, path: str, settings: ReadSettings) -> bool:
        """Not if values hold line breaks, as a part could then begin within one."""
        if not streams.is_utf8(settings):
            return False
        first_lines = streams.head(path, settings).splitlines()
        return all(line.count(b'"') % 2 == 0 for line in first_lines)

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        head = streams.head(piece.path, settings)
        if not head.strip():
            return
        parser = _BlockParser(piece.path, head, wanted, settings)
        unparsed = b""
        for block in streams.lines(piece, settings, parser.header.end):
            unparsed += block
            table = parser.parse(unparsed)
            if table is not None:
                unparsed = b""
                if table.num_rows:
                    yield table
            elif len(unparsed) > _MOST_BLOCKS_IN_QUOTES * streams.BLOCK_BYTES:
                break
        if unparsed:
            remedy = " If values hold line breaks, give --whole-files." if piece.parts > 1 else ""
            raise InputError(f"{piece.path} has a quote that is never closed. Is the file cut short?{remedy}")


class _BlockParser:
    """Turns one file's blocks of whole lines into tables of the wanted columns."""

    def __init__(self, path: str, head: bytes, wanted: Wanted, settings: ReadSettings) -> None:
        self.path = path
        self.settings = settings
        self.header, self.kinds = _decoded_header(head, path, wanted, settings)
        self.number_style = self._number_style(head)
        self.cells = CellConverter(path, self.number_style, settings)

    def _number_style(self, head: bytes) -> NumberStyle:
        if self.settings.decimal:
            return NumberStyle(_DECIMAL_MARKS[self.settings.decimal])
        mark = decimal_mark(self._first_numbers(head))
        # Semicolons come with decimal commas, so there 1.234 may be a thousand and more.
        return NumberStyle(mark, doubts_points=mark is None and self.header.delimiter == ";")

    def _first_numbers(self, head: bytes) -> Iterator[str]:
        places = self.header.places_of_numbers(self.kinds)
        rows = rows_of(head[self.header.end :].splitlines(), self.header.delimiter)
        for row in itertools.islice(rows, _ROWS_THAT_SHOW_THE_MARK):
            if len(row.cells) == len(self.header.names):
                yield from (row.cells[place] for place in places)

    def parse(self, block: bytes) -> pa.Table | None:
        """None if the block ends within a quoted value."""
        types = {} if self.number_style.doubts_points else _PLAIN_TYPES
        try:
            table = self._read_csv(block, types)
        except pa.ArrowInvalid:  # some cell is not plain
            table = self._read_csv(block, {})
        if table is None:
            return None
        table = self._without_repeated_headers(table)
        table = pa.table({name: self._converted(name, table[name]) for name in self.kinds})
        return self._without_blank_rows(table, block)

    def _read_csv(self, block: bytes, types: Mapping[str, pa.DataType]) -> pa.Table | None:
        """`types` are by kind of column. The other kinds are read as text, except "any", whose type Arrow infers."""
        header = self.header
        ragged_rows: list[csv.InvalidRow] = []  # with too few or too many values

        def note_ragged(row: csv.InvalidRow) -> str:
            is_blank = not row.text.strip(f' \t"{_DOS_END_OF_FILE}{header.delimiter}')
            if not is_blank:
                ragged_rows.append(row)
            return "skip" if len(ragged_rows) < _MOST_RAGGED_ROWS else "error"

        data = block + f"\n{_LAST_ROW}".encode()
        convert = csv.ConvertOptions(
            column_types={name: types.get(kind, pa.string()) for name, kind in self.kinds.items() if kind != "any"},
            include_columns=list(self.kinds),
            null_values=["", "\\N"],
            strings_can_be_null=True,
            decimal_point=self.number_style.mark or ".",
        )
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=header.names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=note_ragged),
                convert,
            )
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise streams.wrong_encoding(self.path, self.settings) from None
            if len(ragged_rows) == _MOST_RAGGED_ROWS:
                raise self._ragged(ragged_rows[0]) from None
            raise
        if not ragged_rows:  # an open quote in the last column took in our last row
            return None
        first = ragged_rows[0]
        if first.text == _LAST_ROW:
            return table
        if first.text.endswith(_LAST_ROW):  # an open quote in an earlier column did
            return None
        raise self._ragged(first)

    def _ragged(self, row: csv.InvalidRow) -> InputError:
        return InputError(
            f"{self.path} has a row of {row.actual_columns} values under a header of {len(self.header.names)}: "
            f"{row.text[:200]!r}. If the file is cut short, export it again. Otherwise remove rows that are "
            f"not data, and quote values that hold {self.header.delimiter!r}."
        )

    def _converted(self, name: str, column: pa.ChunkedArray) -> columns.Column:
        kind = self.kinds[name]
        if kind == "label":
            return _trimmed_labels(columns.flat(column.dictionary_encode()))
        if kind == "id":
            return _as_integers_if_plain(_trimmed(columns.flat(column)))
        return self.cells.convert(name, column, kind)

    def _without_repeated_headers(self, table: pa.Table) -> pa.Table:
        """Files that were joined have them. A block with one cannot have been read with typed columns."""
        if any(dtype != pa.string() for dtype in table.schema.types):
            return table
        return _without_rows(table, [pc.equal(table[name], name).fill_null(False) for name in self.kinds])

    def _without_blank_rows(self, table: pa.Table, block: bytes) -> pa.Table:
        """A blank row holds only separators. Arrow has already skipped the empty lines."""
        if not all(column.null_count for column in table.columns):
            return table
        lines = pa.array(filter(None, block.splitlines()), pa.binary())
        blank_rows = pc.match_substring_regex(lines, f'^[ \\t"{self.header.delimiter}]*$').true_count
        kept = _without_rows(table, [column.is_null() for column in table.columns])
        if len(table) - len(kept) > blank_rows:
            return table  # some hold a value in a column that is not read. They stay, to be reported as invalid.
        return kept


def _decoded_header(
    head: bytes, path: str, wanted: Wanted, settings: ReadSettings
) -> tuple[Header, Mapping[str, columns.Kind]]:
    """A name that cannot be decoded would pass for a missing column, or for another policy."""
    try:
        header, kinds = find_header(head, path, wanted)
    except InputError as error:
        if _UNDECODED in head.decode(errors="replace"):
            raise InputError(f"{streams.wrong_encoding(path, settings)}\nAs it was read: {error}") from None
        raise
    if any(_UNDECODED in name for name in kinds):
        raise streams.wrong_encoding(path, settings)
    return header, kinds


def _without_rows(table: pa.Table, masks: list[pa.ChunkedArray]) -> pa.Table:
    """Leaves out the rows that all the masks mark."""
    return table.filter(pc.invert(functools.reduce(pc.and_, masks)))


def _trimmed(text: pa.Array) -> pa.Array:
    return columns.empty_as_null(pc.utf8_trim_whitespace(text))


def _trimmed_labels(labels: pa.DictionaryArray) -> pa.DictionaryArray:
    values = _trimmed(labels.dictionary)
    if values.equals(labels.dictionary):
        return labels
    return values.take(labels.indices).dictionary_encode()


def _as_integers_if_plain(ids: pa.Array) -> pa.Array:
    """Integers are faster to group, but only those that are spelled plainly are the same id as their text."""
    with contextlib.suppress(pa.ArrowInvalid):
        ids[:TRIAL_ROWS].cast(pa.int64())
        integers = ids.cast(pa.int64())
        if integers.cast(pa.string()).equals(ids):
            return integers
    return ids
