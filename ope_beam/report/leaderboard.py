"""The policies of a run side by side: a row for each, with the best estimate first, and a column for each metric."""

from dataclasses import dataclass

import numpy as np

from ope_beam.report.excerpt import Excerpt, status
from ope_beam.report.wording import Row, amount, interval_ends, lift_column

_MAX_DECIMALS = 4


@dataclass
class Standing:
    """One policy's lift on one metric."""

    row: Row
    lift: str
    interval: str
    gain: float  # from -1 to 1: its lift over the metric's largest, positive if good; 0 unless it is reliable

    @property
    def status(self) -> str:
        return status(self.row)

    @property
    def is_tied(self) -> bool:
        """One that is not reliable could be the best too, but its verdict says that."""
        return bool(self.row["tied"]) and self.row["verdict"] == "reliable"


def leaderboard(excerpt: Excerpt) -> dict[str, list[Standing]]:
    """By policy, each with its metrics in order. It is empty unless there are several policies to choose from."""
    if len(excerpt.candidates) < 2:
        return {}
    columns = [_column(excerpt, metric) for metric in excerpt.metrics]
    return {policy: list(standings) for policy, *standings in zip(excerpt.candidates, *columns)}


def _column(excerpt: Excerpt, metric: str) -> list[Standing]:
    rows = [excerpt.decision(policy, metric) for policy in excerpt.candidates]
    column = lift_column(rows)
    gains = [excerpt.gain(row, column) for row in rows]
    largest = max(map(abs, gains)) or 1
    decimals = int(np.clip(-np.floor(np.log10(largest)), 1, _MAX_DECIMALS))  # three digits of the largest percent

    def spelled(lift: float | None) -> str:
        """Percents share their decimals, so that they line up."""
        if lift is None or column == "lift":
            return amount(lift, column)
        return f"{lift:+.{decimals}%}"

    return [
        Standing(row, spelled(row[column]), " to ".join(map(spelled, interval_ends(row, column))), gain / largest)
        for row, gain in zip(rows, gains)
    ]
