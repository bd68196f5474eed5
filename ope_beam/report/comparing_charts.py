"""The report's charts that set two things against each other: two metrics, or before and after weighting."""

from collections.abc import Sequence

from ope_beam.report.charts import lift_title
from ope_beam.report.drawing import INK, STATUS_COLORS, Spec, axis, figure, label, named_rows, ticks_for
from ope_beam.report.excerpt import Excerpt
from ope_beam.report.wording import Row, amount, interval, interval_ends, lift_column, number

_TIED_COLOR = STATUS_COLORS["reliable"]
_OTHER_COLOR = "#9aa5b1"
_TRADE_OFF_HEIGHT = 400
_BALANCED = 0.1  # standard deviations: the usual rule of thumb (Austin 2009)


def trade_off(excerpt: Excerpt, other_metric: str) -> Spec:
    """Each policy's lift on the first metric against that on another, for the policies that are reliable on both."""
    pairs = [
        (excerpt.decision(policy, other_metric), excerpt.decision(policy, excerpt.metrics[0]))
        for policy in excerpt.candidates
    ]
    x_rows, y_rows = zip(*pairs)
    x_column, y_column = lift_column(x_rows), lift_column(y_rows)
    shown = [(x, y) for x, y in pairs if _has_interval(x, x_column) and _has_interval(y, y_column)]

    traces = []
    for is_tied, name, color in [(False, "others", _OTHER_COLOR), (True, "could be the best", _TIED_COLOR)]:
        of_trace = [(x, y) for x, y in shown if bool(y["tied"]) == is_tied]
        if of_trace:
            traces.append(_crosses(of_trace, x_column, y_column, color) | {"name": name})
    leader = [
        {"x": x[x_column], "y": y[y_column], "text": label(y["policy"]), "bgcolor": "white", "ax": 0, "ay": -28}
        for x, y in shown[:1]
    ]

    def metric_axis(row: Row, column: str) -> Spec:
        return axis(f"{label(row['metric'])}: {lift_title(excerpt, row)}", rangemode="tozero", **ticks_for(column))

    x_axis, y_axis = metric_axis(x_rows[0], x_column), metric_axis(y_rows[0], y_column)
    return figure(traces, x_axis, y_axis, height=_TRADE_OFF_HEIGHT, annotations=leader)


def _has_interval(row: Row, column: str) -> bool:
    return row["verdict"] == "reliable" and None not in interval_ends(row, column)


def _crosses(pairs: Sequence[tuple[Row, Row]], x_column: str, y_column: str, color: str) -> Spec:
    def bars(rows: Sequence[Row], column: str) -> Spec:
        above = [row[f"{column}_ci_high"] - row[column] for row in rows]
        below = [row[column] - row[f"{column}_ci_low"] for row in rows]
        return {"array": above, "arrayminus": below, "color": color, "thickness": 0.7, "width": 0}

    def figures(row: Row, column: str) -> str:
        return f"{label(row['metric'])}: {amount(row[column], column)} ({interval(row, column)})"

    x_rows, y_rows = zip(*pairs)
    return {
        "type": "scatter",
        "mode": "markers",
        "x": [row[x_column] for row in x_rows],
        "y": [row[y_column] for row in y_rows],
        "error_x": bars(x_rows, x_column),
        "error_y": bars(y_rows, y_column),
        "marker": {"color": color, "size": 9, "line": {"color": "white", "width": 1}},
        "hoverinfo": "text",
        "hovertext": [f"{label(y['policy'])}<br>{figures(y, y_column)}<br>{figures(x, x_column)}" for x, y in pairs],
    }


def balance(excerpt: Excerpt) -> Spec:
    """For each of the least balanced features: how far its worst action's rows are from the whole log."""
    rows = excerpt.worst_balance()
    traces = []
    for when, fill, color in [("before", "white", STATUS_COLORS["inconclusive"]), ("after", _TIED_COLOR, _TIED_COLOR)]:
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": f"{when} weighting",
                "x": [row[when] for row in rows],
                "y": list(range(len(rows))),
                "marker": {"color": fill, "size": 9, "line": {"color": color, "width": 1.5}},
                "hoverinfo": "text",
                "hovertext": [f"{label(row['feature'])}: {number(row[when])} {when} weighting" for row in rows],
            }
        )
    x_axis = axis("largest difference of an action's rows from all rows,<br>in standard deviations", rangemode="tozero")
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": _BALANCED, "x1": _BALANCED}
    rule["line"] = {"color": INK, "width": 1, "dash": "3px,3px"}
    return named_rows(traces, x_axis, [row["feature"] for row in rows], shapes=[rule])
