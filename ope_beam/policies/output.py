"""What a policy's code returns, as checked probabilities.

The result has a row for each row of the batch, and a column for each action. Columns that have names are matched to
the actions by name. Those of a plain array, or with the names that pandas or Polars gives to such, go by position.
Or the result is a list for each row, which goes with the row's candidates.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Floats
from ope_beam.errors import InputError, listing
from ope_beam.io.python_values import UNCONVERTIBLE
from ope_beam.policies.listed import SUM_TOLERANCE, Listed
from ope_beam.policies.policy import numbered
from ope_beam.values import columns, nesting
from ope_beam.values.lists import numbers_of


def action_labels(names: Any, owner: str) -> pa.Array:
    """A user's list of actions, as text. `owner` starts the message if it will not do."""
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise InputError(f"{owner} must be a list, in the order of the probabilities, not {names!r}.")
    values = [name.as_py() if isinstance(name, pa.Scalar) else name for name in names]
    labels = columns.labels(pa.array([name if isinstance(name, bytes) else str(name) for name in values]))
    if not values or len(labels.dictionary) < len(labels):
        raise InputError(f"{owner} must name each action once, not {listing(values, 10) or 'none'}.")
    return columns.text(labels)


class PolicyOutput:
    """One call's result: an array, or a data frame, Arrow table, dict or record array with a column per action."""

    def __init__(self, returned: Any, rows: int, lead_in: str) -> None:
        self.lead_in = lead_in  # starts each message: "On a.csv, the policy 'new' returned"
        try:
            self.matrix, names = _matrix_and_names(returned, rows)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{lead_in} a {type(returned).__name__} that is no table of numbers: {error!r}. Return an array, a "
                "data frame or a dict of arrays, with a row per row of the batch and a column per action."
            ) from None
        if self.matrix.ndim != 2 or len(self.matrix) != rows or not self.matrix.size:
            raise self._wrong_shape(rows, "actions")
        is_mapping = isinstance(returned, Mapping)
        parts = returned.values() if is_mapping else [returned]
        if any(map(_is_reordered, parts)):
            raise _out_of_order(lead_in)
        self.has_default_names = not is_mapping and _are_default(names)
        self.names = None if names is None else action_labels(names, f"{lead_in} columns that")

    def implied_actions(self) -> pa.Array:
        """For a policy that does not list its actions."""
        counted = numbered(self.matrix.shape[1])
        if self.names is None or self.has_default_names:
            return counted
        names = self.names.sort()
        return counted if names.equals(counted.sort()) else names  # as text, 10 would sort before 2

    def probabilities(self, actions: pa.Array) -> Floats:
        """With a column for each of these actions, and rows that sum to exactly 1."""
        probs = self._in_order_of(actions)
        totals = np.einsum("ij->i", probs)  # faster than `sum` along short rows
        sums_to_one = np.abs(totals - 1) <= SUM_TOLERANCE
        if not (probs.min() >= 0 and sums_to_one.all()):
            is_valid = (probs >= 0).all(axis=1) & sums_to_one
            row = is_valid.argmin()
            raise InputError(
                f"{self.lead_in} {probs[row, :10].tolist()}, with sum {totals[row]:.6g}. "
                "Probabilities must be at least 0 and sum to 1; apply a softmax to scores."
            )
        return probs / totals[:, None]

    def _in_order_of(self, actions: pa.Array) -> Floats:
        rows, width = self.matrix.shape
        if self.names is None or self.has_default_names:
            if width != len(actions):
                raise self._wrong_shape(rows, len(actions))
            if self.names is not None:
                self._require_one_reading(self.names, actions)
            return self.matrix
        places = columns.look_up(self.names.dictionary_encode(), actions)
        if places.min() < 0:
            raise InputError(
                f"{self.lead_in} the column {listing(self.names.filter(places < 0).to_pylist(), 10)}, but its actions "
                f"are {listing(actions.to_pylist(), 10)}. Name each column after its action, and list all actions in "
                "the attribute `actions`. Only a plain array is taken by position."
            )
        probs = np.zeros((rows, len(actions)))  # an action without a column is never taken
        probs[:, places] = self.matrix
        return probs

    def _require_one_reading(self, names: pa.Array, actions: pa.Array) -> None:
        """The default names 0, 1, 2 are ambiguous for a policy whose actions are, say, 2, 0, 1."""
        if not names.equals(actions) and names.sort().equals(actions.sort()):
            raise InputError(
                f"{self.lead_in} the columns {listing(names.to_pylist(), 10)}, which may be actions or positions in "
                f"{listing(actions.to_pylist(), 10)}. Return a dict to give them by name, or an array by position."
            )

    def _wrong_shape(self, rows: int, width: int | str) -> InputError:
        return InputError(
            f"{self.lead_in} shape {self.matrix.shape}. It must return the probabilities of all actions, with shape "
            f"({rows}, {width})."
        )


