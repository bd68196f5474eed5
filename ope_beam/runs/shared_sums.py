"""Merges the sums of two runs, as far as both have them. A sum over only some of the episodes would mislead."""

from collections.abc import Container
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ope_beam.checking.steps import MAY_REPEAT
from ope_beam.config import Config
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError
from ope_beam.estimation.sums.blocks import Block, Key, Sums, Topic
from ope_beam.estimation.sums.sketch import SKETCH, Sketch
from ope_beam.estimation.sums.trials import TrialSums
from ope_beam.tally import Tally
from ope_beam.tally.facts import FactTopic

# Checked columns in which runs may differ: by their logs' ids, selection or sampling, or by their format version.
_INCIDENTAL_COLUMNS = ("episode_id", "row", "time", MAY_REPEAT, "category", "action:behavior", "state", "sample_weight")
# Kinds of checked column that only add terms to the sums. `merged_parts` keeps the terms that both runs have.
_OPTIONAL_KINDS = ("q", "v", "u")
# Format version 1 lacks these tests of assumptions.
_TESTS = (Topic.TRIALS, Topic.ACTIONS, Topic.BALANCE, Topic.EXPOSURE)


class RunSums(NamedTuple):
    name: str  # of the run, for messages
    config: Config
    sums: Sums


def merged_in_common(first: RunSums, second: RunSums, config: Config, policies: set[str]) -> Sums:
    """`config` has the metrics and segments that the runs share."""
    first_metrics = {run.config.summed_metrics[0] for run in (first, second)}
    if len(first_metrics) > 1 and _extends_by_models(first) and "v" in first.sums.tally.columns:
        raise InputError(
            f"The log's v extends only a run's first metric, and {first.name} and {second.name} differ in that. "
            "Evaluate one of them again, with the other's first --reward."
        )
    keys_in_both = first.sums.blocks.keys() & second.sums.blocks.keys()

    def is_kept(key: Key) -> bool:
        if key.policy and key.policy not in (*policies, BEHAVIOR):
            return False
        if key.topic in (Topic.SEGMENTS, Topic.AUDIT):
            return key.column is None or key.column in config.segments
        return key in keys_in_both or key.topic not in _TESTS

    def narrowed(run: RunSums, other: RunSums) -> Sums:
        blocks = {key: block for key, block in run.sums.blocks.items() if is_kept(key)}
        for key, block in blocks.items():
            if key.topic is Topic.SEGMENTS:
                blocks[key] = _with_sums(block, replace(block.sums, ratios=_only(block.sums.ratios, config.ratios)))
            elif key.topic is Topic.TRIALS:
                blocks[key] = _with_sums(block, _trials_like(block.sums, other.sums.blocks[key].sums))
            elif key == SKETCH:
                blocks[key] = _with_sums(block, _sketch_for(run, min(policies), config.summed_metrics[0]))
        return Sums(_narrowed_tally(run, config, policies), blocks)

    return Sums.merged([narrowed(first, second), narrowed(second, first)])


def _sketch_for(run: RunSums, policy: str, metric: str) -> Sketch:
    """A sketch describes episodes by a run's first policy and metric. Where those are others, it says NaN: unknown."""
    sketch: Sketch = run.sums.blocks[SKETCH].sums
    unknown = np.full(len(sketch.key), np.nan)
    if run.sums.policies[0] != policy:
        sketch = replace(sketch, log_weight=unknown)
    if run.config.summed_metrics[0] != metric:
        sketch = replace(sketch, episode_return=unknown)
    return sketch


def _extends_by_models(run: RunSums) -> bool:
    return run.config.continuing or "truncated" in run.sums.tally.columns


def _with_sums(block: Block[Any], sums: object) -> Block[Any]:
    return replace(block, sums=sums)


def _only(by_name: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in by_name.items() if name in names}


def _trials_like(ours: TrialSums, theirs: TrialSums) -> TrialSums:
    """With only the metrics on which both made the same tests."""
    alike = [
        metric
        for metric in ours.metrics.keys() & theirs.metrics.keys()
        if ours.metrics[metric].terms.moments.labels == theirs.metrics[metric].terms.moments.labels
    ]
    return TrialSums(_only(ours.metrics, alike))


def _narrowed_tally(run: RunSums, config: Config, policies: set[str]) -> Tally:
    """With the run as the source of its facts, and without those about what is left out."""
    tally = run.sums.tally
    left_out = set(run.sums.policies) - policies
    of_policies = (FactTopic.POLICY, FactTopic.POLICY_DETAILS)
    tally = replace(
        tally,
        facts=[fact for fact in tally.facts if fact.topic not in of_policies or fact.subject[0] not in left_out],
        actions=_only(tally.actions, tally.actions.keys() - left_out),
        smoothed_policies=[policy for policy in tally.smoothed_policies if policy not in left_out],
    )
    # Where a model's value stands for what the log did not see, it is part of every term.
    optional_kinds = ["feature"] if _extends_by_models(run) else ["feature", *_OPTIONAL_KINDS]
    ignored = [name for name in _checked_columns(tally) if not _must_match(name, config, left_out, optional_kinds)]
    return tally.comparable(run.name, ignored)


def _checked_columns(tally: Tally) -> list[str]:
    return [name for fact in tally.facts if fact.topic is FactTopic.COLUMNS for name in fact.value]


def _must_match(column: str, config: Config, left_out_policies: set[str], optional_kinds: list[str]) -> bool:
    kind, _, subject = column.partition(":")
    if column in _INCIDENTAL_COLUMNS or kind in optional_kinds:
        return False
    if kind == "reward":
        return subject in config.summed_metrics
    if kind == "segment":
        return subject in config.segments
    return subject not in left_out_policies
