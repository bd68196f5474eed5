"""Solves a smooth model's sums for the coefficients of q and u. `smooth_sums` has the notation.

With C = sum phi phi^T, B = g sum phi (E_target phi')^T and b = sum phi r, LSTD-Q solves (C - B) w = b. Off the logger's
policy that is unstable, and the more so the longer the horizon. With the row sums D of C in its place, the equations
are those of a Markov chain among the centres (Gordon 1995). That is always stable, but it blurs the state at each step.

So w starts as that chain's values, and then takes steps of expected TD learning, which undo the blur:

    w <- w + (b + B w) / D - C w / D

(b + B w) / D is the mean of r + g v' around each centre. It is kept within the values that the rewards allow, and w
nearly so. However long the horizon, q therefore cannot run away.

u does the same with the flow equation (C - B)^T w = sum E_target phi_0. It is kept at or above 0, and to its total.
"""

from functools import cached_property

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.models.mixing import require_a_limit, require_mixing
from ope_beam.models.settings import FitSettings
from ope_beam.models.smooth_sums import Sequel, SmoothSums, entries_of

# Imagined steps per centre. They settle the coefficients that have next to no data.
_AS_ANY_ACTION = 0.1  # these go as the centre's steps do, whatever their action
_AS_THE_CHAIN = 1.0  # a coefficient with so many steps keeps half of the blur
_OWN_VISIT = 1.0  # a scored step counts itself, or else u would be far too large where there are few visits
_LEAK = 1e-9  # keeps equations without data, or without an end, solvable
_ROUNDS_PER_STEP = 6  # of the horizon, since a round carries a change one step
_FEWEST_ROUNDS, _MOST_ROUNDS = 300, 6000
_LONG_RUN_ROUNDS = 1000
_FEWEST_ROUNDS_PER_LEVEL = 10
_LONGER_THAN_THE_CHAIN = 3.0  # where no discount bounds the values, the chain does, by this factor
_OVERSHOOT = 0.2  # of the range of values. Bumps overlap, so coefficients must go further than q does
_RARE_MOVE = 1e-4


