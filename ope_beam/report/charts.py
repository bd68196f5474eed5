"""The report's charts. Each takes an excerpt of a run's tables, and gives a Plotly figure as a plain dict.

Whatever is not reliable is drawn hollow, dotted or hatched, and its legend says so.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ope_beam.config.models import BEHAVIOR
from ope_beam.report.drawing import INK, Spec, axis, figure, forest, intervals, label, line, ticks_for
from ope_beam.report.excerpt import STATUSES, Excerpt, status
from ope_beam.report.wording import Row, baseline_name, estimator_name, lift_column, number, segment_name, unit

_POLICY_COLORS = ("#1f5fa8", "#d1651b", "#0b8f87", "#b8478f", "#6b5bd2", "#77801f")
# On the axis of log10 weights, where a weight of 0 needs a place of its own.
_ZERO_POSITION = -5.5
_BIN_WIDTH = 0.25
_WEIGHT_TICKS = {_ZERO_POSITION: "0", -4: "≤0.0001", -2: "0.01", -1: "0.1", 0: "1", 1: "10", 2: "100", 4: "≥10,000"}
_MAX_STEP_TICKS = 8
_MAX_RUN_TICKS = 4
_RUN_WIDTH = 0.4  # the share of the distance between two runs over which one run's policies are spread


def overall_lift(excerpt: Excerpt, metric: str) -> Spec:
    """Each policy's lift over the whole log."""
    policies = _comparable(excerpt, excerpt.policies)
    rows = [excerpt.decision(policy, metric) for policy in policies]
    return forest(rows, lift_column(rows), policies, reference=0, title=lift_title(excerpt, rows[0]))


def segment_lift(excerpt: Excerpt, policy: str, metric: str) -> Spec:
    """One policy's lift, overall and by segment."""
    overall = excerpt.decision(policy, metric)
    rows = [overall, *excerpt.segments(policy, metric)]
    names = [segment_name(row) for row in rows]
    return forest(rows, lift_column([overall]), names, reference=0, title=lift_title(excerpt, overall))


def estimators(excerpt: Excerpt, policy: str, metric: str) -> Spec:
    """One policy's value by each estimator, beside the logger's."""
    rows = [dict(row) for row in excerpt.estimators(policy, metric)]
    for row in rows:
        del row["decision"]  # that is about the lift, so values are colored by their verdict
    names = [estimator_name(row) for row in rows]
    logged_value = next(row["value"] for row in rows if row["policy"] == BEHAVIOR)
    return forest(rows, "value", names, reference=logged_value, title=_value_title(excerpt, metric))


def weights(excerpt: Excerpt, policies: Sequence[str]) -> Spec:
    """A histogram of the episodes' final weights."""
    traces = []
    for policy, color in zip(policies, itertools.cycle(_POLICY_COLORS)):
        bins = excerpt.rows("weight_histogram", segment=None, policy=policy)
        episodes = sum(row["episodes"] for row in bins)
        is_reliable = excerpt.overlap_verdict(policy) == "reliable"
        hatching = {"shape": "" if is_reliable else "/", "solidity": 0.45, "size": 5}
        traces.append(
            {
                "type": "bar",
                "name": _legend_by_overlap(excerpt, policy),
                "x": [_bin_middle(row) for row in bins],
                "y": [row["episodes"] / episodes for row in bins],
                "width": _BIN_WIDTH,
                "opacity": 0.7,
                "marker": {"color": color, "pattern": hatching},
                "hoverinfo": "text",
                "hovertext": [f"{label(policy)}: {row['episodes']:,} with weight {_bin_ends(row)}" for row in bins],
            }
        )
    x_axis = axis(
        "final weight (log scale)", tickvals=list(_WEIGHT_TICKS), ticktext=list(_WEIGHT_TICKS.values()), zeroline=False
    )
    y_axis = axis(f"share of {unit(excerpt.config)}s", tickformat="~%")
    return figure(traces, x_axis, y_axis, barmode="overlay")


def _bin_middle(row: Row) -> float:
    low, high = row["weight_low"], row["weight_high"]
    if high == 0:
        return _ZERO_POSITION
    if low == 0:  # the first bin of positive weights is drawn as wide as the others
        return math.log10(high) - _BIN_WIDTH / 2
    return math.log10(low) + _BIN_WIDTH / 2


def _bin_ends(row: Row) -> str:
    low, high = row["weight_low"], row["weight_high"]
    if high is None:
        return f"above {number(low)}"
    if high == 0:
        return "0"
    return f"{number(low)} to {number(high)}"


