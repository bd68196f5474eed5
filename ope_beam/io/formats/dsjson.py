"""The decision logs of Vowpal Wabbit and Azure Personalizer: JSON Lines, with a chosen action and its cost per line.

Each line is an *event*. Its *label* is the action taken, that action's probability, and the cost that followed.
The reader adds the columns of `_DERIVED`, so that the log looks like any other.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.arrays import Array, Floats, Ints
from ope_beam.errors import InputError
from ope_beam.io.formats.base import Piece, ReadSettings, Wanted
from ope_beam.io.formats.json_lines import JsonLines
from ope_beam.values import columns, nesting

_LABEL = {
    "_label_cost": pa.float64(),
    "_label_probability": pa.float64(),
    "_label_Action": pa.int64(),
    # In place of those three, for a continuous action.
    "_label_ca": pa.struct({"cost": pa.float64(), "pdf_value": pa.float64(), "action": pa.float64()}),
    "a": pa.list_(pa.int64()),  # all actions, ranked
    "p": pa.list_(pa.float64()),  # their probabilities
    "_skipLearn": pa.bool_(),  # the decision was never shown
    "pdrop": pa.float64(),  # the chance that an event like this one was dropped from the log
}
_LABEL_NAMES = nesting.names(pa.schema(_LABEL))
# A checkpoint is a list. One that holds a label is a file of events in one array, which must not be skipped.
_CHECKPOINT = re.compile(rb"^(?:\xef\xbb\xbf)?\[(?!.*\"_label).*\]\s*?$", re.MULTILINE)
_DERIVED = ("reward", "behavior_prob", "action", "uniform_prob", "first_action_prob", "sample_weight", "learnable")
_RELATIVE_TOLERANCE = 1e-3


class DecisionService(JsonLines):
    expected = _LABEL

    def data_lines(self, block: bytes) -> bytes:
        has_list = b"[" in block[:4] or b"\n[" in block  # the first line may begin with a byte-order mark
        return _CHECKPOINT.sub(b"", block) if has_list else block

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        kinds: dict[str, columns.Kind] = {}

        def wanted_of_file(names: Sequence[str]) -> Mapping[str, columns.Kind]:
            if any(name.startswith("_outcomes") for name in names):
                raise InputError(f"{piece.path} has several slots per event (CCB or slates). Export a row per slot.")
            chosen = wanted([*_DERIVED, *(name for name in names if name not in _DERIVED)])
            if not kinds:  # later calls only ask whether a late field matters
                kinds.update(chosen)
            stored = {name: kind for name, kind in chosen.items() if name not in _DERIVED}
            if "sample_weight" in chosen and "sample_weight" in names:
                stored["sample_weight"] = "number"
            return stored | dict.fromkeys(_LABEL_NAMES, "any")

        for table in super().read(piece, settings, wanted_of_file):
            derived = _derived(table, piece.path)
            if "learnable" not in kinds and not derived["learnable"].all():
                raise InputError(
                    f"{piece.path} has lines with _skipLearn (decisions that were never shown) or without a decision "
                    "(late rewards). Leave them out, counted, with --where learnable=true."
                )
            yield pa.table({name: derived[name] if name in derived else _feature(name, table) for name in kinds})


def _derived(table: pa.Table, path: str) -> dict[str, Array]:
    def numbers(name: str) -> Floats:
        return columns.numbers(table[name])

    cost = numbers("_label_cost")
    prob = numbers("_label_probability")
    action = numbers("_label_Action")
    action_counts = nesting.lengths(table["a"]) if nesting.is_list(table["a"].type) else np.zeros(len(table), int)
    if action_counts.any():
        _require_consistent(table, action_counts, action, prob, path)
    is_continuous = ~np.isnan(numbers("_label_ca.action"))
    if is_continuous.any():
        cost = np.where(is_continuous, numbers("_label_ca.cost"), cost)
        prob = np.where(is_continuous, numbers("_label_ca.pdf_value"), prob)
        action = np.where(is_continuous, numbers("_label_ca.action"), action)
    sample_weights = _sample_weights(numbers("pdrop"))
    if "sample_weight" in table.column_names:  # of a later downsampling
        sample_weights *= numbers("sample_weight")
    is_skipped = numbers("_skipLearn") == 1
    has_decision = (action_counts > 0) | ~np.isnan(action)
    return {
        "reward": 0 - cost,  # unlike -cost, this never gives -0.0
        "behavior_prob": prob,
        "action": action,
        "uniform_prob": 1 / np.where(action_counts > 0, action_counts, np.nan),
        "first_action_prob": np.where(is_continuous, np.nan, action == 1),
        "sample_weight": sample_weights,
        "learnable": has_decision & ~is_skipped,
    }


def _sample_weights(pdrop: Floats) -> Floats:
    """1 / (1 - pdrop), as Vowpal Wabbit weighs an event. A `pdrop` that is no chance gives an invalid weight."""
    chance_dropped = np.where(np.isnan(pdrop), 0, pdrop)
    is_chance = (chance_dropped >= 0) & (chance_dropped < 1)
    return 1 / np.where(is_chance, 1 - chance_dropped, np.nan)


def _require_consistent(table: pa.Table, action_counts: Ints, action: Floats, prob: Floats, path: str) -> None:
    """`a` ranks all actions and `p` gives their probabilities, so the label can be checked against them."""
    if not nesting.is_list(table["p"].type) or (nesting.lengths(table["p"]) != action_counts).any():
        raise InputError(f"{path} has an event whose lists 'a' and 'p' differ in length. Export it again.")
    event_of_entry = np.repeat(np.arange(len(table)), action_counts)
    is_taken = columns.numbers(pc.list_flatten(table["a"])) == action[event_of_entry]
    probs = columns.numbers(pc.list_flatten(table["p"]))
    listed_prob = np.bincount(event_of_entry, probs * is_taken, len(table))
    disagrees = (action_counts > 0) & (np.abs(listed_prob - prob) > _RELATIVE_TOLERANCE * prob)
    if disagrees.any():
        event = disagrees.argmax()
        raise InputError(
            f"{path} has an event with _label_Action {action[event]:g} and _label_probability {prob[event]:g}, but "
            f"its lists 'a' and 'p' give that action {listed_prob[event]:g}. Mend the export."
        )


def _feature(name: str, table: pa.Table) -> columns.Column:
    """A namespace of the context `c` is often a list of objects with one feature each: [{"age": 3}, {"tier": "a"}].

    The column c.User.age then holds [3, null]. Such a feature is read as a single value.
    """
    column = table[name]
    describes_actions = name.startswith("c._multi")
    if not name.startswith("c.") or describes_actions or not nesting.is_list(column.type):
        return column
    values = columns.flat(pc.list_flatten(column))
    present = pc.indices_nonzero(values.is_valid()).to_numpy().astype(np.int64)
    events = np.repeat(np.arange(len(table)), nesting.lengths(column))[present]
    if (np.diff(events) == 0).any():  # some event has two values, so it is a real list
        return column
    place_of_value = np.full(len(table), -1)
    place_of_value[events] = present
    return values.take(pa.array(place_of_value, mask=place_of_value < 0))
