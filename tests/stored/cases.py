"""The settings and logs of the stored runs of format version 2. Between them they make everything that a run stores.

Each function gives the case for one day. Days share their settings and policies, but no episode.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from ope_beam.simulation import Process, policy_table, target_columns, toward
from tests.samples import changed

FIRST_DAY = date(2026, 3, 1)
IDS_PER_DAY = 10_000
HORIZON = 3

PROCESS = Process(
    start=np.array([0.6, 0.4]),
    moves=0.8 * np.array([[[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.5], [0.9, 0.1]]]),
    rewards=np.array([[0.2, 0.7], [0.6, 0.3]]),
    noise=None,
)
LOGGER = np.full((2, 2), 0.5)
NEW = toward(LOGGER, PROCESS.rewards, 0.3)
OLD = toward(LOGGER, -PROCESS.rewards, 0.2)


@dataclass
class Case:
    settings: dict[str, Any]
    log: pa.Table
    outcomes: pa.Table | None = None
    files: dict[str, pa.Table | str] = field(default_factory=dict)  # that the settings name: tables as CSV, and code


def _steps(day: int, process: Process = PROCESS, episodes: int = 150, length: int = HORIZON) -> dict[str, Any]:
    rng = np.random.default_rng(day)
    log = process.log(rng, LOGGER, episodes, length)
    log["reward"] += rng.uniform(0, 0.1, len(log["reward"])).round(4)  # so that no two episodes tie for a rank
    log["episode_id"] += day * IDS_PER_DAY
    return log


def episodes(day: int) -> Case:
    """Segments, a baseline, the audit, risk, state values, and invalid episodes of several kinds."""
    log = _steps(day)
    log |= {"shop": log["episode_id"] % 2, "version": np.full(len(log["step"]), "0.50")}
    log["target_prob_new"] = NEW[log["state"], log["action"]]
    valid = pa.table(log)
    ids = day * IDS_PER_DAY + np.arange(1000, 1003)
    invalid = changed(valid[:3], episode_id=ids, step=[1, 0, 0], done=[True, False, True])
    invalid = changed(invalid, target_prob_new=[0.5, 0.5, -1.0])
    settings = {
        "policies": {"old": "old.csv"},
        "behavior_table": "logger.csv",
        "baseline": "old",
        "horizon": HORIZON,
        "discount": 0.9,
        "segments": ["shop"],
        "where": ["version=0.5"],
        "risk": [0.2],
        "state_values": True,
        "max_invalid_fraction": 0.1,
    }
    files: dict[str, pa.Table | str] = {"old.csv": policy_table(OLD), "logger.csv": policy_table(LOGGER)}
    return Case(settings, pa.concat_tables([valid, invalid]), files=files)


def on_request(day: int) -> Case:
    """A supplied model, and every estimator that must be asked for."""
    log = _steps(day)
    log |= target_columns(log, NEW, PROCESS.q(NEW, horizon=HORIZON) + 0.1)
    log |= {"first_logger": log["behavior_prob"], "second_logger": OLD[log["state"], log["action"]]}
    slates = ["slate_whole", "slate_cascade", "slate_independent", "slate_pseudo_inverse"]
    settings = {
        "horizon": HORIZON,
        "estimators": ["magic", "cressie_read", *slates],
        "clip": "auto",
        "switch": "auto",
        "shrink": "auto",
        "loggers": {"first_logger": 0.9, "second_logger": 0.1},
        "reward_range": [0, 1.1],
        "return_range": [0, 3.3],
    }
    return Case(settings, pa.table(log))


def bandit(day: int) -> Case:
    """Clusters, sample weights, a ratio, joined outcomes, missing support, and `mips`."""
    rng, rows = np.random.default_rng(day), 300
    ids = day * IDS_PER_DAY + np.arange(rows)
    log = {
        "event_id": ids,
        "user_id": [f"{user}.0" for user in rng.integers(60, size=rows)],
        "action": rng.choice(["a", "b", "c", "z"], rows),
        "sample_weight": rng.choice([1.0, 3.0], rows),
    }
    outcomes = {
        "event_id": [*ids[::2], ids[-1] + 1],  # the last matches no decision
        "revenue": rng.exponential(5, rows // 2 + 1).round(3),
        "orders": rng.integers(1, 3, rows // 2 + 1),
    }
    settings = {
        "bandit": True,
        "policies": {"new": "new.csv"},
        "behavior_table": "logger.csv",
        "action_categories": "categories.csv",
        "rewards": ["revenue"],
        "ratios": {"order_value": "revenue/orders"},
        "join_on": ["event_id"],
        "no_outcome": "zero",
    }
    files: dict[str, pa.Table | str] = {
        "new.csv": pa.table({"action": ["a", "b", "c", "gift"], "prob": [0.4, 0.2, 0.3, 0.1]}),
        "logger.csv": pa.table({"action": ["a", "b", "c", "z"], "prob": [0.25] * 4}),
        "categories.csv": pa.table({"action": ["a", "b", "c", "z", "gift"], "kind": ["x", "x", "y", "y", "y"]}),
    }
    return Case(settings, pa.table(log), pa.table(outcomes), files)


def candidates(day: int) -> Case:
    """Lists of candidates and scores, of which the logger rules some out, and columns that nothing uses."""
    rng, rows, offered = np.random.default_rng(day), 200, 4
    items = rng.integers(40, size=(rows, 1)) + np.arange(offered)
    old_scores, new_scores = rng.normal(0, 0.5, (2, rows, offered)).round(1)
    old_scores[::10, -1] = -np.inf
    places = [rng.choice(offered, p=probs) for probs in softmax(old_scores, axis=1)]
    actions = items[np.arange(rows), places]
    actions[0] = -1  # no candidate, which makes the row invalid
    log = {
        "event_id": day * IDS_PER_DAY + np.arange(rows),
        "candidates": items.tolist(),
        "old_score": old_scores.tolist(),
        "new_score": new_scores.tolist(),
        "q_values": (items / 40).round(2).tolist(),
        "action": actions,
        "reward": rng.normal(actions / 40).round(3),
        "u": np.ones(rows),
        "age": np.ones(rows),
        "screen": np.ones(rows),
    }
    settings = {
        "bandit": True,
        "policies": {"behavior": "softmax:old_score", "new": "softmax:new_score"},
        "features": ["age"],
        "columns": {"state": "screen"},
        "max_invalid_fraction": 0.1,
    }
    return Case(settings, pa.table(log))


def confounding(day: int) -> Case:
    """Fitted probabilities, with their balance and the confounding limit."""
    rng, rows = np.random.default_rng(day), 300
    age = rng.normal(size=rows).round(2)
    actions = (rng.random(rows) < expit(age / 2)).astype(int)
    log = {
        "event_id": day * IDS_PER_DAY + np.arange(rows),
        "age": age,
        "scores": [[0.0, 1.0]] * rows,
        "action": actions,
        "reward": rng.normal(2 * actions + age / 2).round(1),
    }
    settings = {"bandit": True, "policies": {"new": "softmax:scores"}, "features": ["age"]}
    return Case(settings | {"fit": ["q", "behavior"], "folds": 2}, pa.table(log))


POLICY_AS_CODE = f'''"""The run in this folder has stored this policy by its fingerprint, so it must not change."""

PROBS = {NEW.round(2).tolist()}


def new(batch):
    return [PROBS[int(state)] for state in batch["state"].to_pylist()]
'''


def cut_off(day: int) -> Case:
    """Tabular fits that extend episodes past a time limit, for a policy given as code."""
    log = _steps(day, episodes=300)
    log["truncated"] = log["step"] == HORIZON - 1
    settings = {"policies": {"new": "stored_policy:new"}, "discount": 0.7, "fit": ["q", "ratio"]}
    return Case(settings, pa.table(log), files={"stored_policy.py": POLICY_AS_CODE})


def continuing(day: int) -> Case:
    """A process that never ends."""
    endless = Process(PROCESS.start, PROCESS.moves / 0.8, PROCESS.rewards, noise=None)
    log = changed(pa.table(_steps(day, endless)), done=None)
    settings = {"policies": {"new": "new.csv"}, "continuing": True, "discount": 0.9, "fit": ["q", "ratio"]}
    return Case(settings, log, files={"new.csv": policy_table(NEW)})


def sessions(day: int) -> Case:
    """Sessions from raw events, within one day."""
    log = _steps(day, episodes=80, length=2)
    session = log["episode_id"] % IDS_PER_DAY
    start = FIRST_DAY + timedelta(day)
    midnight = datetime.combine(start, datetime.min.time(), UTC)
    events = {
        "user_id": session % 20,
        "at": [midnight + timedelta(minutes=int(minutes)) for minutes in 15 * session + 2 * log["step"]],
        "plan": np.full(len(session), "free"),
        **{name: log[name] for name in ("reward", "behavior_prob")},
        **target_columns(log, NEW),
    }
    if day == 0:  # a merge with other days leaves this policy out
        events |= target_columns(log, OLD, name="_retired")
    window = [str(start), str(start + timedelta(1))]
    return Case({"time": "at", "session_gap": "30m", "segments": ["plan"], "starts_in": window}, pa.table(events))


def rankings(day: int) -> Case:
    """Lists of two items, which the target swaps."""
    rng, lists = np.random.default_rng(day), 100
    positions = np.tile([0, 1], lists)
    log = {
        "episode_id": day * IDS_PER_DAY + np.repeat(np.arange(lists), 2),
        "step": positions,
        "target_position": 1 - positions,
        "reward": rng.exponential(1 - positions / 3).round(3),
    }
    return Case({"position_bias": [1, 0.6]}, pa.table(log))


def kernel(day: int) -> Case:
    """Continuous actions, in a log without ids."""
    rng, rows = np.random.default_rng(day), 200
    actions = rng.uniform(-2, 2, rows).round(3)
    log = {"action": actions, "dose": np.zeros(rows), "behavior_prob": np.full(rows, 0.25)}
    log["reward"] = rng.normal(-np.abs(actions)).round(3)
    return Case({"bandit": True, "densities": True, "policies": {"new": "kernel:dose:0.5"}}, pa.table(log))


# By the name of the folder.
CASES: dict[str, Callable[[int], Case]] = {
    "v2-episodes": episodes,
    "v2-on-request": on_request,
    "v2-bandit": bandit,
    "v2-candidates": candidates,
    "v2-confounding": confounding,
    "v2-cut-off": cut_off,
    "v2-continuing": continuing,
    "v2-merged-sessions": sessions,
    "v2-rankings": rankings,
    "v2-kernel": kernel,
}
