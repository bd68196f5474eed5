"""The inputs of a fitted model: numbers as they are, and an indicator for each value of a category.

A vector gives a number per element. A missing number is 0, with an indicator that says so.
A batch sees only some of a category's values, so every matrix and sum goes with the names of its columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats, Ints, Labels
from ope_beam.errors import InputError
from ope_beam.values import columns

MAX_INDICATORS = 500
_MISSING = "missing"
Indicator = tuple[str, str]  # a category's name, and one of its values


@dataclass
class Features:
    numbers: Floats  # (rows, numeric columns)
    categories: dict[str, Labels]

    @classmethod
    def of(cls, arrays: Mapping[str, pa.Array]) -> Self:
        """From columns of labels, numbers or vectors, by name."""
        numbers, categories = [], {}
        for name, array in arrays.items():
            if pa.types.is_dictionary(array.type):
                categories[name] = columns.used_labels(array)
                continue
            values = array.flatten() if pa.types.is_fixed_size_list(array.type) else array
            elements = values.to_numpy(zero_copy_only=False).reshape(len(array), -1)
            for index, element in enumerate(elements.T):
                is_missing = np.isnan(element)
                numbers.append(element)
                if is_missing.any():
                    numbers[-1] = np.where(is_missing, 0, element)
                    categories[f"{name}[{index}]"] = Labels(is_missing.astype(np.intp), [None, _MISSING])
        rows = len(next(iter(arrays.values())))
        return cls(np.stack(numbers, axis=1, dtype=float) if numbers else np.empty((rows, 0)), categories)

    @cached_property
    def indicators(self) -> list[Indicator]:
        """A null has none, so it is what is left when no other is set."""
        by_category = self.categories.items()
        return union([(name, value) for value in labels.values if value is not None] for name, labels in by_category)

    def width(self, indicators: Sequence[Indicator]) -> int:
        return self.numbers.shape[1] + len(indicators)

    def at(self, rows: Ints, indicators: Sequence[Indicator]) -> Floats:
        """Shape (rows, numbers + indicators). A value that is not among `indicators` sets none."""
        numbers = self.numbers.take(rows, axis=0)
        if not indicators:
            return numbers
        place_of: dict[tuple[str, str | None], int] = {each: place for place, each in enumerate(indicators)}
        marks = np.zeros((len(rows), len(indicators) + 1))
        for name, labels in self.categories.items():
            places = np.array([place_of.get((name, value), -1) for value in labels.values])
            marks[np.arange(len(rows)), places[labels.codes[rows]]] = 1
        return np.column_stack([numbers, marks[:, :-1]])


def union(lists: Iterable[Sequence[Indicator]]) -> list[Indicator]:
    indicators = sorted({indicator for own in lists for indicator in own})
    if len(indicators) > MAX_INDICATORS:
        names = [name for name, _ in indicators]
        largest = max(set(names), key=names.count)
        raise InputError(
            f"A fit on --feature columns takes at most {MAX_INDICATORS} values of categories, and {largest!r} has too "
            "many. Use a coarser column. If it is the state, and the features say enough, give --column state=."
        )
    return indicators


def widened(values: Floats, own: Sequence[Indicator], wanted: Sequence[Indicator], axes: Iterable[int]) -> Floats:
    """With zeros for the indicators that it lacks. Along each of `axes`, its `own` are the last entries."""
    if list(own) == list(wanted):
        return values
    place_of = {indicator: place for place, indicator in enumerate(own)}
    for axis in axes:
        others = values.shape[axis] - len(own)
        places = [*range(others), *(others + place_of.get(indicator, len(own)) for indicator in wanted)]
        padding = [(0, 0)] * values.ndim
        padding[axis] = (0, 1)
        values = np.pad(values, padding).take(places, axis=axis)
    return values
