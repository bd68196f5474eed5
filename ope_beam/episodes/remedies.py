"""What to do about invalid episodes. Leaving them out is only offered where it would not select them by length."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from ope_beam.config.log import LogOptions
from ope_beam.tally import Tally
from ope_beam.tally.faults import FaultKind

_LIKELIER_IN_LONG_EPISODES = {FaultKind.STARTS_LATE, FaultKind.CUT_OFF, FaultKind.SPREAD_OVER_ROWS}
_SELECTS_BY_OUTCOME = {FaultKind.ENDS_THOUGH_CONTINUING}


class RemedyKind(Enum):
    """Each value is the wording."""

    SOME_FIRST_STEP = "No episode has that step. If the log counts from elsewhere, give --first-step N."
    FIRST_STEP = "No episode has that step. If the log counts from {setting}, give --first-step {setting}."
    ADD_FIRST_ROWS = "No episode has that step. Add the files that hold the episodes' first rows."
    WHERE_FIRST_STEP = (
        "For the episodes that start late, add the files that hold their first rows. If they began before the log "
        "did, keep only the others with --where {setting!r}."
    )
    HORIZON = (
        "For the episodes that were cut off, add their later rows, mark their last in a column truncated, or give "
        "--horizon {setting} to evaluate the steps that all of them have. Leaving them out would drop the longest "
        "episodes, and bias the estimates."
    )
    LEAVE_OUT = "Mend the log, or leave them out with --max-invalid-fraction {setting:g}, which can bias the estimates."
    MEND = "Mend the log, or the settings that the reasons name."


@dataclass(frozen=True)
class Remedy:
    kind: RemedyKind
    setting: float | str | None = None  # the value that it advises for its flag

    def __str__(self) -> str:
        return self.kind.value.format(setting=self.setting)


def remedies(tally: Tally, log: LogOptions) -> Iterator[Remedy]:
    """For a tally that has invalid episodes."""
    kinds = {count.fault.kind for count in tally.invalid}
    used = tally.counts.get("episodes_used", 0)
    if kinds == {FaultKind.STARTS_LATE} and not used:
        yield _for_no_first_step(tally.late_first_steps)
    elif FaultKind.STARTS_LATE in kinds:
        yield Remedy(RemedyKind.WHERE_FIRST_STEP, f"{log.columns.get('step', 'step')}={log.first_step}")
    if FaultKind.CUT_OFF in kinds:
        yield Remedy(RemedyKind.HORIZON, min(tally.cut_off_lengths))
    if kinds & (_LIKELIER_IN_LONG_EPISODES | _SELECTS_BY_OUTCOME):
        return
    if used:
        invalid = tally.counts["episodes_rejected"]
        share = math.ceil(1000 * invalid / (used + invalid)) / 1000  # rounded up, so that it is enough
        yield Remedy(RemedyKind.LEAVE_OUT, share)
    else:
        yield Remedy(RemedyKind.MEND)


def _for_no_first_step(first_steps: list[int]) -> Remedy:
    """Every episode starts late. `first_steps` are some of the distinct steps at which they do, with the extremes."""
    if not first_steps:  # all their rows lie past the horizon
        return Remedy(RemedyKind.SOME_FIRST_STEP)
    if len(first_steps) == 1 or 1 in first_steps:
        return Remedy(RemedyKind.FIRST_STEP, min(first_steps))
    return Remedy(RemedyKind.ADD_FIRST_ROWS)
