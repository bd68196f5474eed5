"""Numbers and flags as people and spreadsheets spell them: 0,5 and 1.234,5 and 1 234 and 25% and Yes.

The *decimal mark* is a point or a comma. The other of the two may then *group* digits in thousands.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.io.formats.bad_cells import require_all

_MINUS_SIGN = "\u2212"
_TRUE = pa.array(["true", "t", "yes", "y"])
_FALSE = pa.array(["false", "f", "no", "n"])
_SPACES = " \u00a0\u202f'\u2019"  # and the apostrophes: all these group digits
_OTHER_MARK = {".": ",", ",": ".", None: ""}
_EXPONENT = r"e[-+]?\d+"
_WITH_MARK = re.compile(
    rf"[-+{_MINUS_SIGN}]?(?P<before>[\d.,{_SPACES}]*)(?P<mark>[.,])(?P<after>\d+)(?P<exponent>{_EXPONENT})?\s?%?"
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\W\d{3})*")
_POINT_MAY_GROUP = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these numbers show beyond doubt, as 0,5 and 1.234,5 do and 1,234 does not."""
    for cell in cells:
        match = _WITH_MARK.fullmatch(cell.lower())
        if not match:
            continue
        may_group = len(match["after"]) == 3 and not match["exponent"] and _THOUSANDS.fullmatch(match["before"])
        if not may_group:
            return match["mark"]
    return None


@dataclass(frozen=True)
class NumberStyle:
    """How one file spells its numbers."""

    mark: str | None = None  # None if nothing shows it. A point is then taken for it, and a comma is refused.
    doubts_points: bool = False  # whether to refuse 1.234 too

    @property
    def is_plain(self) -> bool:
        """Whether whatever Arrow's cast accepts means what Arrow takes it for."""
        return self.mark != "," and not self.doubts_points

    def parse(self, cells: pa.Array) -> pa.Array:
        """Text to floats. True is 1, and false is 0."""
        text = pc.replace_substring(pc.utf8_lower(cells), _MINUS_SIGN, "-")
        text = pc.if_else(pc.is_in(text, _TRUE), "1", text)
        text = pc.if_else(pc.is_in(text, _FALSE), "0", text)
        no_list = pc.invert(pc.starts_with(text, "["))
        require_all(cells, no_list, "which is a list, and CSV cannot hold one. Save the log as Parquet or JSON Lines.")
        mark = self.mark or "."
        grouping = f"[{_SPACES}{_OTHER_MARK[self.mark]}]"
        require_all(
            cells,
            pc.match_substring_regex(text, _number_pattern(mark, grouping)),
            f"which is not a number with the decimal mark {mark!r}. Write plain numbers, without units, and use one "
            "mark throughout. To name the mark of a log, give --decimal point or --decimal comma.",
        )
        if self.doubts_points:
            require_all(
                cells,
                pc.invert(pc.match_substring_regex(text, _POINT_MAY_GROUP)),
                "whose point may mark thousands. Write it with more or fewer than three decimals, or, for a log, give "
                "--decimal point or --decimal comma.",
            )
        ungrouped = pc.replace_substring_regex(text, f"{grouping}|%", "")
        numbers = pc.replace_substring(ungrouped, mark, ".").cast(pa.float64())
        return pc.divide(numbers, pc.if_else(pc.ends_with(text, "%"), 100.0, 1.0))


def _number_pattern(mark: str, grouping: str) -> str:
    whole_part = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    digits = rf"({whole_part}([{mark}]\d*)?|[{mark}]\d+)"
    percent = rf"[{_SPACES}]?%"
    return rf"^[-+]?({digits}({_EXPONENT})?({percent})?|inf|infinity|nan)$"
