"""Times that are not spelled as ISO 8601, as timestamps in UTC. Arrow's `strptime` does the parsing.

With --time-format, that one format is used. Otherwise a cell is split into its date, clock and zone, and the date
must have one of the formats in `_DATE_FORMATS`. A date with two readings is refused.
"""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.io.formats.bad_cells import BadCell, require_all
from ope_beam.values.columns import TIMESTAMP

_DATE = r"(?P<date>(?:\d+|[a-z]+)[-/. ] ?(?:\d+|[a-z]+)[-/., ] ?\d+)"
_SECONDS = r"(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?"
_CLOCK = rf"(?P<hour_and_minute>\d\d?:\d\d)(?::{_SECONDS})?\s*(?P<am_or_pm>[ap]m)?"
_ZONE = r"(?:z|utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)?"
_TIME = rf"^{_DATE}(?:(?:t|,? +){_CLOCK})?\s*{_ZONE}$"

# Each row holds formats whose dates look alike, by the --date-order that picks among them.
# A slash stands for any separator. %b is a month's name, in English.
_DATE_FORMATS = (
    {"ymd": "%Y/%m/%d"},
    {"ymd": "%Y/%b/%d"},
    {"dmy": "%d/%b/%Y"},
    {"mdy": "%b/%d/%Y"},
    {"mdy": "%b/%d/%y"},
    {"dmy": "%d.%m.%Y"},
    {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"},
    {"ymd": "%y.%m.%d", "dmy": "%d.%m.%y"},
    {"ymd": "%y/%b/%d", "dmy": "%d/%b/%y", "mdy": "%d/%b/%y"},
    {"ymd": "%y/%m/%d", "dmy": "%d/%m/%y", "mdy": "%m/%d/%y"},
)
_SHAPE_OF_CODE = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", "%b": "[a-z]+"}
_ADVICE = (
    "Write times like 2026-03-01 12:00:00, with a zone such as +01:00 unless they are in UTC, or give --time-format."
)


def times_in_format(cells: pa.Array, time_format: str) -> pa.Array:
    times = _strptime(cells, time_format)
    require_all(
        cells,
        times.is_valid(),
        f"which does not match --time-format {time_format!r}. The format must cover the whole value, in strptime's "
        "codes. There is none for fractions of a second.",
    )
    require_all(cells, _day_exists(cells, time_format), "an impossible time: its month has no such day.")
    try:
        return times.cast(TIMESTAMP)
    except pa.ArrowInvalid as error:  # as when %Y takes 26 for the year 26
        raise BadCell(f"an impossible time. {error}. For a year of two digits, write %y.") from None


class TimeParser:
    """For one file. The order of day, month and year that one of its blocks shows holds for the later ones too."""

    def __init__(self, date_order: str | None) -> None:
        self.date_order = date_order
        self.formats_shown: set[str] = set()

    def parse(self, cells: pa.Array) -> pa.Array:
        """Respells each cell as ISO 8601, which Arrow then casts."""
        parts = pc.extract_regex(pc.utf8_lower(cells), _TIME)
        require_all(cells, parts.is_valid(), f"which is not a time. {_ADVICE}")
        dates, hours_and_minutes, seconds, fractions, am_or_pm, offsets = parts.flatten()
        iso_dates = _once_per_value(self._iso_dates, dates)
        iso_clocks = _once_per_value(_iso_clocks, _joined(hours_and_minutes, am_or_pm))
        seconds = pc.utf8_lpad(seconds, 2, "0")
        nanoseconds = pc.utf8_rpad(fractions, 9, "0")
        zones = pc.if_else(pc.equal(offsets, ""), "Z", offsets)
        iso_times = _joined(iso_dates, "T", iso_clocks, ":", seconds, ".", nanoseconds, zones)
        require_all(cells, iso_times.is_valid(), f"an impossible time. {_ADVICE}")
        try:
            return iso_times.cast(TIMESTAMP)
        except pa.ArrowInvalid as error:
            raise BadCell(f"an impossible time. {error}. {_ADVICE}") from None

    def _iso_dates(self, written: pa.Array) -> pa.Array:
        """Null for a date that no format fits, or that does not exist."""
        dates = self._with_plain_separators(written)
        iso_dates = pa.nulls(len(dates), pa.string())
        for formats in _DATE_FORMATS:
            has_shape = pc.match_substring_regex(dates, "|".join(map(_shape_of, formats.values())))
            if not has_shape.true_count:
                continue
            alike = dates.filter(has_shape)
            date_format = self._choose(formats, alike, example=written.filter(has_shape)[0].as_py())
            is_valid = pc.and_(_fits(alike, date_format), _day_exists(alike, date_format))
            respelled = pc.if_else(is_valid, pc.strftime(_strptime(alike, date_format), "%Y-%m-%d"), None)
            iso_dates = pc.replace_with_mask(iso_dates, has_shape, respelled)
        return iso_dates

    def _with_plain_separators(self, dates: pa.Array) -> pa.Array:
        """Slashes. Only 01.02.2026 keeps its points, which put the day before the month unless --date-order differs."""
        with_slashes = pc.replace_substring_regex(dates, "[-/., ]+", "/")
        if self.date_order == "mdy":
            return with_slashes
        has_points = pc.match_substring_regex(dates, r"^\d\d?\. ?\d")
        return pc.if_else(has_points, pc.replace_substring(with_slashes, "/", "."), with_slashes)

    def _choose(self, formats: dict[str, str], dates: pa.Array, example: str) -> str:
        """The format that --date-order names, or that an earlier block showed, or the only one that fits all dates."""
        if self.date_order in formats:
            return formats[self.date_order]
        for date_format in formats.values():
            if date_format in self.formats_shown:
                return date_format
        fitting = {order: candidate for order, candidate in formats.items() if pc.all(_fits(dates, candidate)).as_py()}
        readings = set(fitting.values())
        # A year of two digits is never inferred to be first: one mistyped day, such as 41, would turn all dates.
        if len(readings) > 1 or any(reading.startswith("%y") for reading in readings):
            remedies = " or ".join(f"--date-order {order}" for order in fitting)
            raise BadCell(f"{example!r}, which is ambiguous: its parts may be in more than one order. Give {remedies}.")
        if not readings:
            raise BadCell(
                f"an impossible time: no order of day, month and year fits all dates like {example!r}. {_ADVICE}"
            )
        self.formats_shown |= readings
        return readings.pop()


def _iso_clocks(clocks: pa.Array) -> pa.Array:
    """From 9:30 or 9:30pm. A date without a clock is at midnight."""
    clocks = pc.if_else(pc.equal(clocks, ""), "0:00", clocks)
    times = pc.coalesce(_strptime(clocks, "%H:%M"), _strptime(clocks, "%I:%M%p"))
    return pc.strftime(times, "%H:%M")


def _strptime(text: pa.Array, time_format: str) -> pa.Array:
    """Null where the format does not fit."""
    return pc.strptime(text, time_format, unit="s", error_is_null=True)


def _day_exists(text: pa.Array, time_format: str) -> pa.Array:
    """Arrow takes 31 February for 3 March, so its month then differs from that of the same text with the day 1.

    Of two values for one code, strptime keeps the later. Both times get the offset 0, so that no zone moves them.
    """
    as_written = _strptime(_joined(text, " +0000"), f"{time_format} %z")
    first_of_month = _strptime(_joined(text, " +0000 1"), f"{time_format} %z %d")
    return pc.equal(pc.month(as_written), pc.month(first_of_month))


def _fits(dates: pa.Array, date_format: str) -> pa.Array:
    """strptime alone would take the 1 of 1/3/26 for a year."""
    has_shape = pc.match_substring_regex(dates, _shape_of(date_format))
    return pc.and_(has_shape, _strptime(dates, date_format).is_valid())


def _shape_of(date_format: str) -> str:
    """A pattern for the format's digits, letters and separators, whatever their values."""
    pattern = re.sub("%.", lambda code: _SHAPE_OF_CODE[code[0]], date_format.replace(".", r"\."))
    return f"^{pattern}$"


def _once_per_value(convert: Callable[[pa.Array], pa.Array], text: pa.Array) -> pa.Array:
    encoded = text.dictionary_encode()
    return convert(encoded.dictionary).take(encoded.indices)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
