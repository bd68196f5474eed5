"""Verdicts, and every reason that can be given for one."""

import copy
from enum import Enum
from typing import Any, Self

import numpy as np

from ope_beam.arrays import Array, Bools

RELIABLE, UNRELIABLE, UNIDENTIFIED = "reliable", "unreliable", "unidentified"


class Reason(Enum):
    """A name, in lower case, is the `reason_code` that programs read, so it never changes. A value is its sentence."""

    PASSED = "every check passed"
    ASSUMES = "it assumes that {assumption}; no test contradicts that"
    ASSUMES_UNTESTABLE = "it assumes that {assumption}, which the log cannot test"
    OVER_LOGGED_STEPS = "it is the value over the logged steps only, since {count:,} episodes were cut off"

    EMPTY_POSITIONS = "the policy gives {percent:.3g}% of the attention to places that no logged item fills"
    MISSING_SUPPORT = "the policy puts {percent:.3g}% of its probability on actions that the logger never takes"
    FAILED_AUDIT = "the logged actions do not follow the logger's probabilities: {finding}"
    UNDRAWN_ACTIONS = (
        "the policy puts {percent:.3g}% of its probability on actions that the logger takes too seldom for this log"
    )
    ZERO_WEIGHTS = "the policy gives probability 0 to everything that was logged"
    OVERFLOW = "the weights overflow"
    SMALL_SAMPLE = "the weights leave an effective sample of {ess:,.0f} of {size:,.0f} {unit}; {needed} are needed"
    MEAN_WEIGHT = (
        "the mean weight is {mean:.4g} (error {error:.2g}), not 1: the log misses some of what the policy does, "
        "or its probabilities are wrong"
    )
    FEW_CLUSTERS = "its error rests on too few clusters: about {count:.0f}, where {needed} are needed"
    HORIZON_NOT_REACHED = (
        "no episode reaches the horizon of {horizon:,} steps, and without a done column nothing says that they ended: "
        "add one, or set the horizon to {longest:,}"
    )
    CUT_BEFORE_HORIZON = (
        "{count:,} episodes were cut off before the horizon: give a shorter one, or if many others reach it, "
        "--fit q --fit ratio"
    )
    CANNOT_SEE_PAST_CUT = "it cannot see past the end of the log"
    RESTS_ON_MODEL = (
        "{percent:.2g}% of the discounted weight lies past a cut, where it is only as right as the model; "
        "marginal_dr from --fit q --fit ratio on a state column can check it"
    )
    CUT_SESSIONS = (
        "about {count:,} sessions began before the log or go on after it: keep only those that start well within it"
    )

    UNDEFINED = "undefined: {cause}"
    CONSTANT_REWARD = "the reward is constant: every return is {value:g}"
    DENOMINATOR_NEAR_ZERO = "its denominator, {bottom}, may be 0"
    DENOMINATOR_NEEDS_NO_LOOK = (
        "pbm takes {bottom} to grow with the attention that a position gets, but every row has some: "
        "for a rate per item shown, divide by steps"
    )
    NO_ERROR = "its error is zero or cannot be computed"
    TOO_MANY_CELLS = "there are too many segments times steps to keep its error; see snis, pdis or dr"
    OUTSIDE_RANGE = "the estimate lies outside the feasible range of {low:g} to {high:g}"
    MODEL_ONLY = "it is only as right as the model, which nothing here can check"
    NO_INTERVAL = "it has no valid interval, as it ignores the fitted model's error; with --fit q, dr has one"
    MODEL_MISMATCH = "v does not match q under this policy: they differ by {gap:.3g} (error {error:.2g}) per episode"
    BIASED = "it is biased: {gap:+.3g} from {other}"
    UNCONFIRMED = "its bias cannot be checked: the error of {other} is {times:.2g} times its own"
    CONTRADICTED = "its interval and that of {other} do not meet"

    BROKEN_FLOW = (
        "the marginal ratios break the flow equation: they account for {flow:.4g} (error {error:.2g}) of each episode"
    )
    UNSEEN_STATES = "the policy goes too often where the log has almost no data, so the fitted models guess"
    HIDDEN_STATE = "it assumes a Markov state, but the state hides something: earlier actions predict what follows"
    HIDDEN_FROM_STATE = "it assumes a Markov state, but the state hides something that the logger or the policy acts on"
    STEP_MATTERS = (
        "it assumes a Markov state, but what follows depends on the step too: if a window or a time limit cut the "
        "episodes off, give that length as the horizon"
    )
    ACTIONS_CAUSE_LEAVING = (
        "it assumes that no episode ends, but the actions predict who leaves the log: if that is churn, mark those "
        "rows as done and the others' last rows as truncated, and do not evaluate the log as continuing"
    )
    ENDS_UNEXPLAINED = (
        "it assumes a Markov state, but the chance of ending changes with the step: the state hides who stays, or "
        "rows are marked as truncated before it was known that they go on"
    )
    POSITIONS_INTERACT = "it assumes that {assumption}, but the other positions' items change the reward"
    DEPENDENT_POSITIONS = "it assumes that the logger fills positions independently, but their ratios go together"
    ACTION_MATTERS = "it assumes that {assumption}, but actions of one category earn different rewards"
    MISCALIBRATED = "the fitted probabilities of the logger are not calibrated: they are off by {gap:+.3g} per step"
    POOR_BALANCE = (
        "it assumes that the fitted probabilities are the logger's, but they leave the features out of balance, "
        "by {gap:+.3g} in the reward that they predict"
    )
    UNTESTED = "it assumes that {assumption}, and these sums hold no test of that: evaluate the log again"

    RISK_WITH_CLUSTERS = "risk measures have no interval that allows for clusters"
    THIN_TAIL = "this tail holds about {count:.0f} effective {unit}"

    @property
    def code(self) -> str:
        return self.name.lower()

    @property
    def verdict(self) -> str:
        if self is Reason.PASSED or self in CAVEATS:
            return RELIABLE
        return UNIDENTIFIED if self in (Reason.MISSING_SUPPORT, Reason.EMPTY_POSITIONS) else UNRELIABLE


