"""A worked example: four controllers for CartPole, judged from the logs of a noisy one.

The state is a vector of four numbers, and a time limit cuts the episodes off at 100 steps. Each controller is also run
in Gymnasium for as long as the discount matters, so that its estimate can be set beside the truth.

    pip install gymnasium
    python pipelines/cartpole.py --output out/cartpole
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ope_beam

DISCOUNT = 0.98
EPISODES, TIME_LIMIT = 3000, 100
ROLLOUTS, ROLLOUT_LIMIT = 50_000, 350


@dataclass(frozen=True)
class Controller:
    """Pushes the cart to the side to which the pole is falling, but in a share of the steps at random."""

    noise: float
    columns = ("observation",)

    def probabilities(self, observations: np.ndarray) -> np.ndarray:
        falls_right = observations[:, 2] + 0.5 * observations[:, 3] > 0
        right = np.where(falls_right, 1 - self.noise / 2, self.noise / 2)
        return np.column_stack([1 - right, right])

    def __call__(self, batch: pa.Table) -> np.ndarray:
        return self.probabilities(batch["observation"].combine_chunks().flatten().to_numpy().reshape(-1, 4))


LOGGER = Controller(0.7)
TARGETS = {"shaky": Controller(0.85), "fair": Controller(0.6), "good": Controller(0.45), "steady": Controller(0.1)}


def played(controller: Controller, episodes: int, time_limit: int, seed: int) -> Iterator[pa.Table]:
    """A table per step. All episodes run side by side, and one that is over is no longer recorded."""
    env = gymnasium.make_vec("CartPole-v1", episodes, "vector_entry_point", max_episode_steps=time_limit)
    random = np.random.default_rng([seed, 1])
    observations, _ = env.reset(seed=seed)
    is_running = np.ones(episodes, bool)
    for step in range(time_limit):
        probabilities = controller.probabilities(observations)
        actions = (random.random(episodes) < probabilities[:, 1]).astype(int)
        following, rewards, terminated, truncated, _ = env.step(actions)
        columns = {
            "episode_id": np.arange(episodes),
            "step": np.full(episodes, step),
            "observation": pa.FixedSizeListArray.from_arrays(observations.ravel(), 4),
            "action": actions,
            "behavior_prob": probabilities[np.arange(episodes), actions],
            "reward": rewards,
            "done": terminated,
            "truncated": truncated,
        }
        yield pa.table(columns).filter(is_running)
        is_running &= ~(terminated | truncated)
        observations = following


def logged(seed: int) -> pa.Table:
    return pa.concat_tables(played(LOGGER, EPISODES, TIME_LIMIT, seed))


def rolled_out(controller: Controller) -> float:
    steps = played(controller, ROLLOUTS, ROLLOUT_LIMIT, seed=1000)
    return float(sum(DISCOUNT**step * table["reward"].to_numpy().sum() for step, table in enumerate(steps)) / ROLLOUTS)


CONFIG = ope_beam.Config(
    policies=TARGETS, discount=DISCOUNT, fit=["q", "ratio"], q_model="smooth", features=["observation"]
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, required=True)
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    pq.write_table(logged(seed=0), output / "steps.parquet")

    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ope_beam.EvaluateLog(output / "steps.parquet", output / "run", CONFIG, overwrite=True)
    print(ope_beam.load(output / "run"))
    for name, controller in {"the logger": LOGGER, **TARGETS}.items():
        print(f"Rolled-out value of {name}: {rolled_out(controller):.2f}")


if __name__ == "__main__":
    main()
