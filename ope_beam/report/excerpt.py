"""Which rows of a run's tables the page and the charts show.

A table may have millions of rows. Arrow selects from it, so only the shown rows become Python dicts.
An *overall* row is one for the whole log: its `segment` is null. A *headline* row is the one row of `estimates`
that gives the decision for its policy, metric and segment.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.config.log import LogOptions
from ope_beam.config.models import BEHAVIOR
from ope_beam.report.wording import Row

MAX_POLICIES = 6  # drawn in detail; more colors cannot be told apart
MAX_PAIRS = 24  # of policy and metric, drawn in detail
MAX_SEGMENTS = 10  # of the largest, and as many again of the worst
MAX_ROWS = 20  # of a list that has no natural end
MAX_RUNS = 60  # in the trend

STATUSES = ("better", "worse", "inconclusive", "reliable", "unreliable", "unidentified")  # in the order shown
SegmentKey = tuple[str, str]  # a segment column, and one of its values


def status(row: Row) -> str:
    """One of `STATUSES`: the decision, if the row has one and is reliable, or else the verdict."""
    if row["verdict"] == "reliable":
        return row.get("decision", "reliable")
    return row["verdict"] or "unreliable"


def where(table: pa.Table, **values: Any) -> pa.Table:
    """The rows that have these values; None stands for null."""
    for column, value in values.items():
        matches = table[column].is_null() if value is None else pc.equal(table[column], value)
        table = table.filter(matches)
    return table


def segment_headlines(estimates: pa.Table) -> pa.Table:
    return estimates.filter(pc.and_(estimates["segment"].is_valid(), estimates["headline"]))


class Excerpt:
    """Selects rows from a run's tables, which are given by name. `run` is its record, as in `run.json`."""

    def __init__(self, tables: Mapping[str, pa.Table], run: Mapping[str, Any]) -> None:
        self.tables = tables
        self.run = run
        self.config = run["config"]

    def is_cost(self, metric: str) -> bool:
        return LogOptions(rewards=self.config["rewards"], ratios=self.config.get("ratios", {})).is_cost(metric)

    @property
    def is_by_position(self) -> bool:
        """Then each item has a ratio of its own, and an episode has no weight."""
        return bool(self.config.get("position_bias"))

    def size(self, name: str) -> int:
        """A table's number of rows; 0 if the run lacks it."""
        return len(self.tables.get(name, ()))

    def rows(self, name: str, limit: int | None = None, largest: str | None = None, **values: Any) -> list[Row]:
        """Up to `limit` rows with these values: the first ones, or those with the most in the column `largest`."""
        if not self.size(name):
            return []
        table = where(self.tables[name], **values)
        if largest:
            table = table.sort_by([(largest, "descending")])
        return table[:limit].to_pylist()

    @cached_property
    def estimates(self) -> list[Row]:
        """The overall rows."""
        return self.rows("estimates", segment=None)

    @cached_property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(row["metric"] for row in self.estimates))

    @cached_property
    def _headlines(self) -> dict[tuple[str, str], Row]:
        return {(row["policy"], row["metric"]): row for row in self.estimates if row["headline"]}

    def decision(self, policy: str, metric: str) -> Row:
        return self._headlines[policy, metric]

    @cached_property
    def decisions(self) -> list[Row]:
        """The overall headline rows, by policy and then by metric."""
        return [self.decision(policy, metric) for policy in self.policies for metric in self.metrics]

    def gain(self, row: Row, column: str = "lift") -> float:
        """A lift with the sign by which more is better. One that is not reliable counts as 0."""
        lift = (row[column] or 0) if row["verdict"] == "reliable" else 0
        return -lift if self.is_cost(row["metric"]) else lift

    @cached_property
    def policies(self) -> list[str]:
        """With the best estimate of the first metric first. Those that are not reliable follow, and then a baseline."""

        def order(row: Row) -> tuple[bool, bool, float]:
            return row["policy"] == self.config["baseline"], row["verdict"] != "reliable", -self.gain(row)

        rows = [row for row in self._headlines.values() if row["metric"] == self.metrics[0]]
        return [row["policy"] for row in sorted(rows, key=order)]

    @cached_property
    def candidates(self) -> list[str]:
        """The policies but a baseline, whose own lift is against the logger and cannot stand among theirs."""
        return [policy for policy in self.policies if policy != self.config["baseline"]]

    @cached_property
    def featured_policies(self) -> list[str]:
        return self.policies[:MAX_POLICIES]

    @cached_property
    def featured(self) -> list[Row]:
        """The decisions that get charts of their own."""
        return [row for row in self.decisions if row["policy"] in self.featured_policies][:MAX_PAIRS]

    @cached_property
    def overlap(self) -> dict[str, Row]:
        """Each policy's overall row."""
        return {row["policy"]: row for row in self.rows("overlap", segment=None)}

    def overlap_verdict(self, policy: str) -> str:
        """The verdict on a policy's weights, for figures that have none of their own."""
        return "reliable" if policy == BEHAVIOR else status(self.overlap[policy])

    def estimators(self, policy: str, metric: str) -> list[Row]:
        """The logger's overall row, and the policy's by each estimator."""
        return [row for row in self.estimates if row["metric"] == metric and row["policy"] in (BEHAVIOR, policy)]

    def largest_imbalance(self, when: str) -> tuple[float | None, str]:
        """The size of the largest difference "before" or "after" weighting, and its feature."""
        table = self.tables["balance"]
        sizes = pc.abs(table[f"difference_{when}"])
        row = pc.sort_indices(sizes, [("", "descending")])[0].as_py()
        return sizes[row].as_py(), table["feature"][row].as_py()

    def worst_balance(self) -> list[Row]:
        """The least balanced features, each with its largest difference over the actions, before and after."""
        table = self.tables["balance"]
        sizes = {when: pc.abs(table[f"difference_{when}"]) for when in ("before", "after")}
        by_feature = pa.table(sizes | {"feature": table["feature"]}).group_by("feature", use_threads=False)
        largest = by_feature.aggregate([(when, "max") for when in sizes])
        largest = largest.rename_columns({f"{when}_max": when for when in sizes})
        worst = largest.append_column("worst", pc.max_element_wise(largest["before"], largest["after"]))
        return worst.sort_by([("worst", "descending")])[:MAX_ROWS].to_pylist()

    def trend(self, policies: Sequence[str], metric: str) -> list[Row]:
        """The rows of the latest runs, oldest first."""
        if not self.size("trend"):
            return []
        table = where(self.tables["trend"], metric=metric)
        table = table.filter(pc.is_in(table["policy"], pa.array(policies, pa.string())))
        latest_runs = pc.unique(table["run"])[-MAX_RUNS:]
        return table.filter(pc.is_in(table["run"], latest_runs)).to_pylist()

    @cached_property
    def _segment_headlines(self) -> pa.Table:
        return segment_headlines(self.tables["estimates"])

    @cached_property
    def _decided_segments(self) -> pa.Table:
        table = self._segment_headlines.select(["policy", "metric", "decision"])
        return table.filter(pc.not_equal(table["decision"], "inconclusive"))

    @cached_property
    def segment_count(self) -> int:
        """For each policy, `overlap` has an overall row and a row per segment."""
        rows_per_policy = self.size("overlap") // len(self.overlap)
        return rows_per_policy - 1

    def segment_decisions(self, policy: str, metric: str) -> dict[str, int]:
        """How many segments are better and how many worse, shown or not."""
        counts = where(self._decided_segments, policy=policy, metric=metric)["decision"].value_counts()
        return dict(sorted((entry["values"], entry["counts"]) for entry in counts.to_pylist()))

    def segments(self, policy: str, metric: str) -> list[Row]:
        """The headline rows of the largest segments, and of those with the worst lift."""
        table = where(self._segment_headlines, policy=policy, metric=metric)
        badness = {
            "is_worse": pc.equal(table["decision"], "worse"),
            "is_reliable": pc.equal(table["verdict"], "reliable"),  # the other lifts are noise
            "harm": table["lift"] if self.is_cost(metric) else pc.negate(table["lift"]),
        }
        return _largest_and_worst(table, badness, rows_per_segment=1)

    def overlap_map(self) -> list[dict[str, Row]]:
        """For the largest segments, and those with the worst overlap under any policy: each policy's row."""
        table = self.tables["overlap"]
        table = table.filter(table["segment"].is_valid())
        badness = {
            "is_unidentified": pc.equal(table["verdict"], "unidentified"),
            "is_unreliable": pc.equal(table["verdict"], "unreliable"),
            "minus_ess_share": pc.negate(pc.divide(table["ess"], table["episodes"])),
        }
        shown = _largest_and_worst(table, badness, rows_per_segment=len(self.overlap))

        by_segment: dict[SegmentKey, dict[str, Row]] = {_segment_key(row): {} for row in shown}
        shown_values = pa.array([row["segment_value"] for row in shown], pa.string())
        for row in table.filter(pc.is_in(table["segment_value"], shown_values)).to_pylist():
            if _segment_key(row) in by_segment:  # another segment column may have the same value
                by_segment[_segment_key(row)][row["policy"]] = row
        return list(by_segment.values())


def _segment_key(row: Row) -> SegmentKey:
    return row["segment"], row["segment_value"]


def _largest_and_worst(table: pa.Table, badness: dict[str, pa.ChunkedArray], rows_per_segment: int) -> list[Row]:
    """One row for each of the largest segments, and for as many of the worst among the others.

    `badness` holds sort keys for the table's rows. Higher is worse, and an earlier key goes before a later one.
    """
    sort_keys = pa.table(badness | {"episodes": table["episodes"]})
    chosen: dict[SegmentKey, Row] = {}

    def fill_up(total: int, by: list[str]) -> None:
        order = pc.sort_indices(sort_keys, [(key, "descending") for key in by])
        for row in table.take(order[: total * rows_per_segment]).to_pylist():
            if len(chosen) < total:
                chosen.setdefault(_segment_key(row), row)

    fill_up(MAX_SEGMENTS, by=["episodes"])
    fill_up(2 * MAX_SEGMENTS, by=[*badness, "episodes"])
    return sorted(chosen.values(), key=lambda row: (row["segment"], -row["episodes"]))
