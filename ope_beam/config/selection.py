"""Settings that pick which episodes count."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple

from ope_beam.config.options import Options, option, require
from ope_beam.errors import InputError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION = re.compile(r"(?P<amount>\d{1,5}(?:\.\d+)?) *(?P<unit>[smhd])")
_LONGEST_GAP = 3650 * 86_400 * 10**9  # nanoseconds
_OPERATOR = r"<=|>=|!=|==?|<|>|\snot in\s|\sin\s"
_CONDITION = re.compile(rf"\s*(?P<column>.+?)\s*(?P<operator>{_OPERATOR})\s*(?P<value>.*?)\s*")
_SECOND_COMPARISON = re.compile(r"\s(and|or)\s.*[=<>]", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(Options):
    """Which episodes count"""

    session_gap: str | None = field(
        default=None,
        metadata=option("with --time: a silence this long starts a new episode of the same id: 90s, 30m, 2h", "GAP"),
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = field(
        default=None,
        metadata=option(
            "with --session-gap: --time holds numbers, which count s, ms, us or ns since 1970",
            "UNIT",
            affects_sums=False,
        ),
    )
    where: Sequence[str] = field(
        default=(),
        metadata=option(
            "keep episodes whose first step meets this: 'country=US', 'age>=18', 'plan in a,b'", "CONDITION"
        ),
    )
    starts_in: tuple[str, str] | None = field(
        default=None,
        metadata=option(
            "keep episodes that start at or after FROM and before TO (ISO times)", ("FROM", "TO"), affects_sums=False
        ),
    )
    reward_delay: str | None = field(
        default=None,
        metadata=option("how long after its start an episode's rewards may still arrive: 90m, 36h, 7d", "DELAY"),
    )
    as_of: str | None = field(
        default=None, metadata=option("with --reward-delay: when the log was last complete", "TIME", affects_sums=False)
    )

    def __post_init__(self) -> None:
        # YAML and Python callers give dates as objects.
        if isinstance(self.starts_in, list | tuple):
            object.__setattr__(self, "starts_in", [_as_text(end) for end in self.starts_in])
        object.__setattr__(self, "as_of", _as_text(self.as_of))
        if self.session_gap is not None:  # so that runs with 1h and 60m can be merged
            object.__setattr__(self, "session_gap", _spelled(_as_duration(self.session_gap, "--session-gap")))
        super().__post_init__()

    @property
    def gap_nanoseconds(self) -> int:
        return _as_duration(self.session_gap, "--session-gap") // timedelta(microseconds=1) * 1000

    @property
    def window(self) -> tuple[datetime, datetime] | None:
        """`starts_in` as times."""
        if not self.starts_in:
            return None
        start, end = self.starts_in
        return _as_time(start), _as_time(end)

    @property
    def delay(self) -> timedelta:
        """`reward_delay` as a duration."""
        return _as_duration(self.reward_delay or "0s", "--reward-delay")

    @property
    def latest_start(self) -> datetime | None:
        """Episodes that start after this may still be waiting for rewards."""
        if not self.as_of:
            return None
        return _as_time(self.as_of) - self.delay

    @property
    def selects_by_time(self) -> bool:
        return bool(self.starts_in or self.as_of)

    def check(self) -> None:
        super().check()
        require(bool(self.reward_delay) == bool(self.latest_start), "--reward-delay and --as-of go together.")
        if self.session_gap:
            require(0 < self.gap_nanoseconds <= _LONGEST_GAP, "--session-gap must be above 0, and at most 3650d.")
        require(self.session_gap or not self.time_unit, "--time-unit needs --session-gap.")
        if self.window:
            start, end = self.window
            require(start < end, "--starts-in needs FROM before TO.")


class ConditionParts(NamedTuple):
    """One --where, as it was written: 'plan in a,b' is ("plan", "in", "a,b")."""

    column: str
    operator: str
    value: str


def split_condition(text: str) -> ConditionParts:
    match = _CONDITION.fullmatch(text)
    if not match or not match["value"] or _SECOND_COMPARISON.search(match["value"]):
        raise InputError(
            f"Cannot read --where {text!r}. Give one comparison per flag: 'country=US', 'age>=18', 'plan in a,b'."
        )
    return ConditionParts(match["column"], match["operator"].strip(), match["value"])


def _as_duration(value: object, flag: str) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = _DURATION.fullmatch(str(value))
    if not match:
        raise InputError(f"{flag} cannot be {value!r}. Write it like 90m, 36h or 7d: a number and its unit.")
    return timedelta(**{_UNITS[match["unit"]]: float(match["amount"])})


def _spelled(duration: timedelta) -> str:
    """In the largest unit of which it is a whole number, or else in seconds."""
    for letter, unit in reversed(_UNITS.items()):
        amount, rest = divmod(duration, timedelta(**{unit: 1}))
        if not rest:
            return f"{amount}{letter}"
    return f"{duration.total_seconds():f}".rstrip("0") + "s"


def _as_text(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


def _as_time(text: str) -> datetime:
    """In UTC, unless the text names a zone."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a time. Write it like 2026-03-01 or 2026-03-01T12:00:00+01:00.") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
