"""`ope-beam demo`: simulates a log whose true values are known, evaluates it, and sets the estimates beside them."""

import shlex
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ope_beam import storage
from ope_beam.cli.beam_flags import beam_options
from ope_beam.cli.job import run_job
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError
from ope_beam.report.excerpt import where
from ope_beam.report.terminal import aligned
from ope_beam.report.wording import explanation, interval, number
from ope_beam.runs.folder import RunFolder, as_parquet
from ope_beam.runs.loading import load
from ope_beam.runs.result import Result
from ope_beam.simulation import Process, target_columns, toward

_EPISODES = 10_000
_HORIZON = 20
_DISCOUNT = 0.95
_ACTIONS = 3
_COUNTRIES = np.array(["BR", "DE", "IN", "JP", "US"])  # one for each state
_LOG = "demo-log.parquet"


def demo(output: str, overwrite: bool, beam_flags: list[str]) -> str:
    """Writes the log and its run into `output`. Gives the text to print."""
    options = beam_options(beam_flags)
    RunFolder(output, overwrite).require_writable()
    log, true_values = _simulate()
    path = _write_log(log, output)
    config = Config(discount=_DISCOUNT, horizon=_HORIZON, segments=["country"])
    run_job([path], output, config, overwrite, options)

    flags = f"--discount {_DISCOUNT} --horizon {_HORIZON} --segment country"
    lines = [
        f"A uniform policy logged {_EPISODES:,} simulated episodes. 'cautious' is near it; 'bold' is far from it.",
        "",
        *_beside_the_truth(load(output), true_values),
        "",
        f"The report is {storage.join(output, 'report.html')}. To run this yourself:",
        f"  ope-beam evaluate {shlex.quote(path)} {flags} --output mine",
    ]
    return "\n".join(lines)


def _simulate() -> tuple[pa.Table, dict[str, float]]:
    """The log, with two targets and an imperfect model for each, and every policy's true value."""
    rng = np.random.default_rng(7)
    process = Process.random(rng, states=len(_COUNTRIES), actions=_ACTIONS, stop=0.05)
    behavior = np.full(process.rewards.shape, 1 / _ACTIONS)
    targets = {"cautious": toward(behavior, process.rewards, 0.12), "bold": toward(behavior, process.rewards, 0.9)}

    log = process.log(rng, behavior, _EPISODES, _HORIZON)
    first_states = log["state"][:_EPISODES]  # the log starts with every episode's first step
    log["country"] = _COUNTRIES[first_states][log["episode_id"]]
    true_values = {BEHAVIOR: process.value(behavior, _DISCOUNT, _HORIZON)}
    for name, policy in targets.items():
        noisy_q = process.q(policy, _DISCOUNT, _HORIZON) + rng.normal(0, 0.2, policy.shape)
        log |= target_columns(log, policy, noisy_q, f"_{name}")
        true_values[name] = process.value(policy, _DISCOUNT, _HORIZON)
    return pa.table(log), true_values


def _write_log(log: pa.Table, output: str) -> str:
    """The log is no output of the run, as later runs read it. An earlier demo's is known by its content."""
    path = storage.join(output, _LOG)
    if not storage.existing(output, [_LOG]):
        storage.write_whole(path, as_parquet(log))
        return path
    with suppress(InputError, pa.ArrowException, OSError), storage.opened(path) as file:
        if pq.ParquetFile(file).read().equals(log):
            return path
    raise InputError(f"{path} is not this demo's log, so it is not replaced. Give another --output, or move it away.")


def _beside_the_truth(result: Result, true_values: dict[str, float]) -> list[str]:
    config = result.run["config"]
    decisions = [
        f"{row['policy']}: {row['decision']}: {explanation(row, config)}" for row in result.summary.to_pylist()
    ]
    table = [["policy", "estimator", "truth", "estimate", "95% interval", "verdict"]]
    for row in where(result.estimates, segment=None).to_pylist():
        truth = number(true_values[row["policy"]])
        table.append([row["policy"], row["estimator"], truth, number(row["value"]), interval(row), row["verdict"]])
    return [*decisions, "", *aligned(*table)]
