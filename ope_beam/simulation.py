"""Small decision processes whose true values are known exactly, for trying estimators against the truth.

States and actions are numbered from 0. A policy is an array of shape (states, actions) whose rows sum to 1.

Example:
    >>> import numpy as np
    >>> import ope_beam
    >>> from ope_beam.simulation import Process, target_columns, toward
    >>> rng = np.random.default_rng(0)
    >>> process = Process.random(rng, states=4, actions=2, stop=0.3)
    >>> logger = np.full((4, 2), 0.5)
    >>> target = toward(logger, process.rewards, 0.2)
    >>> log = process.log(rng, logger, episodes=5000)
    >>> (row,) = ope_beam.evaluate(log | target_columns(log, target)).summary.to_pylist()
    >>> row["ci_low"] < process.value(target) < row["ci_high"]
    True
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ope_beam.arrays import Array, Floats, Ints

__all__ = ["Process", "policy_table", "target_columns", "toward"]


@dataclass
class Process:
    """A Markov decision process, given by tables.

    Attributes:
        start: Shape (states,): the chance that an episode starts in each state.
        moves: Shape (states, actions, states): the chance of each next state. What a row lacks of 1 is the chance
            that the episode ends.
        rewards: Shape (states, actions): the mean reward.
        noise: The rewards' standard deviation, or None for rewards of 0 or 1.
        at_end: Whether rewards are 0 or 1 and only an episode's last step can earn one.

    Example:
        One state, in which only action 1 pays, and half of the episodes end after each step:

        >>> import numpy as np
        >>> from ope_beam.simulation import Process
        >>> process = Process(start=np.ones(1), moves=np.full((1, 2, 1), 0.5), rewards=np.array([[0.0, 1.0]]))
        >>> process.value(np.array([[0.25, 0.75]]))
        1.5
    """

    start: Floats
    moves: Floats
    rewards: Floats
    noise: float | None = 1.0
    at_end: bool = False

    @classmethod
    def random(cls, rng: np.random.Generator, states: int, actions: int, stop: float = 0.0) -> Self:
        """Draws a process whose mean rewards are between 0 and 1.

        Args:
            rng: The source of randomness.
            states: How many states it has.
            actions: How many actions each state has.
            stop: The chance that an episode ends after each step. With 0, none ends, so give a horizon.

        Example:
            >>> import numpy as np
            >>> from ope_beam.simulation import Process
            >>> Process.random(np.random.default_rng(0), states=4, actions=2, stop=0.3).moves.shape
            (4, 2, 4)
        """
        moves = rng.dirichlet(np.full(states, 0.5), (states, actions)) * (1 - stop)
        start = rng.dirichlet(np.full(states, 5.0))
        rewards = rng.uniform(0, 1, (states, actions))
        return cls(start, moves, rewards)

    def q(self, policy: Floats, discount: float = 1.0, horizon: int | None = None) -> Floats:
        """The expected return after taking action a in state s at step t, and following the policy from there.

            q_t(s, a) = rewards(s, a) + discount * sum_s' moves(s, a, s') v_(t+1)(s')
            v_t(s)    = sum_a policy(s, a) q_t(s, a)

        Args:
            policy: Shape (states, actions).
            discount: Per step.
            horizon: How many steps count; None for all.

        Returns:
            Shape (horizon, states, actions). Without a horizon, t does not matter and the first axis has length 1.

        Example:
            >>> import numpy as np
            >>> from ope_beam.simulation import Process
            >>> process = Process(start=np.ones(1), moves=np.ones((1, 2, 1)), rewards=np.array([[0.0, 1.0]]))
            >>> process.q(np.array([[0.25, 0.75]]), horizon=2).tolist()
            [[[0.75, 1.75]], [[0.0, 1.0]]]
        """
        if horizon is None:
            # With v_t = v_(t+1), the two equations are one linear system: (I - discount * P) v = r.
            state_moves = np.einsum("sa,sat->st", policy, self.moves)
            state_rewards = (policy * self.rewards).sum(axis=1)
            v = np.linalg.solve(np.eye(len(self.start)) - discount * state_moves, state_rewards)
            return np.array([self.rewards + discount * self.moves @ v])
        backwards = [self.rewards]  # from the last step, after which v is 0
        for _ in range(horizon - 1):
            v = (policy * backwards[-1]).sum(axis=1)
            backwards.append(self.rewards + discount * self.moves @ v)
        return np.array(backwards[::-1])

    def state_values(self, policy: Floats, discount: float = 1.0, horizon: int | None = None) -> Floats:
        """v_0: the expected return of an episode that starts in each state. The arguments are those of `q`."""
        return (policy * self.q(policy, discount, horizon)[0]).sum(axis=1)

    def value(self, policy: Floats, discount: float = 1.0, horizon: int | None = None) -> float:
        """The expected return of an episode: what the estimators estimate. The arguments are those of `q`."""
        return float(self.start @ self.state_values(policy, discount, horizon))

    def log(
        self, rng: np.random.Generator, policy: Floats, episodes: int, horizon: int | None = None
    ) -> dict[str, Array]:
        """A log that `policy` wrote, with all first steps first, then all second steps, and so on.

        Args:
            rng: The source of randomness.
            policy: The logger, of shape (states, actions).
            episodes: How many to play.
            horizon: The most steps that are logged of each. A process that never ends needs one.

        Returns:
            The columns episode_id, step, state, action, done, reward and behavior_prob, as `evaluate` takes them.

        Example:
            >>> import numpy as np
            >>> from ope_beam.simulation import Process
            >>> rng = np.random.default_rng(0)
            >>> log = Process.random(rng, states=4, actions=2).log(rng, np.full((4, 2), 0.5), episodes=3, horizon=2)
            >>> log["episode_id"].tolist(), log["step"].tolist()
            ([0, 1, 2, 0, 1, 2], [0, 0, 0, 1, 1, 1])
        """
        state_count, action_count = policy.shape
        moves = self.moves.reshape(-1, state_count)  # a row per state and action
        ended = state_count  # one more next state, which stands for the episode's end
        draw_next_state = _Sampler(np.column_stack([moves, 1 - moves.sum(axis=1)]))
        draw_action = _Sampler(policy)

        ids = np.arange(episodes)  # of the episodes that still run
        states = rng.choice(state_count, episodes, p=self.start)
        steps: list[dict[str, Array]] = []
        while len(ids) and len(steps) != horizon:
            actions = draw_action(rng, states)
            next_states = draw_next_state(rng, states * action_count + actions)
            done = next_states == ended
            step = np.full(len(ids), len(steps))
            steps.append({"episode_id": ids, "step": step, "state": states, "action": actions, "done": done})
            ids = ids[~done]
            states = next_states[~done]

        log = {name: np.concatenate([columns[name] for columns in steps]) for name in steps[0]}
        log["reward"] = self._draw_rewards(rng, log)
        log["behavior_prob"] = policy[log["state"], log["action"]]
        return log

    def _draw_rewards(self, rng: np.random.Generator, log: dict[str, Array]) -> Floats:
        means = self.rewards[log["state"], log["action"]]
        if self.at_end:
            # Only an ending step earns, so its mean is divided by the chance of ending. The overall mean stays.
            end_chances = np.maximum(1 - self.moves.sum(axis=2), 1e-300)
            means = np.where(log["done"], means / end_chances[log["state"], log["action"]], 0)
        if self.noise is None or self.at_end:
            return (rng.random(len(means)) < means).astype(float)
        return rng.normal(means, self.noise)


class _Sampler:
    """Holds rows of probabilities, and draws a column from each row that it is asked about.

    Row i's cumulative probabilities are shifted to lie between i and i + 1. All rows then form one rising array,
    and one search for i + uniform(0, 1) draws from row i.
    """

    def __init__(self, probs: Floats) -> None:
        row_count, self.width = probs.shape
        cumulative = np.cumsum(probs.clip(0), axis=1)
        totals = cumulative[:, -1:]
        self.edges = (cumulative / totals + np.arange(row_count)[:, None]).ravel()

    def __call__(self, rng: np.random.Generator, rows: Ints) -> Ints:
        positions = np.searchsorted(self.edges, rows + rng.random(len(rows)), "right")
        columns = positions - rows * self.width
        return np.minimum(columns, self.width - 1)  # rounding can carry a draw past its row's end


def target_columns(log: dict[str, Array], policy: Floats, q: Floats | None = None, name: str = "") -> dict[str, Floats]:
    """The columns that describe a target policy in a log.

    Args:
        log: As `Process.log` gives it.
        policy: The target.
        q: A model of the target's returns, shaped as `Process.q` gives it.
        name: Ends each column's name, as "_new" does in `target_prob_new`.

    Returns:
        The column `target_prob`, and with a model also `q` and `v`.

    Example:
        >>> import numpy as np
        >>> from ope_beam.simulation import target_columns
        >>> log = {"state": np.array([0, 0]), "action": np.array([1, 0])}
        >>> target_columns(log, np.array([[0.25, 0.75]]), name="_new")
        {'target_prob_new': array([0.75, 0.25])}
    """
    states, actions = log["state"], log["action"]
    columns = {f"target_prob{name}": policy[states, actions]}
    if q is not None:
        steps = np.minimum(log["step"], len(q) - 1)  # without a horizon, q has one step that holds at all times
        v = (q * policy).sum(axis=2)
        columns[f"q{name}"] = q[steps, states, actions]
        columns[f"v{name}"] = v[steps, states]
    return columns


def policy_table(policy: Floats) -> pa.Table:
    """A policy in the form that `Config.policies` and `Config.behavior_table` take.

    Args:
        policy: Shape (states, actions).

    Returns:
        A table with a row per state and action.

    Example:
        >>> import numpy as np
        >>> from ope_beam.simulation import policy_table
        >>> policy_table(np.array([[0.25, 0.75]])).to_pydict()
        {'state': [0, 0], 'action': [0, 1], 'prob': [0.25, 0.75]}
    """
    states, actions = np.indices(policy.shape).reshape(2, -1)
    return pa.table({"state": states, "action": actions, "prob": policy.ravel()})


def toward(policy: Floats, scores: Floats, share: float) -> Floats:
    """Moves a share of a policy's probability to each state's best-scoring action.

    Args:
        policy: Shape (states, actions).
        scores: The same shape; higher is better.
        share: From 0, which changes nothing, to 1, which always takes the best action.

    Returns:
        The new policy.

    Example:
        >>> import numpy as np
        >>> from ope_beam.simulation import toward
        >>> toward(np.array([[0.5, 0.5]]), scores=np.array([[1.0, 3.0]]), share=0.5)
        array([[0.25, 0.75]])
    """
    greedy = np.eye(policy.shape[1])[scores.argmax(axis=1)]
    return (1 - share) * policy + share * greedy
