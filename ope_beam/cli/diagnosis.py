"""For `ope-beam check`: what looks wrong in a sample of a log, and what might mend it.

A sample `is_whole` if it holds every row of the log. Otherwise, some faults may only be due to the rows not read.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.checking.roles import role_in, subject_in
from ope_beam.checking.steps import FAULT, Steps
from ope_beam.config.formats import FormatOptions
from ope_beam.errors import InputError
from ope_beam.runs.notes import NoteKind, warnings_of
from ope_beam.stages import Stages
from ope_beam.tally import Tally
from ope_beam.tally.faults import FaultKind
from ope_beam.values import columns
from ope_beam.values.names import column_named

# What other tools call each role. These are only ever suggested.
_USUAL_NAMES = {
    "episode_id": ("episode", "eps_id", "episode_index", "trajectory_id", "session_id", "mdp_id"),
    "step": ("t", "timestep", "time_step", "step_index", "sequence_number"),
    "reward": ("rewards", "click", "clicked", "conversion", "revenue"),
    "behavior_prob": (
        "propensity",
        "propensity_score",
        "pscore",
        "action_prob",
        "action_probability",
        "behaviour_prob",
    ),
    "behavior_logprob": ("action_logp", "logprob", "log_prob", "old_logprob"),
    "action": ("actions", "item_id", "arm"),
}
# What the rows that were not read could explain.
_FAULTS_OF_SAMPLING = {FaultKind.STARTS_LATE, FaultKind.GAP, FaultKind.CUT_OFF, FaultKind.RETURN_OUT_OF_RANGE}
_NOTES_OF_SAMPLING = {NoteKind.INVALID_EPISODES, NoteKind.UNMATCHED_OUTCOMES, NoteKind.CUT_SESSIONS}
# How far the mean ratio may be from 1: the larger of these.
_STANDARD_ERRORS = 4
_TOLERANCE = 0.01


def guesses(names: Sequence[str], mapping: Mapping[str, str]) -> str:
    """A line that suggests --column for each missing role that has a likely column; empty if none has."""
    flags = []
    for role, usual_names in _USUAL_NAMES.items():
        if role in mapping or column_named(role, names, "The log"):
            continue
        likely = [name for name in names if name.lower().rpartition(".")[2] in (role, *usual_names)]
        if likely:
            flags.append(f"--column {shlex.quote(f'{role}={likely[0]}')}")
    return f"\nGoing by their names, try: {' '.join(flags)}" if flags else ""


def refuse_bad_rows(steps: Steps, stages: Stages) -> None:
    """A bad row spoils its episode whatever the rest of the log holds."""
    if not steps.has_faults or stages.config.max_invalid_fraction:
        return
    bad_rows = steps.table.filter(steps.table[FAULT].is_valid())
    tally = stages.assemble(Steps(bad_rows, Tally())).tally
    lines = ["The sample has invalid episodes, and --max-invalid-fraction allows none."]
    lines += [f"  {count.episodes:,}: {count.fault}: {count.examples[0]}" for count in tally.invalid]
    raise InputError("\n".join(lines))


def findings(tally: Tally, is_whole: bool) -> Iterator[str]:
    """What the checks and assembly found."""
    counts = tally.counts
    for count in tally.invalid:
        if is_whole or count.fault.kind not in _FAULTS_OF_SAMPLING:
            yield f"{count.episodes:,} episodes are invalid: {count.fault}: {count.examples[0]}"
    if counts.get("duplicated"):
        yield f"{counts['duplicated']:,} rows repeat another, and will be dropped."
    if is_whole:
        yield from map(str, warnings_of(tally))
        return
    for note in warnings_of(tally):
        if note.kind not in _NOTES_OF_SAMPLING:
            yield f"In the sample: {note}"
    if not counts.get("episodes_used") and counts.get("left_out", 0) == counts["read"]:
        yield "No sampled episode is left after --where, --starts-in and --reward-delay."
    if "outcomes_read" in counts and counts["outcomes_unmatched"] == counts["outcomes_read"]:
        yield "No sampled outcome matches a sampled decision. Are the ids spelled alike on both sides?"


def oddities(steps: Steps, has_rewards: bool, has_ratios: bool) -> Iterator[str]:
    """Values that are valid, but unlikely to be meant."""
    table = steps.table
    if steps.has_faults:
        table = table.filter(table[FAULT].is_null())
    if table.num_rows < 2:
        return
    weighted = _with_sample_weights(table)
    for name in table.column_names:
        if role_in(name) == "reward" and has_rewards and pc.count_distinct(table[name]).as_py() == 1:
            yield f"The metric {subject_in(name)!r} has the same value in every checked row."
        if role_in(name) == "log_ratio" and has_ratios and weighted.num_rows >= 2:
            yield from _odd_ratios(subject_in(name), weighted.select([name, "sample_weight"]).drop_null())


def _with_sample_weights(table: pa.Table) -> pa.Table:
    """The rows whose sample weight is known without assembly. In a log that has none, it is 1."""
    if "sample_weight" not in table.column_names:
        return table.append_column("sample_weight", [np.ones(len(table))])
    if "step" in table.column_names:
        table = table.filter(pc.equal(table["step"], 0))
    weights = columns.numbers(table["sample_weight"])
    return table.filter(np.isfinite(weights) & (weights > 0))


def _odd_ratios(policy: str, log_ratios_and_weights: pa.Table) -> Iterator[str]:
    """Under the logger, a ratio's expected value is the sum of the policy's probabilities, which is 1."""
    log_ratios, weights = map(columns.numbers, log_ratios_and_weights.columns)
    with np.errstate(all="ignore"):
        ratios = np.exp(log_ratios)
        shares = weights / weights.sum()
        mean = shares @ ratios
        standard_error = np.linalg.norm(shares * (ratios - mean))
    if (ratios == 1).all():
        yield f"The policy {policy!r} equals the logger in every checked row."
    elif abs(mean - 1) > max(_STANDARD_ERRORS * standard_error, _TOLERANCE):
        yield (
            f"The ratios of the policy {policy!r} average {mean:.3g}, not 1. Both probabilities must be those "
            "of the logged action, and the logger must be able to take each of the policy's actions."
        )


def odd_form(names: Sequence[str], form: FormatOptions) -> Iterator[str]:
    """What the names of the log's columns say about its form."""
    if form.episode_rows and not form.drop_last_step and any(name.endswith("is_last") for name in names):
        yield "The log has is_last, like RLDS, where the last step holds no action. If so, give --drop-last-step."
