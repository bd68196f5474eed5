"""Solves a tabular model's counts for q and the flow. `tabular_sums` has the terms.

The counts give a Markov chain under the target policy. q is that chain's value, and its *flow* is the target's
discounted visits to each pair. For a log with cuts, see `ends.py`.
"""

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.errors import InputError
from ope_beam.models.counts import COUNT
from ope_beam.models.ends import PairEnds
from ope_beam.models.mixing import require_a_limit, require_mixing
from ope_beam.models.settings import FitSettings
from ope_beam.models.tabular_sums import PairTables
from ope_beam.policies.distributions import Matrix, sparse

_DIRECT_NODES = 3000
_LEAK = 1e-12  # keeps a chain that never ends solvable, so that its flow shows it
_ENDLESS = 1e4  # times the logged steps


class Chain:
    """The counts of all folds but one.

    A pair with few visits says little. So it may get one *imagined visit*, which earns and moves as the visits to its
    node do on average.
    """

    def __init__(self, tables: PairTables, fold: int | None) -> None:
        self.settings = tables.settings
        self.target = tables.target
        sums = tables.sums
        every_fold = range(self.settings.folds)
        others = [other for other in every_fold if other != fold]
        self.visits = tables.total(sums.visits, COUNT, others)
        metrics = range(len(self.settings.metrics))
        self.rewards = [tables.total(sums.visits, f"reward{metric}", others) for metric in metrics]
        self.moves = tables.moves_without(fold)
        self.starts = tables.total(sums.starts, COUNT, others).sum(axis=1)
        returns = [tables.total(sums.starts, f"return{metric}", others).sum() for metric in metrics]
        self.mean_returns = np.array(returns) / as_divisor(self.starts.sum())
        if self.settings.continuing:  # one long trajectory has one start, which every fold needs
            share = self.starts.sum() / tables.total(sums.starts, COUNT, every_fold).sum()
            self.starts = share * tables.total(sums.starts, "start", every_fold).sum(axis=1)
        self.ends = PairEnds(tables, others) if tables.has_cuts else None
        if self.ends:
            self._allow_for_cuts(self.ends)
        self.node_visits = as_divisor(self.visits.sum(axis=1, keepdims=True))

    def _allow_for_cuts(self, ends: PairEnds) -> None:
        self.visits = ends.moves + ends.seen_share * ends.counts
        self.rewards = [of_moves + ends.seen_share * of_ends for of_moves, of_ends in zip(self.rewards, ends.rewards)]
        if ends.has_cuts:  # the logged returns lack what came after them
            self.mean_returns = np.array([rewards.sum() for rewards in self.rewards]) * self._steps_per_visit(ends)

    def _steps_per_visit(self, ends: PairEnds) -> float:
        """An episode's discounted length, if every step were as likely to end it, over the number of visits."""
        visits = as_divisor(self.visits.sum())
        kept = self.settings.discount * (1 - _LEAK) * ends.moves.sum() / visits
        beyond = kept**self.settings.levels if self.settings.has_horizon else 0
        return float((1 - beyond) / (1 - kept) / visits)

    def check_extends(self) -> None:
        """Refuses a log from which the value past the cuts cannot follow."""
        has_ends = not self.ends or bool(self.ends.counts.any())
        require_a_limit(self.settings, has_whole_steps=bool(self.visits.any()), has_ends=has_ends)
        if self.settings.is_long_run:
            transitions = self._transitions(imagined=self.visits == 0)
            require_mixing(transitions, self.flow().sum(axis=1))

    def unseen_visits(self, flow: Floats) -> float:
        """Per episode; in the long run, per step."""
        unit = flow.sum() if self.settings.is_long_run else self.starts.sum()
        return float(flow[self.visits == 0].sum() / as_divisor(unit))

    def mean_rewards(self, metric: int) -> Floats:
        """Of each pair; for one that was never seen, of its node."""
        rewards = self.rewards[metric]
        return np.where(self.visits > 0, rewards / as_divisor(self.visits), self._per_visit(rewards))

    def q(self, metric: int) -> Floats:
        """Every pair gets the imagined visit."""

        def mean_of(totals: Floats) -> Floats:
            return (totals + self._per_visit(totals)) / (self.visits + 1)

        g = self.settings.discount
        transitions = self._transitions(imagined=np.ones(self.visits.shape))
        rewards = mean_of(self.rewards[metric])
        if self.settings.is_long_run:  # less the reward per step, so that a node that was never seen is an average one
            visits = self.target * _solve(g * transitions.T, self.starts, self.settings)[:, None]
            visits[~self.visits.any(axis=1)] = 0
            rewards -= (visits * rewards).sum() / as_divisor(visits.sum())
        else:
            rewards += self._worth_of_unseen(metric)[:, None]
        if self.ends:  # with cuts, it need not end from every node
            g *= 1 - _LEAK
        v = _solve(g * transitions, (self.target * rewards).sum(axis=1), self.settings)
        return rewards + g * mean_of((self.moves @ v).reshape(self.visits.shape))

    def flow(self) -> Floats:
        """Only pairs that were never seen get the imagined visit, unless the target is then caught in a loop."""
        for imagined in (self.visits == 0, np.ones(self.visits.shape)):
            transitions = self.settings.discount * (1 - _LEAK) * self._transitions(imagined)
            arrivals = _solve(transitions.T, self.starts, self.settings)
            if self.settings.continuing or arrivals.sum() < _ENDLESS * self.visits.sum():
                break
        return self.target * np.maximum(arrivals, 0)[:, None]

    def residual(self, flow: Floats) -> float:
        """By how much the flow equations fail on the fitting data, as a share of all flow."""
        u = flow / as_divisor(self.visits)
        arrivals = self.starts + self.settings.discount * (u.ravel() @ self.moves)
        gaps = u * self.visits - self.target * arrivals[:, None]
        return float(np.abs(gaps).sum() / max(flow.sum(), 1e-300))

    def _per_visit(self, totals: Floats) -> Floats:
        """Shape (nodes, 1): the mean over a node's visits."""
        return totals.sum(axis=1, keepdims=True) / self.node_visits

    def _worth_of_unseen(self, metric: int) -> Floats:
        """Per node. One that was never seen is worth the logged mean return, less the steps that have passed."""
        steps_left = np.cumsum(self.settings.discount ** np.arange(self.settings.levels))[::-1]
        by_level = self.mean_returns[metric] * steps_left / steps_left[0]
        return np.where(self.visits.any(axis=1), 0, np.repeat(by_level, len(self.visits) // len(by_level)))

    def _transitions(self, imagined: Floats) -> Matrix:
        """Sparse, of shape (nodes, nodes): the target's chance of each move, with so many imagined visits to each pair.

        It is the sum over a node's pairs of target / visits times their moves. An imagined visit's moves are those of
        all the node's pairs over the node's visits, so it adds the same factor to each of them.
        """
        per_visit = self.target / (self.visits + imagined)
        factors = per_visit + self._per_visit(per_visit * imagined)
        nodes, width = factors.shape
        row_starts = np.arange(nodes + 1) * width
        return sparse((factors.ravel(), np.arange(factors.size), row_starts), shape=(nodes, factors.size)) @ self.moves


def _solve(moves: Matrix, right: Floats, settings: FitSettings) -> Floats:
    """x = right + moves x."""
    from scipy.sparse import eye_array, linalg

    system = (eye_array(len(right)) - moves).tocsc()
    if settings.has_horizon:  # nodes are in time order, so the system is triangular
        return linalg.splu(system, permc_spec="NATURAL", diag_pivot_thresh=0).solve(right)
    if len(right) <= _DIRECT_NODES:
        return np.linalg.solve(system.toarray(), right)
    solution, failed = linalg.lgmres(system, right, rtol=1e-11, maxiter=300)
    if failed:
        raise InputError(
            "The fitted model barely ever ends, so it cannot be solved. Set --discount below 1, or --horizon."
        )
    return solution


def as_divisor(counts: Floats | float) -> Floats:
    """For sums that are 0 where the count is."""
    return np.where(counts > 0, counts, 1)
