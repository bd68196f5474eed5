"""Converts the text of a CSV or JSON file to the numbers, flags and times that its columns should hold.

Arrow's casts take the plain spellings. What they refuse goes to `number_cells` and `time_cells`, which also know the
spellings of people and spreadsheets, and refuse one that has two readings.
"""

import contextlib

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.errors import InputError
from ope_beam.io.formats.bad_cells import BadCell
from ope_beam.io.formats.base import ReadSettings
from ope_beam.io.formats.number_cells import NumberStyle
from ope_beam.io.formats.time_cells import TimeParser, times_in_format
from ope_beam.values import columns, nesting

_MISSING = pa.array(["", "na", "n/a", "#n/a", "null", "none", "nat", "\\n"])  # in lower case
_INTEGER = r"^-?\d+$"
_NUMBER = r"(?i)^-?\d*[.,]?\d+(e[-+]?\d+)?$"
_NUMBER_IN_ANY_STYLE = (
    r"(?i)^([-+\x{2212}]?([.,]?\d[\d.,'\x{2019}\pZ]*(e[-+]?\d+)?\pZ?%?|inf|infinity|nan)|true|false|yes|no)$"
)


class CellConverter:
    """For one file, which `source` names."""

    def __init__(self, source: str, number_style: NumberStyle, settings: ReadSettings) -> None:
        self.source = source
        self.number_style = number_style
        self.time_format = settings.time_format
        self.time_parser = TimeParser(settings.date_order)

    def convert(self, name: str, column: columns.Column, kind: columns.Kind) -> columns.Column:
        """Ids, labels, and columns that are not text stay as they are."""
        if nesting.is_list(column.type) and kind != "any":
            return nesting.relisted(column, self.convert(name, pc.list_flatten(column), kind))
        if kind not in ("number", "flag", "time", "feature") or not columns.is_text(column.type):
            return column
        if kind == "feature" and self._holds_words(column):
            return columns.empty_as_null(pc.utf8_trim_whitespace(columns.flat(column)))
        try:
            return self._times(column) if kind == "time" else self._numbers(column)
        except BadCell as error:
            raise InputError(f"{self.source}: column {name!r} holds {error}") from None

    def _holds_words(self, column: columns.Column) -> bool:
        """Whether some cell is no number in any style. One in the wrong style is an error, and not a category."""
        cells = _cleaned(columns.flat(column).unique())
        return not _all_match(cells, _NUMBER_IN_ANY_STYLE)

    def _numbers(self, column: columns.Column) -> columns.Column:
        if self.number_style.is_plain:
            with contextlib.suppress(pa.ArrowInvalid):
                column[: columns.TRIAL_ROWS].cast(pa.float64())
                return column.cast(pa.float64())
        return self.number_style.parse(_cleaned(column))

    def _times(self, column: columns.Column) -> pa.Array:
        if self.time_format:
            return times_in_format(_cleaned(column), self.time_format)
        if self.number_style.is_plain:
            with contextlib.suppress(pa.ArrowInvalid):
                columns.times(column[: columns.TRIAL_ROWS])
                return columns.times(column)
        cells = _cleaned(column)
        if _all_match(cells, _INTEGER):
            return columns.times(cells)  # nanoseconds do not fit in a float
        if _all_match(cells, _NUMBER):
            return self.number_style.parse(cells)
        return self.time_parser.parse(cells)


def _cleaned(column: columns.Column) -> pa.Array:
    """Without the spaces around each value, and with null for each word that means "missing"."""
    cells = pc.utf8_trim_whitespace(columns.flat(column))
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _MISSING), None, cells)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(cells, pattern).false_count
