"""Refuses to merge runs that hold the same episodes: by their windows and files, and by the episodes themselves."""

import itertools
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from ope_beam.config import Config
from ope_beam.errors import InputError
from ope_beam.estimation.estimators.checks import mean_weight
from ope_beam.estimation.estimators.importance import importance_sampling, logged
from ope_beam.estimation.sums.sketch import SKETCH, Sketch
from ope_beam.policies.digests import digest
from ope_beam.runs.record import Member, MemberTotals, window_of
from ope_beam.runs.result import Result
from ope_beam.values import spelling

_FEWEST_TO_TELL = 100  # smaller logs can have the same totals by chance
_SAME_TOTAL = 1e-10  # relative; the order of summing changes the rest


@dataclass
class Contents:
    """What tells the episodes of one input to `merge` from another's. The input may itself be merged."""

    name: str
    members: list[Member]
    sketch: Sketch | None  # if its episodes have ids
    # The sketch describes each episode by this policy's weight and this metric's return.
    policy: str
    metric: str
    continuing: bool

    @classmethod
    def of(cls, result: Result, name: str) -> Self:
        run, sums = result.run, result.sums
        members = run.get("members") or [_as_member(result)]
        members = [{"format_version": run["format_version"]} | member for member in members]
        sketch = sums.blocks[SKETCH].sums if SKETCH in sums.blocks else None
        config = Config.from_dict(run["config"])
        return cls(
            name=name,
            members=members,
            sketch=sketch,
            policy=sums.policies[0],
            metric=config.summed_metrics[0],
            continuing=config.continuing,
        )

    @property
    def has_format_version_1(self) -> bool:
        return any(member["format_version"] == 1 for member in self.members)

    def shares_episodes(self, other: Self) -> bool:
        if any(_are_copies(ours, theirs) for ours, theirs in itertools.product(self._totals, other._totals)):
            return True
        if not (self.sketch and other.sketch):
            return False
        sketches = [self.sketch, other.sketch]
        for field, is_alike in (
            ("log_weight", self.policy == other.policy),
            ("episode_return", self.metric == other.metric),
        ):
            if not is_alike or any(np.isnan(getattr(sketch, field)).any() for sketch in sketches):
                sketches = [replace(sketch, **{field: np.zeros_like(sketch.key)}) for sketch in sketches]
        ours, theirs = sketches
        return ours.shares_episodes(theirs)

    def shares_trajectories(self, other: Self) -> bool:
        """A process that never ends has each id once, so two windows on it need not be alike."""
        if not (self.continuing and self.sketch and other.sketch):
            return False
        return bool(np.isin(self.sketch.key, other.sketch.key).any())

    @property
    def _totals(self) -> list[MemberTotals]:
        return [msgspec.convert(member["totals"], MemberTotals) for member in self.members if "totals" in member]


def _are_copies(first: MemberTotals, second: MemberTotals) -> bool:
    """Without two sketches, only a whole copy shows: by its totals, and by its ids or else the sizes of its files."""
    if first.has_sketch and second.has_sketch:
        return False
    if first.ids and second.ids:
        if not set(first.ids) & set(second.ids):
            return False
    elif first.file_sizes != second.file_sizes:
        return False
    shared = first.means.keys() & second.means.keys()
    are_close = [np.isclose(first.means[name], second.means[name], _SAME_TOTAL, atol=0) for name in shared]
    return first.episodes == second.episodes and bool(shared) and all(are_close)


def require_apart(inputs: list[Contents]) -> None:
    """No episode may count twice."""
    sources = [_Source.of(member, contents.name) for contents in inputs for member in contents.members]
    for first_source, second_source in itertools.combinations(sources, 2):
        first_source.require_apart_from(second_source)
    for first, second in itertools.combinations(inputs, 2):
        if first.shares_trajectories(second):
            raise InputError(
                f"{first.name} and {second.name} hold some of the same ids. With --continuing, a value is from each "
                "one's first logged state, so two windows on them do not add up. Evaluate their logs in one run."
            )
        if first.shares_episodes(second):
            raise InputError(
                f"{first.name} and {second.name} hold some of the same episodes, which would count twice. Leave one "
                "out, give each its own --starts-in, or evaluate their logs in one run, which drops repeats by id."
            )


@dataclass
class _Source:
    """Where a member's episodes came from."""

    name: str  # of the input that holds it
    member: Member
    window: tuple[datetime, datetime] | None
    files: set[str]

    @classmethod
    def of(cls, member: Member, name: str) -> Self:
        return cls(name, member, window_of(member), set(member["files"]))

    def require_apart_from(self, other: Self) -> None:
        both = f"{self.name} and {other.name}"
        if self.member["id"] == other.member["id"]:
            raise InputError(f"{both} hold the same run, {self.member['id']}, which would count twice. Leave one out.")
        if self.window and other.window:
            (start, end), (other_start, other_end) = self.window, other.window
            if start < other_end and other_start < end:
                windows = f"{self.member['starts_in']} and {other.member['starts_in']}"
                raise InputError(f"{both} have overlapping --starts-in windows: {windows}.")
        elif self.files & other.files:
            shared = min(self.files & other.files)
            raise InputError(f"{both} both read {shared}. Give each run its own files, or its own --starts-in.")


def _as_member(result: Result) -> Member:
    run = result.run
    member = {"id": run["id"], "starts_in": run["config"]["starts_in"], "files": list(run["files"])}
    if run["counts"]["used"] < _FEWEST_TO_TELL:
        return member
    return member | {"totals": msgspec.to_builtins(_totals_of(result))}


def _totals_of(result: Result) -> MemberTotals:
    run, sums = result.run, result.sums
    config = Config.from_dict(run["config"])
    estimators = [logged, importance_sampling, mean_weight]
    if "behavior" in config.fit and "episode_id" in sums.tally.columns:
        estimators = [logged]  # fitted weights differ from one release to the next, and the ids tell logs apart
    means = {}
    ids: set[str | None] = set()
    for policy in sums.policies:
        for metric, metric_sums in sums.segments(None, policy).sums.metrics.items():
            moments = metric_sums.terms.moments
            for label in [estimator.name for estimator in estimators if estimator.name in moments.labels]:
                (mean,) = moments.value(label)
                if np.isfinite(mean):
                    means[f"{label} {policy} {metric}"] = float(mean)
            ids.update(metric_sums.influential.episode_id)
    plain_ids = spelling.plain_ids(pa.array(list(ids - {None}), pa.string())).to_pylist()
    return MemberTotals(
        episodes=run["counts"]["episodes_used"],
        means=means,
        ids=sorted(digest([episode_id]) for episode_id in plain_ids),
        file_sizes=digest(sorted(run["files"].values())),
        has_sketch=SKETCH in sums.blocks,
    )
