"""The sums of the audit: how often each class of actions was logged, and how often the logger should have taken it.

`policies/classes.py` defines the classes. In a step with the sample weight s, y is 1 if the logged action is in the
class, and p is the class's probability. Fields' names are stored, so they never change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ope_beam.arrays import Floats, Ints, max_by, sum_by
from ope_beam.estimation.sums.leaders import Leaders

MAX_AUDITED_VALUES = 200  # of a segment column; one with more is audited only as a part of the whole log
CLUSTER_GROUPS = 32
# A class's name is one of these, and then the action, the group's number or the band's.
ACTION, GROUP, BAND = "action:", "group:", "band:"


@dataclass
class ClassCounts:
    """Each has the shape (cells, classes)."""

    logged: Floats  # sum s y
    expected: Floats  # sum s p
    squares: Floats  # sum s^2 (y - p)^2
    variance: Floats  # sum s^2 p (1 - p)
    by_cluster: Floats  # sum s (y - p), with a third axis for the hash group; of length 0 if steps are independent


@dataclass
class MostLogged(Leaders):
    """The actions that were logged most in each hashed group of each cell. A slot is cell * STRIDE + group."""

    MOST: ClassVar[int] = 4
    STRIDE: ClassVar[int] = 64


@dataclass
class AuditSums:
    """With a cell per segment. Past `MAX_AUDITED_VALUES`, it has no classes."""

    classes: list[str]
    counts: ClassCounts
    heaviest: Floats  # (cells,) the largest sample weight
    most_logged: MostLogged

    @classmethod
    def zeros(cls, classes: list[str], cells: int, cluster_groups: int) -> Self:
        shape = cells, len(classes)
        counts = ClassCounts(
            logged=np.zeros(shape),
            expected=np.zeros(shape),
            squares=np.zeros(shape),
            variance=np.zeros(shape),
            by_cluster=np.zeros((*shape, cluster_groups)),
        )
        return cls(classes, counts, np.zeros(cells), MostLogged(np.zeros(0, np.int64), [], np.zeros(0)))

    @classmethod
    def merged(cls, parts: Sequence[Self], cells: Ints, size: int) -> Self:
        """Runs that are merged may have had different loggers, and so different classes."""
        if size > MAX_AUDITED_VALUES or not all(part.classes for part in parts):
            return cls.zeros([], size, 0)
        classes = sorted({name for part in parts for name in part.classes})
        total = cls.zeros(classes, size, min(part.counts.by_cluster.shape[2] for part in parts))
        cells_by_part = np.split(cells, np.cumsum([len(part.heaviest) for part in parts])[:-1])
        slots = []
        for part, own_cells in zip(parts, cells_by_part):
            places = [classes.index(name) for name in part.classes]
            for name, values in vars(total.counts).items():
                if values.size:
                    values[:, places] += sum_by(own_cells, getattr(part.counts, name), size)
            cell, group = np.divmod(part.most_logged.slots, MostLogged.STRIDE)
            slots.append(own_cells[cell] * MostLogged.STRIDE + group)
        total.heaviest = max_by(cells, np.concatenate([part.heaviest for part in parts]), size, 0.0)
        total.most_logged = MostLogged.joined([part.most_logged for part in parts], np.concatenate(slots))
        return total