class SmoothEquations:
    """From the sums of all folds but one, or with None from all. Sample weights are scaled to a mean of 1."""

    def __init__(self, sums: SmoothSums, fold: int | None, settings: FitSettings) -> None:
        self.settings = settings
        self.centres = len(sums.basis)
        others = [other for other in range(settings.folds) if other != fold]
        self.steps = max(sums.steps[others].sum(), 1)
        unit = sums.squares[others].sum() / self.steps or 1.0

        def total(by_fold: Floats) -> Floats:
            return by_fold[others].sum(axis=0) / unit

        self.lowest = sums.lowest[others].min(axis=0)
        self.highest = sums.highest[others].max(axis=0)
        self.by_level = total(sums.by_level)
        self.start = total(sums.start)
        if settings.continuing:  # one long trajectory has one start, which every fold needs
            self.start = sums.start.sum(axis=0) / unit * len(others) / settings.folds
        size = len(self.start)
        squares = np.array([self._whole(by_group, size) for by_group in total(sums.squares)])
        rewards = total(sums.reward)
        onward = np.zeros((size, size)) if settings.bandit else total(sums.onward)

        # A step that ends its episode is always seen whole, but one that goes on may be cut. So ends count only at the
        # rate at which the other steps do.
        self.moves = onward.sum(axis=1)
        self.ends = squares[Sequel.END].sum(axis=1)
        self.end_weights = (self.moves + _LEAK) / (self.moves + total(sums.cuts) + _LEAK)
        squares[Sequel.END] *= self.end_weights[:, None]
        rewards[Sequel.END] *= self.end_weights[:, None]

        but_last = slice(Sequel.HORIZON)
        self.squares, self.reward = self._settled(squares[but_last].sum(axis=0), rewards[but_last].sum(axis=0))
        self.visits = self.squares.sum(axis=1)
        self.onward = settings.discount * (1 - _LEAK) * (onward + self._of_any_action(onward))
        if settings.has_horizon:  # the last step's rewards may be of another kind, if it has the data to show that
            share = _AS_ANY_ACTION * self.centres / self.steps
            last_squares = squares[Sequel.HORIZON] + share * self.squares
            self.last = self._settled(last_squares, rewards[Sequel.HORIZON] + share * self.reward)

    def _whole(self, by_group: Floats, size: int) -> Floats:
        squares = np.zeros((size, size))
        for group, block in enumerate(by_group):
            entries = entries_of(group, len(block) // self.centres, self.centres)
            squares[entries, entries] += block
        return squares

    def _of_any_action(self, sums: Floats) -> Floats:
        """The sums of the imagined steps, given those of the real ones, which have a row per entry of phi."""
        by_slot = sums.reshape(-1, self.centres, sums.shape[1])
        return np.tile(by_slot.sum(axis=0) * _AS_ANY_ACTION * self.centres / self.steps, (len(by_slot), 1))

    def _settled(self, squares: Floats, reward: Floats) -> tuple[Floats, Floats]:
        """C and b with the imagined steps."""
        imagined_visits = self._of_any_action(squares.sum(axis=1, keepdims=True)).ravel()
        squares = squares + np.diag(imagined_visits + _LEAK**2)
        visits = squares.sum(axis=1)
        blur = _AS_THE_CHAIN / (_AS_THE_CHAIN + visits)
        return (1 - blur)[:, None] * squares + np.diag(blur * visits), reward + self._of_any_action(reward)

    def check_extends(self) -> None:
        """Refuses a log from which the value past the cuts cannot follow."""
        has_ends = bool(self.ends.any())
        require_a_limit(self.settings, has_whole_steps=has_ends or bool(self.moves.any()), has_ends=has_ends)
        if self.settings.is_long_run:
            chain = self.onward / self.visits[:, None]
            arrivals = np.linalg.solve(np.eye(len(chain)) - chain.T, self.start)
            require_mixing(chain > _RARE_MOVE, arrivals)

    def q(self) -> Floats:
        """Shape (levels, entries of phi, metrics)."""
        if self.settings.has_horizon:
            return self._q_by_level()
        chain = np.diag(self.visits) - self.onward
        solved = np.linalg.solve(chain, np.column_stack([self.visits, self.reward]))
        longest, values = solved[:, 0].max(), solved[:, 1:]
        if self.settings.is_long_run:
            return self._relative_values(values)[None]
        steps = _LONGER_THAN_THE_CHAIN * longest
        if self.settings.discount < 1:
            steps = min(steps, 1 / (1 - self.settings.discount))
        for _ in range(_rounds(longest)):
            means = (self.reward + self.onward @ values) / self.visits[:, None]
            values = self._toward(means, values, self.local_means, steps)
        return values[None]

    @cached_property
    def local_means(self) -> Floats:
        """C / D, which turns coefficients into the function's mean around each centre."""
        return self.squares / self.visits[:, None]

    def _toward(self, means: Floats, values: Floats, local_means: Floats, steps: float) -> Floats:
        """One round, within what so many `steps` can earn."""
        low, high = steps * self.lowest, steps * self.highest
        overshoot = _OVERSHOOT * (high - low)
        values = values + np.clip(means, low, high) - local_means @ values
        return np.clip(values, low - overshoot, high + overshoot)

    def _relative_values(self, values: Floats) -> Floats:
        """In the long run only differences matter, so their mean is kept at 0."""
        system, shares = self.squares - self.onward, self.visits / self.visits.sum()
        values = values - shares @ values
        limit = _LONGER_THAN_THE_CHAIN * np.abs(values).max(axis=0)
        for _ in range(_LONG_RUN_ROUNDS):
            values = values + (self.reward - system @ values) / self.visits[:, None]
            values = np.clip(values - shares @ values, -limit, limit)
        return values

    def _q_by_level(self) -> Floats:
        squares, reward = self.last
        visits = squares.sum(axis=1, keepdims=True)
        local_means, means = squares / visits, reward / visits
        values, steps, rounds = means, 1.0, _FEWEST_ROUNDS
        by_level = []
        for _ in range(self.settings.levels):
            for _ in range(rounds):
                values = self._toward(means, values, local_means, steps)
            by_level.append(values)
            local_means, means = self.local_means, (self.reward + self.onward @ values) / self.visits[:, None]
            steps, rounds = 1 + self.settings.discount * steps, self._level_rounds
        return np.array(by_level[::-1])

    @property
    def _level_rounds(self) -> int:
        return max(_FEWEST_ROUNDS_PER_LEVEL, _FEWEST_ROUNDS // self.settings.levels)

    def u(self) -> Floats:
        """Shape (levels, entries of phi)."""
        if self.settings.has_horizon:
            return self._u_by_level()
        ratios = np.linalg.solve(np.diag(self.visits) - self.onward.T, self.start)
        rounds = _rounds(ratios @ self.visits / max(self.start.sum(), _LEAK))
        if self.settings.is_long_run:
            rounds = _LONG_RUN_ROUNDS
        system = self.squares - self.onward
        ratios = self._flowing(ratios, system, self.start, rounds)
        ratios *= self.visits / (self.visits + _OWN_VISIT)
        return _scaled(ratios, system.sum(axis=1), self.start.sum())[None]

    def _flowing(self, ratios: Floats, system: Floats, arriving: Floats, rounds: int) -> Floats:
        """Toward `ratios @ system = arriving`. The sum of these equations is made to hold in every round."""
        leaving, total = system.sum(axis=1), arriving.sum()
        for _ in range(rounds):
            ratios = np.maximum(ratios + (arriving - ratios @ system) / self.visits, 0)
            ratios = _scaled(ratios, leaving, total)
        return ratios

    def _u_by_level(self) -> Floats:
        """The target's visits at each level, over the logger's."""
        arriving, by_level = self.start, []
        for logged in self.by_level:
            by_level.append(_scaled(arriving / (logged + _OWN_VISIT), logged, arriving.sum()))
            arriving = self._flowing(arriving / self.visits, self.squares, arriving, self._level_rounds) @ self.onward
        return np.array(by_level)


def _scaled(ratios: Floats, weights: Floats, total: float) -> Floats:
    return ratios * total / (ratios @ weights or 1.0)


def _rounds(steps: float) -> int:
    return int(np.clip(_ROUNDS_PER_STEP * steps, _FEWEST_ROUNDS, _MOST_ROUNDS))
