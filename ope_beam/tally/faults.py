"""Faults: why an episode is invalid. Code looks at a fault's kind and fields, and `str` puts it in words."""

from dataclasses import dataclass
from enum import StrEnum, auto


class FaultKind(StrEnum):
    """In lower case, these names are the `reason_code` of rejects. Programs rely on them, so none may be renamed."""

    # Of one row
    EMPTY = auto()
    NOT_FINITE = auto()
    INFINITE = auto()
    NEGATIVE = auto()
    NOT_A_FLAG = auto()
    STEP_NOT_WHOLE = auto()
    STEP_BELOW_FIRST = auto()
    REWARD_OUT_OF_RANGE = auto()
    PROBABILITY_NEGATIVE = auto()
    PROBABILITY_ABOVE_ONE = auto()
    LOG_PROBABILITY_ABOVE_ZERO = auto()
    BEHAVIOR_PROBABILITY_ZERO = auto()
    BEHAVIOR_TABLE_ZERO = auto()
    CATEGORY_PROBABILITY_ZERO = auto()
    NO_MATCHING_LOGGER = auto()
    NOT_A_POSITION = auto()
    LIST_EMPTY = auto()
    LIST_NOT_FINITE = auto()
    LIST_NOT_PROBABILITIES = auto()
    LISTS_DIFFER_IN_LENGTH = auto()
    CANDIDATE_EMPTY = auto()
    CANDIDATE_REPEATED = auto()
    NOT_A_CANDIDATE = auto()
    NOT_AN_INDEX = auto()
    # Of an episode's rows together
    STARTS_LATE = auto()
    GAP = auto()
    CUT_OFF = auto()
    ROWS_AFTER_DONE = auto()
    ROWS_AFTER_TRUNCATED = auto()
    ENDS_THOUGH_CONTINUING = auto()
    SAME_STEP = auto()
    SAME_TIME = auto()
    UNTIMED_ROW = auto()
    SAME_EVENT_ID = auto()
    SPREAD_OVER_ROWS = auto()
    RETURN_OUT_OF_RANGE = auto()
    SAMPLE_WEIGHT_NOT_POSITIVE = auto()
    SAME_TARGET_POSITION = auto()
    # Only in the tally of a run of format version 1, which stored the words alone
    UNCLASSIFIED = auto()


_WORDING = {
    FaultKind.EMPTY: "column {column!r} is empty",
    FaultKind.NOT_FINITE: "column {column!r} is empty or not finite",
    FaultKind.INFINITE: "column {column!r} is infinite (if the value is unknown, leave it empty)",
    FaultKind.NEGATIVE: "column {column!r} is negative",
    FaultKind.NOT_A_FLAG: "column {column!r} is not true or false",
    FaultKind.STEP_NOT_WHOLE: "column {column!r} is not a whole number (to order rows by it, use --time)",
    FaultKind.STEP_BELOW_FIRST: "column {column!r} is below the first step, {first_step} (see --first-step)",
    FaultKind.REWARD_OUT_OF_RANGE: "column {column!r} is outside --reward-range",
    FaultKind.PROBABILITY_NEGATIVE: "column {column!r} is negative (if it holds logarithms, use --column {mapping})",
    FaultKind.PROBABILITY_ABOVE_ONE: "column {column!r} is above 1 (for continuous actions, use --densities)",
    FaultKind.LOG_PROBABILITY_ABOVE_ZERO: (
        "column {column!r} is above 0, so not the log of a probability (see --densities)"
    ),
    FaultKind.BEHAVIOR_PROBABILITY_ZERO: "column {column!r} gives probability 0 to an action that was taken",
    FaultKind.BEHAVIOR_TABLE_ZERO: "column {column!r} holds an action to which the logger gives probability 0",
    FaultKind.CATEGORY_PROBABILITY_ZERO: "--action-categories gives the logged category probability 0",
    FaultKind.NO_MATCHING_LOGGER: "no --logger column has the row's own behavior probability",
    FaultKind.NOT_A_POSITION: (
        "column {column!r} is not one of the positions {words} that --position-bias covers (for an item that is not "
        "shown, leave it empty)"
    ),
    FaultKind.LIST_EMPTY: "{words} is empty",
    FaultKind.LIST_NOT_FINITE: "{words} has an element that is empty or not finite",
    FaultKind.LIST_NOT_PROBABILITIES: (
        "{words} has a list that is negative or does not sum to 1 (for scores, use a softmax)"
    ),
    FaultKind.LISTS_DIFFER_IN_LENGTH: "{words} have lists of different lengths",
    FaultKind.CANDIDATE_EMPTY: "column {column!r} has a list with an empty element",
    FaultKind.CANDIDATE_REPEATED: "column {column!r} lists an action twice",
    FaultKind.NOT_A_CANDIDATE: "column {column!r} holds an action that is not in the row's list in {words}",
    FaultKind.NOT_AN_INDEX: (
        "column {column!r} is not a place, from 0, in the row's list in {words} (to name the list's actions, use "
        "--column candidates=NAME)"
    ),
    FaultKind.STARTS_LATE: "step {first_step} is missing",
    FaultKind.GAP: "there is a gap in the steps (is a file missing?)",
    FaultKind.CUT_OFF: "the episode neither ends (done) nor reaches --horizon",
    FaultKind.ROWS_AFTER_DONE: "there are rows after done",
    FaultKind.ROWS_AFTER_TRUNCATED: "there are rows after truncated (give each new start an id of its own)",
    FaultKind.ENDS_THOUGH_CONTINUING: (
        "column {column!r} says that the episode ends, and --continuing that none does (if it only marks where the log "
        "stops, give --column done=; if episodes do end, drop --continuing and mark the others as truncated)"
    ),
    FaultKind.SAME_STEP: "two different rows have the same step",
    FaultKind.SAME_TIME: "two different rows have the same --time (use a finer time, or a step column)",
    FaultKind.UNTIMED_ROW: "another row of this id has no time, and may belong to this session",
    FaultKind.SAME_EVENT_ID: "two different rows have the same id (if an event has several rows, give --event-id '')",
    FaultKind.SPREAD_OVER_ROWS: "the episode is spread over several rows (map their steps, as in --column step=t)",
    FaultKind.RETURN_OUT_OF_RANGE: "the return is outside --return-range",
    FaultKind.SAMPLE_WEIGHT_NOT_POSITIVE: (
        "column {column!r} is empty, or not a positive number (it is 1 over the chance that the episode was kept)"
    ),
    FaultKind.SAME_TARGET_POSITION: "column {column!r} puts two items of one list at the same position",
    FaultKind.UNCLASSIFIED: "{words}",
}


@dataclass(frozen=True)
class Fault:
    """A kind uses only the fields that its wording names."""

    kind: FaultKind
    column: str | None = None  # the log's column that holds the bad value
    first_step: int | None = None  # --first-step
    mapping: str | None = None  # a value for --column that may mend it, quoted for a shell
    words: str | None = None

    def __str__(self) -> str:
        return _WORDING[self.kind].format_map(vars(self))
