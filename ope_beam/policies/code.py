"""A policy given as code: a function of an Arrow table, or a scikit-learn classifier.

Given some of the log's rows, the code returns the probabilities of all actions for each. It is called on a bounded
number of rows at a time, and from several threads at once (see --threads).

With few actions, the probabilities are kept. With many, they would fill the memory, so the rows' inputs are kept, and
the code is called again when they are needed. A function may instead return a list for each row, beside its candidates.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Floats, Ints
from ope_beam.errors import InputError
from ope_beam.policies.calling import running_policy
from ope_beam.policies.candidates import Candidates
from ope_beam.policies.distributions import Computed, Distribution, slices
from ope_beam.policies.fingerprints import Fingerprint, fingerprint_of
from ope_beam.policies.listed import Listed
from ope_beam.policies.output import PolicyOutput, action_labels, holds_lists, listed_output
from ope_beam.policies.policy import Policy, from_fixed_lists, numbered
from ope_beam.values import columns
from ope_beam.values.features import feature, filled

_ROWS_IN_FIRST_CALL = 256  # it shows how many actions there are
_LEAST_WIDTH = 16  # the code needs memory of its own, so this keeps a call to 65,536 rows however few the actions
_MOST_ACTIONS_KEPT = 32


class _FirstOutput(NamedTuple):
    """What it shows of the code."""

    holds_lists: bool
    array_width: int | None = None  # of an array without names, which may go by action or by candidate


class CodePolicy(Policy):
    input_kind = "any"

    def __init__(self, model: Any, name: str, features: list[str], module_folder: str | None = None) -> None:
        """
        Args:
            model: The function or classifier.
            name: What messages call it.
            features: The inputs of a classifier that does not know their names.
            module_folder: Where its module was looked for, since the code may import its neighbours as it runs.
        """
        self.model = model
        self.name = name
        self.module_folder = module_folder
        self.is_classifier = hasattr(model, "predict_proba")
        self.columns = getattr(model, "columns", None)
        if self.is_classifier:
            self.columns = list(getattr(model, "feature_names_in_", features))
            if not self.columns:
                raise InputError(f"Name the columns that {name} was trained on, in order, with --feature COLUMN.")
        actions = getattr(model, "classes_" if self.is_classifier else "actions", None)
        if actions is not None:
            self.actions = action_labels(actions, f"The attribute `actions` of {name}")
        self._known_actions = self.actions  # or else those that its first output shows
        self.may_use_candidates = self.actions is None
        self._first_output: _FirstOutput | None = None
        self._gave_lists: bool | None = None  # for the last batch that had rows

    @cached_property
    def fingerprint(self) -> Fingerprint:  # type: ignore[override]
        return fingerprint_of(self.model)

    def listed(self, batch: pa.Table, source: str, candidates: Candidates | None) -> Listed | None:
        if not self.may_use_candidates:
            return None
        if not batch.num_rows:
            return self._listed_without_rows(has_candidates=candidates is not None)
        inputs = _as_struct(batch)
        gives_lists = self._gives_lists(inputs, source, candidates)
        self._gave_lists = gives_lists
        if not gives_lists:
            return None
        return listed_output(self._returned(inputs, source), len(inputs), self._lead_in(source))

    def _listed_without_rows(self, has_candidates: bool) -> Listed | None:
        """The code is not called. It is taken to answer as it last did, or else with lists if there are candidates."""
        gives_lists = has_candidates if self._gave_lists is None else self._gave_lists
        if not gives_lists:
            return None
        return listed_output(pa.nulls(0), rows=0, lead_in="")

    def _gives_lists(self, inputs: pa.StructArray, source: str, candidates: Candidates | None) -> bool:
        """Whether its output goes with each row's candidates, as a plain array may if it is as wide as they are."""
        if self._first_output is None:
            self._first_output = self._first_call(inputs[:_ROWS_IN_FIRST_CALL], source, candidates is not None)
        are_lists, width = self._first_output
        if are_lists or width is None or candidates is None:
            return are_lists
        lengths = candidates.lists.lengths
        if lengths.max() != width:
            return False
        if (candidates.fingerprints >= width).any():  # so the columns cannot be the actions 0 to width - 1
            return True
        is_in_order = np.array_equal(candidates.fingerprints, Candidates.numbered(candidates.lists).fingerprints)
        if (lengths == width).all() and not is_in_order:
            raise InputError(
                f"{self._lead_in(source)} an array whose columns may be the actions 0 to {width - 1}, or the places "
                "in each row's candidates. For places, return a list of rows, as list(array) makes. For actions, "
                "name them in the attribute `actions`."
            )
        return False

    def _first_call(self, inputs: pa.StructArray, source: str, has_candidates: bool) -> _FirstOutput:
        returned = self._returned(inputs, source)
        if holds_lists(returned, has_candidates):
            return _FirstOutput(holds_lists=True)
        output = PolicyOutput(returned, len(inputs), self._lead_in(source))
        self._known_actions = output.implied_actions()
        if output.names is not None:
            return _FirstOutput(holds_lists=False)
        return _FirstOutput(holds_lists=False, array_width=output.matrix.shape[1])

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        return self._distribution(_as_struct(batch), source)

    def packed(self, distribution: Distribution, batch: pa.Table) -> pa.Array:
        """The probabilities, if they were kept and any worker can tell their actions. Otherwise the inputs."""
        probs = distribution.probs
        width = len(distribution.actions)
        if isinstance(probs, np.ndarray) and distribution.actions.equals(self._actions_for(width)):
            return pa.FixedSizeListArray.from_arrays(probs.ravel(), width)
        return _as_struct(batch)

    def unpacked(self, column: columns.Column) -> Distribution:
        array = columns.flat(column)
        if pa.types.is_struct(array.type):
            return self._distribution(array, "the log")
        return from_fixed_lists(array, self.actions)

    def _actions_for(self, width: int) -> pa.Array:
        """Those that a worker can tell without calling the model."""
        return numbered(width) if self.actions is None else self.actions

    def _distribution(self, inputs: pa.StructArray, source: str) -> Distribution:
        contexts = np.arange(len(inputs))  # each row is its own
        if not len(inputs):
            actions = self._actions_for(1)
            return Distribution(actions, np.zeros((0, len(actions))), contexts)
        if self._known_actions is None:
            self._known_actions = self._output(inputs[:_ROWS_IN_FIRST_CALL], source).implied_actions()
        width = len(self._known_actions)
        if width > _MOST_ACTIONS_KEPT:
            return Distribution(self._known_actions, _Predictions(self, inputs, source, width), contexts)
        parts = [self.predict(inputs[part], source) for part in slices(len(inputs), max(width, _LEAST_WIDTH))]
        return Distribution(self._known_actions, np.concatenate(parts), contexts)

    def predict(self, inputs: pa.StructArray, source: str) -> Floats:
        return self._output(inputs, source).probabilities(self._known_actions)

    def _output(self, inputs: pa.StructArray, source: str) -> PolicyOutput:
        return PolicyOutput(self._returned(inputs, source), len(inputs), self._lead_in(source))

    def _lead_in(self, source: str) -> str:
        return f"On {source}, {self.name} returned"

    def _returned(self, inputs: pa.StructArray, source: str) -> Any:
        batch = pa.Table.from_batches([pa.RecordBatch.from_struct_array(inputs)])
        with running_policy(self.name, self.module_folder, batch, source):
            returned = self._call(batch)
        if hasattr(returned, "logpdf"):
            raise InputError(
                f"{self._lead_in(source)} a continuous distribution. For continuous actions, give --densities. "
                "Otherwise return the probabilities of all actions."
            )
        return returned

    def _call(self, batch: pa.Table) -> Any:
        if not self.is_classifier:
            return self.model(batch)
        if hasattr(self.model, "feature_names_in_"):
            return self.model.predict_proba(batch.to_pandas())
        return self.model.predict_proba(np.column_stack([_for_classifier(column) for column in batch.columns]))


class _Predictions(Computed):
    """Calls the code again for the rows that are asked for."""

    def __init__(self, policy: CodePolicy, inputs: pa.StructArray, source: str, width: int) -> None:
        self.policy = policy
        self.inputs = inputs
        self.source = source
        self.shape = len(inputs), width

    def __getitem__(self, contexts: Ints) -> Floats:
        return self.policy.predict(self.inputs.take(contexts), self.source)


def _for_classifier(column: columns.Column) -> Array:
    """Numbers with NaN for a missing one, a column for each element of a vector, or text as Python's objects."""
    array = filled(feature(column))
    if pa.types.is_fixed_size_list(array.type):
        return columns.numbers(array.values).reshape(len(array), -1)
    return columns.decoded(array).to_numpy(zero_copy_only=False)


def _as_struct(batch: pa.Table) -> pa.StructArray:
    """The whole batch as one column."""
    if not batch.num_columns:
        return pa.repeat(pa.scalar({}, pa.struct([])), batch.num_rows)
    return pa.StructArray.from_arrays([columns.flat(column) for column in batch.columns], batch.column_names)