def holds_lists(returned: Any, has_candidates: bool) -> bool:
    """Whether a call's result is a column of lists. Python's own lists of one length are an array, if they can be."""
    if isinstance(returned, pa.Array | pa.ChunkedArray):
        return nesting.is_list(returned.type)
    if isinstance(returned, list | tuple):
        if not all(isinstance(row, list | tuple | np.ndarray) for row in returned):
            return False
        return has_candidates or len(set(map(len, returned))) > 1
    if hasattr(returned, "to_arrow"):  # Polars
        return holds_lists(returned.to_arrow(), has_candidates)
    is_column = len(getattr(returned, "shape", ())) == 1
    return is_column and any(isinstance(row, list | np.ndarray) for row in returned)


def listed_output(returned: Any, rows: int, lead_in: str) -> Listed:
    """From lists, or from a plain array with a column for each place in the rows' lists."""
    if _is_reordered(returned):
        raise _out_of_order(lead_in)
    try:
        lists, probs = numbers_of(_as_arrow_lists(returned))
    except UNCONVERTIBLE as error:
        raise InputError(f"{lead_in} a {type(returned).__name__} that holds no lists of numbers: {error}.") from None
    if len(lists.lengths) != rows:
        raise InputError(f"{lead_in} {len(lists.lengths):,} lists for {rows:,} rows. Return one for each row.")
    return Listed.as_given(lists, probs)


def _as_arrow_lists(returned: Any) -> columns.Column:
    if isinstance(returned, pa.Array | pa.ChunkedArray):
        return returned
    if hasattr(returned, "to_arrow"):
        return returned.to_arrow()
    if len(getattr(returned, "shape", ())) == 2:
        return pa.FixedSizeListArray.from_arrays(np.asarray(returned, float).ravel(), returned.shape[1])
    return pa.array(returned)


def _out_of_order(lead_in: str) -> InputError:
    return InputError(
        f"{lead_in} rows whose index is in another order than the batch's. To put them back in order, end with "
        ".sort_index(). If they are in order already, end with .reset_index(drop=True)."
    )


def _matrix_and_names(returned: Any, rows: int) -> tuple[Floats, list[Any] | None]:
    if isinstance(returned, np.ndarray) and returned.dtype.names:
        returned = {name: returned[name] for name in returned.dtype.names}
    if isinstance(returned, Mapping):
        by_action = [np.broadcast_to(np.asarray(column, float), rows) for column in returned.values()]
        return np.stack(by_action, axis=1), list(returned)
    if isinstance(returned, pa.Table | pa.RecordBatch):
        return np.asarray(returned, float), returned.column_names
    names = getattr(returned, "columns", None)
    return np.asarray(returned, float), None if names is None else list(names)


def _are_default(names: list[Any] | None) -> bool:
    """Whether they are what pandas or Polars calls the columns of a plain array."""
    if names is None:
        return False
    return all(name in (index, f"column_{index}") for index, name in enumerate(names))


def _is_reordered(returned: Any) -> bool:
    """Whether it is a pandas object whose index holds the batch's row numbers in another order."""
    if not hasattr(returned, "sort_index") or returned.index.is_monotonic_increasing:
        return False
    return bool(np.array_equal(returned.sort_index().index, np.arange(len(returned))))
