"""Numbers and decisions in words, shared by the terminal and the page.

A `row` is one row of an output table, as a dict. A `config` is the run's settings, as `run.json` holds them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ope_beam.config.models import BEHAVIOR
from ope_beam.estimation.inference.confounding import MAX_STRENGTH
from ope_beam.estimation.inference.findings import CAVEATS

Row = Mapping[str, Any]

# Every key of a run's `counts`, in the order in which they are shown.
COUNT_LABELS = {
    "read": "rows read",
    "used": "rows used",
    "duplicated": "identical rows dropped",
    "rejected": "rows of invalid episodes",
    "past_horizon": "rows past the horizon",
    "left_out": "rows of episodes left out",
    "episodes_used": "episodes used",
    "episodes_cut_off": "of them, cut off",
    "episodes_rejected": "invalid episodes",
    "episodes_filtered": "episodes that do not meet --where",
    "episodes_outside_window": "episodes that start outside --starts-in",
    "episodes_immature": "episodes whose rewards may still arrive",
    "episodes_empty": "episodes without a step",
    "outcomes_read": "outcomes read",
    "outcomes_duplicated": "repeated outcomes dropped",
    "outcomes_unmatched": "outcomes that match no decision",
    "decisions_without_outcome": "decisions without an outcome",
}
UNDEFINED = "-"
_NO_LIMIT = "how strong a confounder would undo this is computed only for bandit logs, and not for ratios"


def number(value: float | None, sign: str = "") -> str:
    """Four significant digits, or a whole number with commas. With `sign="+"`, a positive number shows its sign."""
    if value is None:
        return UNDEFINED
    if 1e4 <= abs(value) < 1e12:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.4g}"


def percent(value: float | None) -> str:
    """0.07318 is '+7.32%'."""
    if value is None:
        return UNDEFINED
    return number(_rounded(100 * value, digits=3), "+") + "%"


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def interval_ends(row: Row, quantity: str = "value") -> tuple[float | None, float | None]:
    """`quantity` is the column that the interval is for: value, lift or relative_lift."""
    if quantity == "value":
        return row["ci_low"], row["ci_high"]
    return row[f"{quantity}_ci_low"], row[f"{quantity}_ci_high"]


def interval(row: Row, quantity: str = "value") -> str:
    low, high = interval_ends(row, quantity)
    if low is None:
        return UNDEFINED
    return f"{amount(low, quantity)} to {amount(high, quantity)}"


def amount(value: float | None, quantity: str) -> str:
    if quantity == "relative_lift":
        return percent(value)
    return number(value, "+" if quantity == "lift" else "")


def lift_column(rows: Sequence[Row]) -> str:
    """The one in which these rows' lifts are shown together: in percent, unless a baseline's value may be 0."""
    deciding = [row for row in rows if row["verdict"] == "reliable"] or rows
    return "lift" if any(row["relative_lift_ci_low"] is None for row in deciding) else "relative_lift"


def baseline_name(baseline: str) -> str:
    return "the logger" if baseline == BEHAVIOR else baseline


def confidence_level(config: Mapping[str, Any]) -> str:
    return f"{config['confidence'] * 100:g}%"


def unit(config: Mapping[str, Any]) -> str:
    """What a value is the mean of."""
    return "row" if config["bandit"] else "episode"


def segment_name(row: Row) -> str:
    if row["segment"] is None:
        return "overall"
    value = "(null)" if row["segment_value"] is None else row["segment_value"]
    return f"{row['segment']}={value}"


def estimator_name(row: Row) -> str:
    return f"{row['estimator']} (headline)" if row["headline"] else row["estimator"]


def explanation(row: Row, config: Mapping[str, Any]) -> str:
    """Why a row of `estimates` has its decision."""
    is_inconclusive = row["decision"] == "inconclusive"
    if row["verdict"] == "reliable":
        clauses = [_lift_clause(row, config)]
        if is_inconclusive and _lift_excludes_zero(row):
            clauses.append("among so many comparisons, that could be chance")
        if has_caveat(row):
            clauses.append(row["reason"])
        if "behavior" in config["fit"] and not is_inconclusive:
            clauses.append(confounder_clause(row["confounding_limit"]) if row["confounding_limit"] else _NO_LIMIT)
    else:
        clauses = [row["reason"]]

    needed = row["episodes_needed"] or 0
    more_data_would_help = row["verdict"] != "unidentified" and needed > row["episodes"]
    if is_inconclusive and more_data_would_help:
        lift = percent(config["detect_lift"])
        clauses.append(f"detecting {lift} needs about {_rounded(needed, digits=2):,.0f} {unit(config)}s")
    return "; ".join(clauses)


def lift_with_interval(row: Row) -> tuple[str, str]:
    column = lift_column([row])
    return amount(row[column], column), interval(row, column)


def confounder_clause(limit: float) -> str:
    """For a decision's `confounding_limit`. It is rounded down, so that it claims no more than holds."""
    factor = f"{math.floor(limit * 100) / 100:g}"
    if limit >= MAX_STRENGTH:
        factor = f"more than {factor}"
    return f"to undo this, something that was not logged would have to change an action's odds by a factor of {factor}"


def _lift_clause(row: Row, config: Mapping[str, Any]) -> str:
    lift, ends = lift_with_interval(row)
    baseline = baseline_name(row["baseline"])
    return f"{lift} against {baseline} ({confidence_level(config)} interval {ends}, by {row['estimator']})"


def _lift_excludes_zero(row: Row) -> bool:
    low, high = interval_ends(row, "lift")
    return (low or 0) > 0 or (high or 0) < 0


def has_caveat(row: Row) -> bool:
    """Whether a reliable row's reason says more than that it passed."""
    return any(row["reason_code"] == reason.code for reason in CAVEATS) or row["stands_in_for"] is not None
