"""The counts that a tabular model is fitted on.

A *node* is a state, or under a horizon a step and a state. A *pair* is a node and an action.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from ope_beam.arrays import Floats, Ints
from ope_beam.errors import InputError
from ope_beam.models.counts import COUNT, Coded, Counts
from ope_beam.models.inputs import Inputs
from ope_beam.models.settings import FitSettings
from ope_beam.policies.distributions import Matrix, sparse

MAX_PAIRS = 4_000_000


@dataclass
class TabularSums:
    """A key's number is its place in (folds, levels, actions + 1), and its first label is the state."""

    visits: Counts  # with the sums "ratio", and "reward0", "reward1" ... for the metrics; see also `_by_sequel`
    moves: Counts  # the second label is the next state
    starts: Counts  # with the sums "start", and "return0", "return1" ...
    choices: Counts  # the target's "mass" on each pair. All is in fold 0, and the second labels are its actions

    @classmethod
    def of(cls, inputs: Inputs, policy: str) -> Self:
        layout, settings, states = inputs.layout, inputs.settings, inputs.states
        choices = inputs.choices(policy)
        actions = choices.distribution.actions
        _check_size(settings, len(states.labels), len(actions))
        number = (inputs.fold * settings.levels + inputs.level) * choices.width + choices.taken

        first, later, before_later = slice(layout.episodes), slice(layout.episodes, None), layout.continuing_rows
        discounts = layout.by_step(settings.discount ** np.arange(layout.longest))
        rewards = {f"reward{metric}": reward for metric, reward in enumerate(inputs.rewards)}
        returns = {f"return{metric}": layout.total(reward * discounts) for metric, reward in enumerate(inputs.rewards)}
        returns["start"] = inputs.batch.is_start.astype(float)
        if inputs.is_cut is not None:
            rewards = _by_sequel(inputs, rewards)
        entries = choices.distribution.within(inputs.level * len(states.labels) + states.codes)
        entry_level, entry_state = np.divmod(entries.cells, len(states.labels))

        def weights(rows: Ints | slice) -> Floats | None:
            return None if inputs.sample_weight is None else inputs.sample_weight[rows]

        return cls(
            visits=Counts.of(number, states, None, rewards | {"ratio": inputs.ratios(policy)}, inputs.sample_weight),
            moves=Counts.of(number[before_later], states.at(before_later), states.at(later), None, weights(later)),
            starts=Counts.of(number[first], states.at(first), None, returns, weights(first)),
            choices=Counts.of(
                entry_level * choices.width + entries.actions,
                Coded(entry_state, states.labels),
                Coded(np.zeros_like(entry_level), actions.sort()),
                {"mass": entries.masses(inputs.sample_weight)},
            ),
        )

    @classmethod
    def merged(cls, items: Sequence[Self]) -> Self:
        return cls(*(Counts.merged([getattr(item, field.name) for item in items]) for field in fields(cls)))

    @property
    def size(self) -> int:
        return sum(getattr(self, field.name).size for field in fields(self))


def _by_sequel(inputs: Inputs, rewards: dict[str, Floats]) -> dict[str, Floats]:
    """For a log with cuts: the steps that have a next one and their rewards, and apart from them those that end."""
    assert inputs.is_cut is not None
    moves = inputs.layout.following(np.ones(inputs.layout.rows))
    ends = 1 - moves - inputs.is_cut
    of_moves = {name: reward * moves for name, reward in rewards.items()}
    of_ends = {f"end_{name}": reward * ends for name, reward in rewards.items()}
    return {"moves": moves, "ends": ends, **of_moves, **of_ends}


def _check_size(settings: FitSettings, states: int, actions: int) -> None:
    if settings.levels * states * actions <= MAX_PAIRS:
        return
    sizes = f"{states:,} states times {actions:,} actions"
    if settings.has_horizon:
        sizes += f" times {settings.levels:,} steps"
    raise InputError(
        f"A tabular fit of {sizes} is past the limit of {MAX_PAIRS:,} cells. "
        "Use a coarser state, or fit on numeric columns with --feature."
    )


class _FoldCounts(NamedTuple):
    pairs: Ints
    next_nodes: Ints  # for moves
    sums: dict[str, Floats]


class PairTables:
    """The merged counts, unpacked into tables of shape (nodes, actions + 1). A visit of the mean sample weight is 1."""

    def __init__(self, sums: TabularSums, settings: FitSettings) -> None:
        self.sums = sums
        self.settings = settings
        self.states = sums.choices.first_labels
        action_count = len(sums.choices.second_labels)
        _check_size(settings, len(self.states), action_count)
        self.unit = sums.visits.mean_weight
        self.has_cuts = "ends" in sums.visits.sums
        self.width = action_count + 1
        self.nodes = settings.levels * len(self.states)

        mass = self.total(sums.choices, "mass", folds=[0])
        self.target = mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-300)  # its mean probabilities at a node
        self._moves = [self._moves_of(fold) for fold in range(settings.folds)]
        self._all_moves = sum(self._moves[1:], self._moves[0])

    def total(self, counts: Counts, name: str, folds: Iterable[int]) -> Floats:
        totals = np.zeros(self.nodes * self.width)
        for fold in folds:
            of_fold = self._of_fold(counts, fold)
            totals[of_fold.pairs] += of_fold.sums[name]
        return totals.reshape(self.nodes, self.width) / self.unit

    def moves_without(self, fold: int | None) -> Matrix:
        """Sparse, of shape (pairs, nodes): how often each pair led to each node."""
        return self._all_moves if fold is None else self._all_moves - self._moves[fold]

    def _moves_of(self, fold: int) -> Matrix:
        moves = self._of_fold(self.sums.moves, fold)
        places = moves.pairs.astype(np.int32), moves.next_nodes.astype(np.int32)
        return sparse((moves.sums[COUNT] / self.unit, places), shape=(self.nodes * self.width, self.nodes))

    def _of_fold(self, counts: Counts, fold: int) -> _FoldCounts:
        numbers_per_fold = self.settings.levels * self.width
        counts = counts.between(fold * numbers_per_fold, (fold + 1) * numbers_per_fold)
        number, state, next_state = counts.key_parts()
        level, action = np.divmod(number - fold * numbers_per_fold, self.width)
        next_level = level + 1 if self.settings.has_horizon else level
        node = level * len(self.states) + state
        return _FoldCounts(node * self.width + action, next_level * len(self.states) + next_state, counts.sums)
