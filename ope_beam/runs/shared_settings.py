"""The settings of a merged run: those on which its runs must agree, and the metrics and segments that they share."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from ope_beam.config import Config
from ope_beam.config.options import flag_of
from ope_beam.config.ratios import without_direction
from ope_beam.errors import InputError, listing

# Of these, a merged run keeps what all have.
_NARROWED = ("rewards", "ratios", "segments")
# These only say how a log names a column, or numbers its steps. The checked columns of the runs are compared instead.
_NAMING = ("columns", "first_step")
# Each of these names a column. Runs must agree on whether there is one.
_NAMED_COLUMNS = ("cluster", "time", "outcome_id")


class RunSettings(NamedTuple):
    name: str  # of the run, for messages
    config: Config


def require_alike(first: RunSettings, second: RunSettings) -> None:
    for field in dataclasses.fields(Config):
        ours, theirs = getattr(first.config, field.name), getattr(second.config, field.name)
        if field.name == "cluster" and bool(ours) != bool(theirs):
            raise InputError(
                f"Only one of {first.name} and {second.name} is clustered, by {ours or theirs!r}. Evaluate the other "
                f"again with --cluster {ours or theirs}, or if no cluster has two episodes, that one with --cluster ''."
            )
        if not _may_differ(field, first.config, second.config) and (ours or None) != (theirs or None):
            raise InputError(
                f"{first.name} and {second.name} differ in {flag_of(field)}: {ours!r} and {theirs!r}. "
                "Evaluate one of them again with the other's setting."
            )
    for metric in _shared_metrics(first.config, second.config):
        if first.config.is_cost(metric) != second.config.is_cost(metric):
            raise InputError(
                f"Only one of {first.name} and {second.name} has {metric!r} as a cost (':min'). "
                "Evaluate one of them again with the other's setting."
            )


def _may_differ(field: dataclasses.Field[object], first: Config, second: Config) -> bool:
    if field.name in _NAMED_COLUMNS:
        return bool(getattr(first, field.name)) == bool(getattr(second, field.name))
    if field.name == "features":  # without a fit they are only inputs of policies, which are compared by content
        return not first.fit
    return field.name in (*_NARROWED, *_NAMING) or not field.metadata["affects_sums"]


def _shared_metrics(first: Config, second: Config) -> list[str]:
    """Those that both report. A ratio must also have the same top and bottom."""

    def parts(config: Config, metric: str) -> tuple[str, str] | None:
        ratio = config.ratio_metrics.get(metric)
        return (ratio.top, ratio.bottom) if ratio else None

    in_both = [metric for metric in first.metrics if metric in second.metrics]
    return [metric for metric in in_both if parts(first, metric) == parts(second, metric)]


def shared_config(total: Config, run: RunSettings, policies: set[str]) -> Config:
    """The settings `total` of the runs so far, with only what `run` has too."""
    metrics = _shared_metrics(total, run.config)
    if not metrics:
        raise InputError(
            f"The runs share no metric: {run.name} has {listing(run.config.metrics)}, and those before it "
            f"{listing(total.metrics)}. Merge runs that have a metric with the same name and definition."
        )
    shared = dataclasses.replace(
        total,
        rewards=[reward for reward in total.rewards if without_direction(reward) in metrics],
        ratios={name: definition for name, definition in total.ratios.items() if name in metrics},
        segments=[segment for segment in total.segments if segment in run.config.segments],
        policies={name: source for name, source in total.policies.items() if name in policies},
        max_invalid_fraction=max(total.max_invalid_fraction, run.config.max_invalid_fraction),  # each has met its own
        starts_in=None,
        event_id=total.event_id if run.config.event_id else None,
    )
    first_metrics = {config.summed_metrics[0] for config in (total, run.config, shared)}
    if len(first_metrics) > 1 and (total.reward_range or total.return_range):
        raise InputError(
            "--reward-range and --return-range are those of a run's first metric, and the runs differ in that: "
            f"{listing(sorted(first_metrics))}. Evaluate {run.name} again, with the same first --reward as the others."
        )
    return shared


def renamed_columns(runs: list[RunSettings]) -> Iterator[str]:
    """A warning for each role that the runs read under different names. Only the user knows what they hold."""
    roles = dict.fromkeys(role for run in runs for role in run.config.columns)
    names_by_role = {role: [run.config.columns.get(role, role) for run in runs] for role in roles}
    for setting in _NAMED_COLUMNS:
        names_by_role[setting] = [getattr(run.config, setting) for run in runs]
    for role, names in names_by_role.items():
        distinct = sorted(set(filter(None, names)))
        if len(distinct) > 1:
            yield f"The runs read {role!r} from different columns ({listing(distinct)}). They were taken for one."