# Reasons that leave an estimate reliable, and say what it rests on.
CAVEATS = (Reason.ASSUMES, Reason.ASSUMES_UNTESTABLE, Reason.OVER_LOGGED_STEPS)


class Findings:
    """A verdict and a reason per cell. The first fault found in a cell stands."""

    def __init__(self, size: int) -> None:
        self.reliable: Bools = np.ones(size, bool)
        self.verdicts: Array = _repeated(RELIABLE, size)
        self.codes: Array = _repeated(Reason.PASSED.code, size)
        self.reasons: Array = _repeated(Reason.PASSED.value, size)

    def flag(self, where: Bools | bool, reason: Reason, **fields: Any) -> None:
        """Gives `reason` to the reliable cells among `where`. A field is one value, or an array with one per cell."""
        cells = np.flatnonzero(self.reliable & where)
        if not len(cells):
            return
        varying = {name: field[cells].tolist() for name, field in fields.items() if isinstance(field, np.ndarray)}
        if varying:
            rows = (fields | dict(zip(varying, values)) for values in zip(*varying.values()))
            self.reasons[cells] = [reason.value.format_map(row) for row in rows]
        else:
            self.reasons[cells] = reason.value.format_map(fields)
        self.codes[cells] = reason.code
        self.verdicts[cells] = reason.verdict
        self.reliable[cells] = reason.verdict == RELIABLE

    def adopt(self, other: Self, prefix: str = "", where: Bools | bool = True) -> None:
        """Takes over the other's faults. One that has a single cell speaks for all."""
        cells = np.flatnonzero(self.reliable & ~other.reliable & where)
        theirs = cells if len(other.reliable) > 1 else np.zeros_like(cells)
        self.reasons[cells] = prefix + other.reasons[theirs]
        self.codes[cells] = other.codes[theirs]
        self.verdicts[cells] = other.verdicts[theirs]
        self.reliable[cells] = False

    def copy(self) -> Self:
        twin = copy.copy(self)
        vars(twin).update({name: values.copy() for name, values in vars(self).items()})
        return twin

    @property
    def columns(self) -> dict[str, Array]:
        return {"verdict": self.verdicts, "reason_code": self.codes, "reason": self.reasons}


def _repeated(text: str, size: int) -> Array:
    """`np.full` would make a new string for each entry."""
    return np.repeat(np.array([text], object), size)
