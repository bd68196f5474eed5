"""The parts that charts are made of: figures, axes, lines, intervals and labels.

Each is a `Spec`: a plain dict in Plotly's JSON format. The browser draws it, so Plotly's slow classes stay unloaded.
"""

import html
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

from ope_beam.report.excerpt import STATUSES, status
from ope_beam.report.wording import Row, amount, interval, interval_ends

Spec = dict[str, Any]

INK = "#1f2933"
GRID = "#e8ebef"
STATUS_COLORS = {
    "better": "#14763c",
    "worse": "#bb2a26",
    "inconclusive": "#52606d",
    "reliable": "#1f5fa8",
    "unreliable": "#9a5b00",
    "unidentified": "#7b3fa0",
}
# In Latin letters.
_LABEL_WIDTH = 22
_LONG_LABEL_WIDTH = 60
# In pixels.
_TITLE_HEIGHT = 30
_FOREST_FRAME_HEIGHT = 105
_FOREST_ROW_HEIGHT = 24


def figure(traces: list[Spec], x_axis: Spec, y_axis: Spec, **settings: Any) -> Spec:
    layout = {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "height": 300,
        "margin": {"l": 10, "r": 10, "t": 30, "b": 45},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "showlegend": True,
        "legend": {
            "itemsizing": "constant",
            "orientation": "h",
            "x": 1,
            "xanchor": "right",
            "y": 1,
            "yanchor": "bottom",
        },
    }
    return {"data": traces, "layout": layout | settings}


def titled(chart: Spec, *names: str) -> Spec:
    """The figure with a title such as 'POLICY on METRIC', for use outside the page, which has its own headings."""
    text = " on ".join(label(name, _LONG_LABEL_WIDTH) for name in names)
    layout = dict(chart["layout"])
    layout["title"] = {"text": text, "x": 0, "y": 1, "yanchor": "top", "pad": {"l": 10, "t": 10}, "font": {"size": 15}}
    layout["height"] += _TITLE_HEIGHT
    layout["margin"] = layout["margin"] | {"t": layout["margin"]["t"] + _TITLE_HEIGHT}
    return chart | {"layout": layout}


def axis(title: str, **settings: Any) -> Spec:
    look = {"gridcolor": GRID, "zerolinecolor": INK, "zerolinewidth": 1, "automargin": True, "exponentformat": "e"}
    return look | {"type": "linear", "title": {"text": title, "font": {"size": 12}, "standoff": 8}} | settings


def ticks_for(quantity: str) -> Spec:
    """The settings of an axis that shows this column of `estimates`."""
    return {"tickformat": "+.3~p"} if quantity == "relative_lift" else {}


def line(color: str, is_reliable: bool) -> Spec:
    return {"color": color, "width": 2, "dash": "solid" if is_reliable else "3px,3px"}


def label(text: str, width: int = _LABEL_WIDTH) -> str:
    """A user's text, shortened and escaped. Plotly would read tags as markup, and dollars as TeX."""
    has_wide_letters = any(unicodedata.east_asian_width(letter) in ("W", "F") for letter in text)
    max_letters = width // 2 if has_wide_letters else width
    if len(text) > max_letters:
        half = max_letters // 2  # names often differ only at their ends, so the middle goes
        text = text[:half] + "…" + text[-(half - 1) :]
    return html.escape(text, quote=False).replace("$", "&#36;")


def intervals(
    rows: Sequence[Row],
    quantity: str,
    positions: Sequence[float],
    names: Sequence[str],
    color: str,
    along: Literal["x", "y"],
) -> Spec:
    """A trace with a dot and an interval for each row's `quantity`, such as its lift. The rows share one verdict.

    The intervals run `along` one axis, at `positions` on the other. `names` are shown on hovering.
    Each row is four points: low end, estimate, high end and a gap. Error bars would be shorter, but cannot be dotted.
    """
    points_along: list[float | None] = []
    points_across: list[float] = []
    hover_texts: list[str] = []
    for row, position, name in zip(rows, positions, names):
        low, high = interval_ends(row, quantity)
        figures = f"{amount(row[quantity], quantity)} ({interval(row, quantity)})"
        points_along += [low, row[quantity], high, None]
        points_across += [position] * 4
        hover_texts += ["", f"{label(name, _LONG_LABEL_WIDTH)}<br>{figures}<br>{status(row)}", "", ""]

    is_reliable = rows[0]["verdict"] == "reliable"
    across = "y" if along == "x" else "x"
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "line": line(color, is_reliable),
        "marker": {
            "size": [0, 9, 0, 0] * len(rows),
            "opacity": 1,
            "line": {"color": color, "width": 1.5},
            "color": color if is_reliable else "white",
        },
        "hoverinfo": "text",
        "hovertext": hover_texts,
        along: points_along,
        across: points_across,
    }


def forest(rows: Sequence[Row], quantity: str, names: Sequence[str], reference: float | None, title: str) -> Spec:
    """A figure with each row's interval on a line of its own, colored by status, and a vertical `reference` line."""
    traces = []
    for shown_status in STATUSES:
        positions = [index for index, row in enumerate(rows) if status(row) == shown_status]
        if not positions:
            continue
        trace_rows = [rows[index] for index in positions]
        trace_names = [names[index] for index in positions]
        trace = intervals(trace_rows, quantity, positions, trace_names, STATUS_COLORS[shown_status], along="x")
        traces.append(trace | {"name": shown_status})

    vertical = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": INK, "width": 1}}
    undefined = {"text": "undefined", "xref": "paper", "x": 0.5, "showarrow": False, "bgcolor": "white"}
    return named_rows(
        traces,
        axis(title, zeroline=False, nticks=7, **ticks_for(quantity)),
        names,
        shapes=[] if reference is None else [vertical | {"x0": reference, "x1": reference}],
        annotations=[undefined | {"y": index} for index, row in enumerate(rows) if row[quantity] is None],
    )


def named_rows(traces: list[Spec], x_axis: Spec, names: Sequence[str], **settings: Any) -> Spec:
    """A figure in which y = i is the row of `names[i]`."""
    y_axis = axis(
        "",
        tickvals=list(range(len(names))),
        ticktext=[label(name) for name in names],
        range=[len(names) - 0.4, -0.6],  # reversed, so that the first row is on top
        ticklabelstandoff=6,
        zeroline=False,
        showgrid=False,
        fixedrange=True,
    )
    return figure(traces, x_axis, y_axis, height=_FOREST_FRAME_HEIGHT + _FOREST_ROW_HEIGHT * len(names), **settings)
