"""The target's probability on actions that the logger cannot take."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ope_beam.arrays import Floats, Ints
from ope_beam.checking.row_support import RARE_RATIO
from ope_beam.config.models import BEHAVIOR
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.estimation.sums.blocks import Block, Key, Topic
from ope_beam.estimation.sums.leaders import UnsupportedActions
from ope_beam.estimation.sums.segments import SupportSums
from ope_beam.policies.distributions import Distribution, Matrix, Pairs, as_dense, slices
from ope_beam.policies.policy import Policy
from ope_beam.values import columns
from ope_beam.values.lists import numbers_of

# Past this many (state, action) pairs, states are not told apart.
_MOST_NAMED = 200_000


class _Rare(NamedTuple):
    """Rare actions of the target, each for one pair of the logger's context and the target's."""

    pairs: Ints
    actions: Ints
    probs: Floats
    loggers_probs: Floats

    def never_taken(self) -> _Rare:
        return _Rare(*(values[self.loggers_probs == 0] for values in self))


def check_support(batch: EpisodeBatch, policies: Mapping[str, Policy]) -> dict[Key, Block[Any]]:
    """Gives each step its unsupported mass, unless the checks did, and returns that mass by the action."""
    assert batch.layout
    weights = batch.step_sample_weights
    targets = sorted(policies.keys() - {BEHAVIOR})
    by_row = [name for name in targets if f"unsupported_actions:{name}" in batch]
    blocks = {Key(Topic.ROW_SUPPORT, None, name): Block.whole(_named(batch, name, weights)) for name in by_row}
    return blocks | _by_context(batch, policies, [name for name in targets if name not in by_row], weights)


def _named(batch: EpisodeBatch, policy: str, weights: Floats | None) -> UnsupportedActions:
    """From the few actions that the checks noted in each row."""
    noted = batch.ordered(f"unsupported_actions:{policy}")
    lists, probs = numbers_of(noted.field("probs"))
    masses = probs if weights is None else probs * lists.spread(weights)
    names = columns.used_labels(noted.field("names").flatten().dictionary_encode())
    return UnsupportedActions.of(np.zeros(len(probs), np.intp), names, masses)


def _by_context(
    batch: EpisodeBatch, policies: Mapping[str, Policy], targets: list[str], weights: Floats | None
) -> dict[Key, Block[SupportSums]]:
    """Where the logger and these targets each have one list of actions."""
    if not targets:
        return {}
    logger = policies[BEHAVIOR]
    behavior = logger.unpacked(batch.ordered(f"choice:{BEHAVIOR}"))
    blocks = {}
    for name in targets:
        target = policies[name].unpacked(batch.ordered(f"choice:{name}"))
        actions = target.actions.to_pylist()
        pairs = target.pairs(behavior.contexts)  # so a pair's cell is the logger's context
        names_states = logger.probs is not None and logger.probs.shape[0] * len(actions) <= _MOST_NAMED
        state_of_pair = pairs.cells if names_states else np.zeros_like(pairs.cells)

        rows_of_pair = np.bincount(pairs.of_row, weights)
        by_pair = np.zeros(len(pairs.cells))
        by_state = np.zeros((state_of_pair.max() + 1, len(actions)))
        rare_by_pair = np.zeros(len(pairs.cells))
        for rare in _rare_actions(target, behavior, pairs):
            np.add.at(rare_by_pair, rare.pairs, rare.probs)
            entries = rare.never_taken()
            np.add.at(by_pair, entries.pairs, entries.probs)
            places = state_of_pair[entries.pairs] * len(actions) + entries.actions
            np.add.at(by_state.reshape(-1), places, entries.probs * rows_of_pair[entries.pairs])
        batch.derived[f"unsupported:{name}"] = by_pair[pairs.of_row]
        batch.derived[f"rare:{name}"] = rare_by_pair[pairs.of_row]

        values: list[str | None] = []
        for state, action in zip(*np.nonzero(by_state)):
            described = logger.describe(state) if names_states else "any state"
            values.append(f"{described}{SupportSums.SEPARATOR}{actions[action]}")
        blocks[Key(Topic.SUPPORT, None, name)] = Block("action", values, SupportSums(by_state[by_state != 0]))
    return blocks


def _rare_actions(target: Distribution, behavior: Distribution, pairs: Pairs) -> Iterator[_Rare]:
    loggers_action = columns.look_up(target.actions.dictionary_encode(), behavior.actions)
    is_known = loggers_action >= 0
    loggers_action = np.maximum(loggers_action, 0)
    order = np.argsort(pairs.cells)  # so that a slice needs few of the logger's contexts
    for part in slices(len(order), max(target.width, behavior.width)):
        some = order[part]
        contexts, context_of_pair = np.unique(pairs.cells[some], return_inverse=True)
        loggers_probs: Matrix = behavior.probs[contexts]
        probs: Matrix = target.probs[pairs.contexts[some]]
        if target.is_sparse:
            entries = probs.tocoo()
            rows, actions, targets = entries.row, entries.col, entries.data
            at_entries = loggers_probs[context_of_pair[rows], loggers_action[actions]]
            loggers = np.ravel(as_dense(at_entries)) * is_known[actions]
            kept = targets > RARE_RATIO * loggers
            yield _Rare(some[rows[kept]], actions[kept], targets[kept], loggers[kept])
        else:
            loggers = (as_dense(loggers_probs[:, loggers_action]) * is_known)[context_of_pair]
            rows, actions = np.nonzero(probs > RARE_RATIO * loggers)
            yield _Rare(some[rows], actions, probs[rows, actions], loggers[rows, actions])
