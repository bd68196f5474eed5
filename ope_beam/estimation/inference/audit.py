"""The audit of the logger's probabilities: was each class of actions logged as often as they say?

`estimation/sums/audit.py` has the notation. If the probabilities are right, each step's s (y - p) has mean 0, whatever
came before. So by Bernstein's inequality for martingales (Freedman 1975), their sum exceeds x with a chance of at most

    exp(-x^2 / (2 (V + b x / 3)))

where V is its variance and b the most that one step adds. Unlike a normal test, this holds for rare actions too. The
level is divided among all classes and segments. Rewards play no part.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ope_beam.arrays import Array, Bools, Floats
from ope_beam.estimation.sums.audit import ACTION, BAND, GROUP, AuditSums, MostLogged
from ope_beam.estimation.sums.blocks import Block, Sums, Topic
from ope_beam.policies.classes import BANDS, HASHED_GROUPS

LEVEL = 0.005  # the most that a sound run's chance of failing may be
_ROUNDING = 2e-3  # of an expected count, since stored probabilities may be rounded
_ALL_OF_IT = 1 - 1e-9


class Failure(NamedTuple):
    """Failures compare field by field, so the greatest is the one that says most."""

    is_in_segment: bool  # and not in the rest of the log
    names_action: bool
    strength: float
    words: str


@dataclass
class ColumnAudit:
    """Of one segment column, or of the whole log."""

    block: Block[AuditSums]
    level: float

    @cached_property
    def strength(self) -> Floats:
        """(cells, classes): the exponent of the bound, over what the level allows. Above 1 is a failure."""
        return self._strength(self.block.sums, _surplus(self.block.sums))

    @cached_property
    def failed(self) -> Bools:
        """By cell."""
        return np.asarray((self.strength > 1).any(axis=1))

    @cached_property
    def is_confined(self) -> bool:
        """Whether some segments fail, while the others together pass and are clearly unlike them."""
        if not self.failed.any() or self.failed.all():
            return False
        passed, failed = 0, 1
        pooled = AuditSums.merged([self.block.sums], self.failed.astype(np.intp), 2)
        surplus = _surplus(pooled)
        sizes = pooled.counts.logged.sum(axis=1, keepdims=True)
        unlike_failed = surplus - sizes * surplus[failed] / sizes[failed]
        passes = (self._strength(pooled, surplus)[passed] <= 1).all()
        return bool(passes and (self._strength(pooled, unlike_failed)[passed] > 1).any())

    def failure(self, cell: int) -> Failure:
        """Of a cell that failed. A named action says more than a band, and a surplus more than the lack it causes."""
        counts = self.block.sums.counts
        failures = []
        for place in np.flatnonzero(self.strength[cell] > 1).tolist():
            logged, expected = counts.logged[cell, place], counts.expected[cell, place]
            subject, names_action = self.described(cell, place)
            words = f"{subject} was logged {logged:,.0f} times, where {expected:,.0f} are expected"
            if self.block.column is not None:
                words = f"in the segment {self.block.column}={self.block.values[cell]}, {words}"
            failures.append(
                Failure(
                    is_in_segment=self.is_confined,
                    names_action=names_action and bool(logged > expected),
                    strength=self.strength[cell, place],
                    words=words,
                )
            )
        return max(failures)

    def described(self, cell: int, place: int) -> tuple[str, bool]:
        """A class in words, and whether they name an action that can explain its count."""
        sums = self.block.sums
        name = sums.classes[place]
        if name.startswith(ACTION):
            return f"the action {name.removeprefix(ACTION)!r}", True
        if name.startswith(BAND):
            return BANDS[int(name.removeprefix(BAND))], False
        group = int(name.removeprefix(GROUP))
        leaders = sums.most_logged
        slot = cell * MostLogged.STRIDE + group
        first = int(np.searchsorted(leaders.slots, slot))
        if slot in leaders.slots[first : first + 1]:
            count = leaders.totals[first]
            is_alone = count >= _ALL_OF_IT * sums.counts.logged[cell, place]
            surplus = sums.counts.logged[cell, place] - sums.counts.expected[cell, place]
            if is_alone or (self.strength[cell, place] > 1 and count > surplus / 2 > 0):
                return f"the action {leaders.names[first]!r} (with any others of its group)", True
        return f"an action of group {group} of {HASHED_GROUPS}", False

    def _strength(self, sums: AuditSums, surplus: Floats) -> Floats:
        counts = sums.counts
        gap = np.maximum(np.abs(surplus) - _ROUNDING * counts.expected, 0)
        # Where rows were kept by their outcome, only the squares are right. Where a class was never logged, they are 0.
        variance = np.maximum(counts.squares, counts.variance)
        largest_step = sums.heaviest[:, None]
        cluster_groups = counts.by_cluster.shape[2]
        with np.errstate(all="ignore"):
            if cluster_groups:
                # A logger may draw once per user. All classes together show by how much that raises the variance.
                between = cluster_groups * counts.by_cluster.var(axis=2, ddof=1)
                design_effect = np.fmax(between.sum(axis=1) / variance.sum(axis=1), 1)[:, None]
                variance = np.fmax(variance * design_effect, between)
                largest_step = largest_step * design_effect
            exponent = np.nan_to_num(gap**2 / (2 * (variance + largest_step * gap / 3)))
        tests = 2 * max(1, self.block.sums.counts.logged.size)  # a count may be too high or too low
        return exponent / np.log(tests / self.level)


def _surplus(sums: AuditSums) -> Floats:
    return sums.counts.logged - sums.counts.expected


class Audit:
    """Of a whole run. It has no `columns` unless the logger's whole policy was given."""

    def __init__(self, sums: Sums) -> None:
        blocks = [block for key, block in sums.blocks.items() if key.topic is Topic.AUDIT]
        self.columns = {block.column: ColumnAudit(block, LEVEL / len(blocks)) for block in blocks}

    @cached_property
    def finding(self) -> str | None:
        """The most telling failure, in words; None if there is none."""
        failures = [
            audit.failure(cell) for audit in self.columns.values() for cell in np.flatnonzero(audit.failed).tolist()
        ]
        return max(failures).words if failures else None

    def findings(self, column: str | None, values: Array) -> Array:
        """For each of a column's `values`, the failure that touches its estimates, or None.

        Small segments may pass only for lack of data. So they are spared only if the failure is confined to others.
        """
        audit = self.columns.get(column)
        if not audit or not audit.is_confined:
            return np.full(len(values), self.finding, object)
        cells = np.flatnonzero(audit.failed).tolist()
        by_value = {audit.block.values[cell]: audit.failure(cell).words for cell in cells}
        return np.array([by_value.get(value) for value in values], object)
