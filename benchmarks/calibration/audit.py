"""How often the audit fails a sound log, and how often it finds that 5% of the actions were overridden.

Usage: python -m benchmarks.calibration.audit [--rows N] [--sound-runs N] [--runs N] [--only TEXT]
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from benchmarks.timing import print_table
from ope_beam import Config
from ope_beam.estimation.inference.audit import Audit
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.models.audit import sum_audit
from ope_beam.simulation import policy_table
from ope_beam.stages import Stages

CONTEXTS = 40
COUNTRIES = softmax(-np.arange(20) / 4)  # their shares of the rows
FAVOURITE = 1  # the action that an override forces


@dataclass
class Logger:
    form: str  # table, function or lists
    actions: int  # on offer in a row
    spread: float = 1.0  # of its scores
    items: int | None = None  # the catalogue from which a row's candidates come
    kept: float = 1.0  # the chance that a row without a click is in the log
    users: int | None = None
    is_sticky: bool = False  # it draws once per user
    steps: int = 1


LOGGERS = {
    "table, 2 actions": Logger("table", 2),
    "table, 80 actions, some rare": Logger("table", 80, spread=3),
    "table, 1,000 actions": Logger("table", 1000),
    "function, 10 actions": Logger("function", 10),
    "lists, 20 of a million items": Logger("lists", 20, items=1_000_000),
    "lists, a tenth of non-clicks kept": Logger("lists", 10, items=1000, kept=0.1),
    "table, users of uneven size": Logger("table", 5, users=3000),
    "table, one draw per user": Logger("table", 5, users=30_000, is_sticky=True),
    "table, episodes of 10 steps": Logger("table", 5, steps=10),
}
# Given the logger's probabilities, the place in each row's list that is forced.
OVERRIDES = {
    "one action": lambda rng, probs: np.full(len(probs), FAVOURITE),
    "at random": lambda rng, probs: rng.integers(probs.shape[1], size=len(probs)),
    "the likeliest": lambda rng, probs: probs.argmax(axis=1),
}


def draw(logger, override, rows, rng, share):
    """The log's columns, and its logger as a source."""
    table = softmax(logger.spread * np.random.default_rng(0).normal(size=(CONTEXTS, logger.actions)), axis=1)
    units = logger.users or rows // logger.steps
    activity = rng.lognormal(size=units)
    unit = rng.choice(units, rows, p=activity / activity.sum()) if logger.users else np.arange(rows) // logger.steps
    state = rng.integers(CONTEXTS, size=units)[unit] if logger.is_sticky else rng.integers(CONTEXTS, size=rows)
    uniform = rng.random(units)[unit] if logger.is_sticky else rng.random(rows)
    place = np.searchsorted(table.cumsum(), state + uniform) - state * logger.actions
    if override:
        forced = np.flatnonzero(rng.random(rows) < share)
        place[forced] = override(rng, table[state[forced]])

    log = {"state": state, "action": place, "country": rng.choice(len(COUNTRIES), units, p=COUNTRIES)[unit]}
    log["reward"] = rng.random(rows) < 0.02 + 0.3 * table[state, place]
    if logger.users:
        log["user_id"] = unit
    if logger.steps > 1:
        log |= {"episode_id": unit, "step": np.arange(rows) % logger.steps}
    source = policy_table(table) if logger.form == "table" else lambda batch: table[batch["state"].to_numpy()]
    if logger.form == "lists":
        candidates = rng.integers(2, logger.items, size=(rows, 1)) + 7 * np.arange(logger.actions)
        candidates[:, FAVOURITE] = FAVOURITE
        log["action"] = candidates[np.arange(rows), place]
        for name, values in (("candidates", candidates), ("probs", table[state])):
            log[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), logger.actions)
        source = "probs:probs"
    if logger.kept == 1:
        return pa.table(log), source
    chance = np.where(log["reward"], 1, logger.kept)
    return pa.table(log | {"sample_weight": 1 / chance}).filter(rng.random(rows) < chance), source


def audited(logger, override, rows, seed, share=0.05):
    """The audit's finding, or None. A downsampled log has about `rows` after the downsampling."""
    drawn = int(rows / min(1, 1.5 * logger.kept))
    log, source = draw(logger, override, drawn, np.random.default_rng(seed), share)
    log = log.append_column("target_prob", [np.zeros(len(log))])
    stages = Stages(Config(bandit=logger.steps == 1, policies={"behavior": source}, segments=["country"]))
    batch = stages.assemble(stages.check([log]))  # the estimates would take most of the time, and play no part
    return Audit(Sums(blocks=sum_audit(batch, stages.policies["behavior"], stages.config))).finding


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--sound-runs", type=int, default=300)
    parser.add_argument("--runs", type=int, default=30, help="for each override")
    parser.add_argument("--only", default="", help="the loggers whose name holds this")
    arguments = parser.parse_args()

    def row_of(name, logger):
        sound = [audited(logger, None, arguments.rows, seed) for seed in range(arguments.sound_runs)]
        row = [name, f"{sum(map(bool, sound))} of {len(sound)}"]
        for label, override in OVERRIDES.items():
            found = [audited(logger, override, arguments.rows, seed) or "" for seed in range(arguments.runs)]
            row.append(f"{sum(map(bool, found))} of {len(found)}")
            if label == "one action":
                row.append(sum(f"action '{FAVOURITE}'" in finding for finding in found))
        return row

    first, *others = (f"found: {label}" for label in OVERRIDES)
    rows = (row_of(name, logger) for name, logger in LOGGERS.items() if arguments.only in name)
    print_table(["logger", "sound runs that fail", first, "and named it", *others], rows)


if __name__ == "__main__":
    main()
