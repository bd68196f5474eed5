"""A bounded sample of whole episodes, for models that have no mergeable statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ope_beam.arrays import Array, Bools, Floats, Ints, ranges, starts_of
from ope_beam.errors import InputError
from ope_beam.models.features import Indicator, union, widened
from ope_beam.models.inputs import Inputs
from ope_beam.values import hashing

SAMPLE_STEPS = 100_000


@dataclass
class Sample:
    """The episodes with the lowest hashes, up to `most_steps` steps. Each one's rows are together and in order."""

    hashes: Array  # per episode
    lengths: Ints
    features: Floats  # per step
    indicators: list[Indicator]  # the last columns of `features`
    columns: dict[str, Array]  # per step: "fold", "step", any sample "weight", and whatever the model asked for
    most_steps: int

    @classmethod
    def of(cls, inputs: Inputs, columns: dict[str, Array]) -> Self:
        layout, indicators = inputs.layout, inputs.features.indicators
        hashes = hashing.mixed(inputs.batch.identities(), hashing.SAMPLE)
        kept = _lowest(hashes, layout.lengths, SAMPLE_STEPS)
        lengths = layout.lengths[kept]
        steps = ranges(np.zeros_like(lengths), lengths)
        rows = layout.offsets[steps] + np.repeat(kept, lengths)
        sampled = {"fold": inputs.fold[rows], "step": steps} | {name: values[rows] for name, values in columns.items()}
        if inputs.sample_weight is not None:
            sampled["weight"] = inputs.sample_weight[rows]
        return cls(hashes[kept], lengths, inputs.features.at(rows, indicators), indicators, sampled, SAMPLE_STEPS)

    @classmethod
    def of_steps(cls, inputs: Inputs, columns: dict[str, Array], most_steps: int) -> Self:
        """Each step counts as an episode of its own, and has only these `columns`."""
        hashes, indicators = step_hashes(inputs), inputs.features.indicators
        rows = np.argpartition(hashes, min(most_steps, len(hashes)) - 1)[:most_steps]
        rows = rows[np.argsort(hashes[rows])]
        sampled = {name: values[rows] for name, values in columns.items()}
        features = inputs.features.at(rows, indicators)
        return cls(hashes[rows], np.ones(len(rows), np.intp), features, indicators, sampled, most_steps)

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        hashes = np.concatenate([item.hashes for item in items])
        lengths = np.concatenate([item.lengths for item in items])
        kept = _lowest(hashes, lengths, items[0].most_steps)
        rows = ranges(starts_of(lengths)[kept], lengths[kept])
        indicators = union(item.indicators for item in items)
        features = np.concatenate([widened(item.features, item.indicators, indicators, [1]) for item in items])
        columns = {name: np.concatenate([item.columns[name] for item in items])[rows] for name in items[0].columns}
        return cls(hashes[kept], lengths[kept], features[rows], indicators, columns, items[0].most_steps)

    @property
    def size(self) -> int:
        return sum(values.nbytes for values in (self.features, *self.columns.values()))

    def weights(self, rows: Bools | slice) -> Floats | None:
        """The sample weights of these rows, with a mean of 1; None if they are all the same."""
        if "weight" not in self.columns or np.ptp(self.columns["weight"]) == 0:
            return None
        weights = self.columns["weight"][rows]
        return weights / weights.mean()

    def training_rows(self, fold: int) -> Bools:
        training = self.columns["fold"] != fold
        if not training.any():
            raise InputError("The log has too few episodes or clusters to fit a model on some and score the others.")
        return training


def step_hashes(inputs: Inputs) -> Array:
    """One per step, which is the same in any partitioning."""
    of_episode = inputs.layout.by_episode(hashing.mixed(inputs.batch.identities()))
    return hashing.mixed(of_episode + inputs.step.astype(np.uint64))


def _lowest(hashes: Array, lengths: Ints, most_steps: int) -> Ints:
    """The episode that crosses the limit stays, so that no later one can take its place in another merge order."""
    order = np.argsort(hashes)
    return order[starts_of(lengths[order]) < most_steps]