def ess_by_step(excerpt: Excerpt, policies: Sequence[str]) -> Spec:
    """How the effective sample size falls along the episodes."""
    traces = _curves(excerpt, "overlap_by_step", policies, x="step", y="ess", shape="linear")
    steps = 1 + max(trace["x"][-1] for trace in traces)
    x_axis = axis("step", zeroline=False, nticks=min(steps, _MAX_STEP_TICKS))  # more would fall between steps
    y_axis = axis("effective sample size", rangemode="tozero", tickformat=",")
    return figure(traces, x_axis, y_axis)


def distribution(excerpt: Excerpt, policies: Sequence[str], metric: str) -> Spec:
    """The cumulative distribution of the return, as stairs."""
    with_logger = [*policies, BEHAVIOR]
    traces = _curves(excerpt, "distribution", with_logger, x="episode_return", y="cdf", shape="hv", metric=metric)
    x_axis = axis(_value_title(excerpt, metric), zeroline=False)
    y_axis = axis("share at or below", tickformat="~%", rangemode="tozero")
    return figure(traces, x_axis, y_axis)


def _curves(
    excerpt: Excerpt, table: str, policies: Sequence[str], x: str, y: str, shape: str, **values: Any
) -> list[Spec]:
    """A trace per policy of the columns `x` and `y`, from the table's overall rows that have these `values`."""
    traces = []
    for policy, color in zip(policies, itertools.cycle(_POLICY_COLORS)):
        rows = excerpt.rows(table, segment=None, policy=policy, **values)
        if not rows:
            continue
        is_reliable = excerpt.overlap_verdict(policy) == "reliable"
        traces.append(
            {
                "type": "scatter",
                "mode": "lines" if len(rows) > 1 else "markers",
                "hoverinfo": "x+y",
                "x": [row[x] for row in rows],
                "y": [row[y] for row in rows],
                "name": _legend_by_overlap(excerpt, policy),
                "line": line(INK if policy == BEHAVIOR else color, is_reliable) | {"shape": shape},
            }
        )
    return traces


def trend(excerpt: Excerpt, policies: Sequence[str], metric: str) -> Spec:
    """The lift in each of the runs that were merged. Run number i is drawn around x = i."""
    policies = _comparable(excerpt, policies)
    rows = excerpt.trend(policies, metric)
    column = lift_column(rows)
    start_of = {row["run"]: row["start"] or "" for row in rows}
    position_of = {run: index for index, run in enumerate(start_of)}

    traces = []
    for index, (policy, color) in enumerate(zip(policies, itertools.cycle(_POLICY_COLORS))):
        shift = _RUN_WIDTH * ((index + 0.5) / len(policies) - 0.5)
        for verdict in STATUSES:
            trace_rows = [row for row in rows if row["policy"] == policy and status(row) == verdict]
            if not trace_rows:
                continue
            positions = [position_of[row["run"]] + shift for row in trace_rows]
            names = [f"{row['start']}: {policy}" for row in trace_rows]
            trace = intervals(trace_rows, column, positions, names, color, along="y")
            traces.append(trace | {"name": _legend(policy, verdict)})

    runs_per_tick = max(1, math.ceil(len(start_of) / _MAX_RUN_TICKS))
    ticked_runs = list(start_of)[::runs_per_tick]
    x_axis = axis(
        "start of run",
        tickvals=[position_of[run] for run in ticked_runs],
        ticktext=[_time_label(start_of[run]) for run in ticked_runs],
        zeroline=False,
        showgrid=False,
    )
    y_axis = axis(lift_title(excerpt, excerpt.decision(policies[0], metric)), rangemode="tozero", **ticks_for(column))
    return figure(traces, x_axis, y_axis)


def _time_label(iso_time: str) -> str:
    """The date, and below it the time of day unless that is midnight in UTC."""
    shortened = iso_time.removesuffix("+00:00").removesuffix("T00:00:00")
    return "<br>".join(label(part) for part in shortened.split("T"))


def _comparable(excerpt: Excerpt, policies: Sequence[str]) -> Sequence[str]:
    """Under --baseline, the baseline's own lift is against the logger, so it cannot share an axis with the others."""
    others = [policy for policy in policies if policy != excerpt.config["baseline"]]
    return others or policies


def _value_title(excerpt: Excerpt, metric: str) -> str:
    if metric in excerpt.config.get("ratios", {}):
        return label(metric)
    return f"{label(metric)} per {unit(excerpt.config)}"


def lift_title(excerpt: Excerpt, row: Row) -> str:
    title = f"lift against {label(baseline_name(row['baseline']))}"
    if excerpt.is_cost(row["metric"]):
        title += "<br>(lower is better)"
    return title


def _legend_by_overlap(excerpt: Excerpt, policy: str) -> str:
    if policy == BEHAVIOR:
        return "the logger"
    return _legend(policy, excerpt.overlap_verdict(policy))


def _legend(policy: str, verdict: str) -> str:
    if verdict == "reliable":
        return label(policy)
    return f"{label(policy)} ({verdict})"
