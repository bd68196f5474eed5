"""A run's tables and record as plain text, a leaderboard or the decisions first."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import printable
from ope_beam.report.excerpt import Excerpt, segment_headlines, where
from ope_beam.report.leaderboard import Standing, leaderboard
from ope_beam.report.wording import (
    COUNT_LABELS,
    Row,
    baseline_name,
    confidence_level,
    explanation,
    interval,
    number,
    percent,
    segment_name,
)

_MAX_SEGMENT_ROWS = 10
# Beside a leaderboard, all must fit on a screen.
_MAX_DETAILED_DECISIONS = 2
_MAX_BOARD_ROWS = 12
_MAX_BOARD_METRICS = 4
_MAX_SENTENCES = 4
_MAX_DOUBTS = 2
_MAX_LEADERS_SEGMENTS = 4
_FIGURE_TITLES = ("value", "interval", "lift", "lift interval", "percent", "verdict", "decision")


def aligned(*rows: Sequence[str]) -> list[str]:
    """An indented line per row, with the cells padded into columns."""
    escaped = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped)]
    lines = []
    for row in escaped:
        padded = [cell.ljust(width) for cell, width in zip(row, widths)]
        lines.append("  " + "  ".join(padded).rstrip())
    return lines


def summary(tables: Mapping[str, pa.Table], run: Mapping[str, Any]) -> str:
    """What `ope-beam evaluate` prints."""
    excerpt = Excerpt(tables, run)
    board = leaderboard(excerpt)
    sections = [_leaderboard(board, excerpt)] if board else []
    if board and len(excerpt.decisions) > _MAX_DETAILED_DECISIONS:
        leaders = where(tables["estimates"], policy=excerpt.policies[0])
        sections += [_leading_decisions(excerpt), _segments(leaders, _MAX_LEADERS_SEGMENTS)]
    else:
        sections += [
            [_sentence(row, excerpt.config) for row in excerpt.decisions],
            _estimates(excerpt.estimates, excerpt.config),
            _overlap(excerpt),
            _segments(tables["estimates"], _MAX_SEGMENT_ROWS),
        ]
    sections += [_balance(excerpt), _counts_and_assumptions(run)]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def _leaderboard(board: dict[str, list[Standing]], excerpt: Excerpt) -> list[str]:
    config, metrics = excerpt.config, excerpt.metrics[:_MAX_BOARD_METRICS]
    first_title, *titles = (f"{metric} (min)" if excerpt.is_cost(metric) else metric for metric in metrics)
    table = [["", "policy", first_title, f"{confidence_level(config)} interval", *titles]]
    for policy, (first, *others) in list(board.items())[:_MAX_BOARD_ROWS]:
        ends = first.interval if first.row["verdict"] == "reliable" else ""
        table.append(["*" if first.is_tied else "", policy, _cell(first), ends, *map(_cell, others[: len(titles)])])

    baseline = baseline_name(config["baseline"] or BEHAVIOR)
    lines = [f"Lift against {baseline}, with the best estimate of {metrics[0]} first", *aligned(*table)]
    if len(board) > _MAX_BOARD_ROWS or len(excerpt.metrics) > len(metrics):
        shown = f"{len(table) - 1} of {len(board):,} policies and {len(metrics)} of {len(excerpt.metrics)} metrics"
        lines.append(f"  Showing {shown}. All are in the report.")
    tied = sum(first.is_tied for first, *_ in board.values())
    if tied:
        lines.append(f"  * could be the best ({tied:,} in all). Luck favours the top row; `choose` allows for that.")
    return lines


def _cell(standing: Standing) -> str:
    if standing.row["verdict"] != "reliable":
        return standing.status
    return standing.lift if standing.status == "inconclusive" else f"{standing.lift} {standing.status}"


def _leading_decisions(excerpt: Excerpt) -> list[str]:
    """The first decisions in words, and why some other policies are not reliable."""
    rows = excerpt.decisions[:_MAX_SENTENCES]
    if len(rows) % len(excerpt.metrics):  # no second policy is cut short
        rows = rows[: len(excerpt.metrics)]
    doubted: dict[str, Row] = {}  # each policy's first such row
    for row in excerpt.decisions[len(rows) :]:
        if row["verdict"] != "reliable":
            doubted.setdefault(row["policy"], row)
    rows += list(doubted.values())[:_MAX_DOUBTS]
    lines = [_sentence(row, excerpt.config) for row in rows]
    if len(doubted) > _MAX_DOUBTS:
        lines.append(f"Policies with other estimates that are not reliable: {len(doubted) - _MAX_DOUBTS:,} more.")
    shown = {(row["policy"], row["metric"]) for row in rows}
    return lines + _bounds([row for row in excerpt.estimates if (row["policy"], row["metric"]) in shown])


def _sentence(row: Row, config: Mapping[str, Any]) -> str:
    return f"{row['policy']} on {row['metric']}: {row['decision']}: {explanation(row, config)}"


def _estimates(overall: list[Row], config: Mapping[str, Any]) -> list[str]:
    cells = []
    for row in overall:
        star = "*" if row["headline"] else ""
        cells.append([row["policy"], row["metric"], row["estimator"] + star, *_figures(row)])
    lines = [f"Estimates, with {confidence_level(config)} intervals"]
    lines += aligned(["policy", "metric", "estimator", *_FIGURE_TITLES], *cells)
    return [*lines, "  * the headline estimator", *_bounds(overall)]


def _bounds(overall: list[Row]) -> list[str]:
    lines = []
    for row in overall:
        if row["bound_low"] is not None:
            bounds = f"{number(row['bound_low'])} to {number(row['bound_high'])}"
            lines.append(f"  Even where support fails, {row['policy']} earns {bounds} on {row['metric']}.")
    return lines


def _figures(row: Row) -> list[str]:
    """The cells under `_FIGURE_TITLES`. The logger has no lift over itself."""
    value = [number(row["value"]), interval(row)]
    if row["estimator"] == "logged":
        return [*value, "", "", "", row["verdict"], ""]
    lift = [number(row["lift"], "+"), interval(row, "lift"), percent(row["relative_lift"])]
    return [*value, *lift, row["verdict"], row["decision"]]


def _overlap(excerpt: Excerpt) -> list[str]:
    titles = {"ess": "ESS", "mean_weight": "mean weight", "max_weight_share": "largest share"}
    if excerpt.is_by_position:
        titles = {"marginal_ess": "effective items", "unsupported_mass": "never logged"}
    cells = []
    for row in excerpt.overlap.values():
        figures = [number(row[name]) for name in ("episodes", *titles)]
        cells.append([row["policy"], *figures, row["verdict"]])
    return ["Overlap", *aligned(["policy", "episodes", *titles.values(), "verdict"], *cells)]


def _balance(excerpt: Excerpt) -> list[str]:
    if not excerpt.size("balance"):
        return []
    largest = {when: excerpt.largest_imbalance(when) for when in ("before", "after")}
    before, after = (f"{number(size)} ({feature})" for size, feature in largest.values())
    return [f"Balance, as the largest difference in standard deviations: {before} before weighting, {after} after."]


def _segments(estimates: pa.Table, most: int) -> list[str]:
    segments = segment_headlines(estimates)
    if not segments.num_rows:
        return []
    segments = segments.append_column("is_worse", pc.equal(segments["decision"], "worse"))
    segments = segments.append_column("is_better", pc.equal(segments["decision"], "better"))
    shown = segments.sort_by([(key, "descending") for key in ("is_worse", "is_better", "episodes")])[:most]
    title = "Segments"
    if shown.num_rows < segments.num_rows:
        title += f" ({shown.num_rows} of {segments.num_rows:,}: worse first, then better, then largest)"
    cells = [[row["policy"], row["metric"], segment_name(row), *_figures(row)] for row in shown.to_pylist()]
    return [title, *aligned(["policy", "metric", "segment", *_FIGURE_TITLES], *cells)]


def _counts_and_assumptions(run: Mapping[str, Any]) -> list[str]:
    counts = run["counts"]
    phrases = [f"{counts[key]:,} {label}" for key, label in COUNT_LABELS.items() if counts.get(key)]
    return ["; ".join(phrases) + ".", *(f"Note: {text}" for text in run["assumptions"])]
