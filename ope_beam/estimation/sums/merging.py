"""Merges sums that are held in dataclasses, field by field."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ope_beam.arrays import Ints, sum_by
from ope_beam.errors import InputError


def merged_parts[Part](parts: Sequence[Part], cells: Ints, size: int) -> Part:
    """Merges sums of one type into `size` cells. `cells` gives the new cell of each of the parts' cells, in order.

    A plain array holds totals, and is added up. A type that merges in another way has a class method `merged`.
    What one part lacks, as a run of an earlier format may, is dropped: a sum over some episodes would mislead.
    """
    first: Any = parts[0]
    others: Sequence[Any] = parts
    merged: Any
    if any(part is None for part in parts):
        merged = None
    elif isinstance(first, np.ndarray):
        merged = sum_by(cells, np.concatenate(others), size)
    elif isinstance(first, dict):
        shared = [name for name in first if all(name in part for part in others)]
        merged = {name: merged_parts([part[name] for part in others], cells, size) for name in shared}
    elif hasattr(first, "merged"):
        merged = first.merged(_with_shared_labels(others) if hasattr(first, "only") else parts, cells, size)
    else:
        names = [field.name for field in dataclasses.fields(first)]
        merged = type(first)(
            **merged_parts([{name: getattr(part, name) for name in names} for part in parts], cells, size)
        )
    return merged


def _with_shared_labels(parts: Sequence[Any]) -> Sequence[Any]:
    """For sums with a column per label, such as one per estimator."""
    shared = [label for label in parts[0].labels if all(label in part.labels for part in parts)]
    return [part if part.labels == shared else part.only(shared) for part in parts]


def byte_count(part: object) -> int:
    """Of all the arrays within."""
    if isinstance(part, np.ndarray):
        return part.nbytes
    if dataclasses.is_dataclass(part):
        part = vars(part)
    return sum(map(byte_count, part.values())) if isinstance(part, dict) else 0


def require_same_labels(labels: Sequence[list[str]]) -> None:
    if any(own != labels[0] for own in labels):
        raise InputError("These runs hold different estimators. Give each the same --estimator and --primary.")
