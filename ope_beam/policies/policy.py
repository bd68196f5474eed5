"""What a policy is, when it is more than a column of the log: probabilities over all actions, row by row.

A *context* is one distinct input of a policy, such as one key of its table. Rows in the same context have the same
probabilities.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ope_beam.policies.candidates import Candidates
from ope_beam.policies.distributions import Computed, Distribution, Matrix
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.listed import Listed
from ope_beam.values.columns import Column, Kind, flat

if TYPE_CHECKING:
    from ope_beam.policies.categories import Categories


class Policy(ABC):
    """Its methods are called from several threads at once."""

    columns: list[str] | None  # the log's columns that it reads; None for all
    input_kind: Kind = "label"  # how they are read
    fingerprint: Fingerprint
    actions: pa.Array | None = None  # as text; None where only its output shows them
    probs: Matrix | Computed = None  # contexts by actions, if all contexts are known beforehand
    categories: Categories  # only the logging policy has them, and only with --action-categories
    needs_candidates = False  # it always gives lists
    may_use_candidates = False  # only its output shows whether it does

    def listed(self, batch: pa.Table, source: str, candidates: Candidates | None) -> Listed | None:
        """Its probabilities as a list for each row. None if it has its own list of actions: then call `choose`."""
        return None

    @abstractmethod
    def choose(self, batch: pa.Table, source: str) -> Distribution:
        """`batch` has the policy's `columns`. `source` names the batch's file, for messages."""

    def packed(self, distribution: Distribution, batch: pa.Table) -> pa.Array:
        """The distribution as a column, which travels with the rows when they are grouped into episodes."""
        return pa.array(distribution.contexts.astype(np.int32, copy=False))

    def unpacked(self, column: Column) -> Distribution:
        """The reverse of `packed`, for rows from any batches and in any order."""
        return Distribution(self.actions, self.probs, flat(column).to_numpy())

    def describe(self, context: int) -> str:
        """The inputs behind a row of `probs`, for the user."""
        return "every row"


def numbered(count: int, first: int = 0) -> pa.Array:
    """The actions "0", "1", "2" and so on."""
    return pa.array(np.arange(first, first + count)).cast(pa.string())


def from_fixed_lists(array: pa.FixedSizeListArray, actions: pa.Array | None = None) -> Distribution:
    """Each row holds the probabilities of `actions`, which are numbered by default."""
    width = array.type.list_size
    probs = array.flatten().to_numpy().reshape(len(array), width)
    return Distribution(numbered(width) if actions is None else actions, probs, np.arange(len(array)))
