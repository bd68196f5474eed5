"""Says what a merged run lacks: missing runs, what only some runs have, and the time that none of them covers."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime, time, timedelta
from itertools import pairwise
from typing import Any, NamedTuple, Self

from ope_beam.config import Config
from ope_beam.errors import listing
from ope_beam.report.excerpt import where
from ope_beam.runs.record import Member, window_of
from ope_beam.runs.result import Result

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Omission:
    """One entry of `left_out` in run.json."""

    kind: str  # run, policy, metric, segment column or estimator
    name: str
    reason: str

    def __str__(self) -> str:
        return f"The {self.kind} {self.name!r} was left out of the merge: {self.reason}."


class _Estimated(NamedTuple):
    estimator: str
    policy: str
    metric: str


@dataclass
class Offer:
    """What one run reports."""

    name: str
    items: dict[str, list[str]]  # by kind
    estimators: set[_Estimated]
    omissions: list[Omission]  # its own, if it was merged

    @classmethod
    def of(cls, result: Result, name: str) -> Self:
        config = Config.from_dict(result.run["config"])
        items = {"policy": result.sums.policies, "metric": config.metrics, "segment column": list(config.segments)}
        rows = where(result.estimates, segment=None).select(list(_Estimated._fields)).to_pylist()
        estimators = {_Estimated(**row) for row in rows}
        return cls(name, items, estimators, [Omission(**entry) for entry in result.run.get("left_out", [])])


def omissions(offers: list[Offer], merged: Offer, missing_runs: Mapping[str, str]) -> list[Omission]:
    """`missing_runs` holds the reason for each skipped directory."""
    supplied_runs = {("run", offer.name) for offer in offers}  # an earlier merge may have skipped one of them
    found = [entry for offer in offers for entry in offer.omissions if (entry.kind, entry.name) not in supplied_runs]
    found += [Omission("run", name, reason) for name, reason in sorted(missing_runs.items())]
    known = {(omission.kind, omission.name) for omission in found}
    for kind, kept in merged.items.items():
        for name in dict.fromkeys(name for offer in offers for name in offer.items[kind]):
            if name not in kept and (kind, name) not in known:
                lacking = [offer.name for offer in offers if name not in offer.items[kind]]
                reason = f"it is not in {listing(lacking)}" if lacking else "the runs define it differently"
                found.append(Omission(kind, name, reason))
    return list(dict.fromkeys([*found, *_lost_estimators(offers, merged)]))


def _lost_estimators(offers: list[Offer], merged: Offer) -> Iterator[Omission]:
    offered = set().union(*(offer.estimators for offer in offers))
    lost = [
        row
        for row in sorted(offered - merged.estimators)
        if row.policy in merged.items["policy"] and row.metric in merged.items["metric"]
    ]
    for estimator in dict.fromkeys(row.estimator for row in lost):
        rows = [row for row in lost if row.estimator == estimator]
        lacking = [offer.name for offer in offers if not offer.estimators.issuperset(rows)]
        subjects = [f"{row.policy} on {row.metric}" for row in rows]
        yield Omission("estimator", estimator, f"for {listing(subjects)}, it is not in {listing(lacking)}")


def as_record(found: list[Omission]) -> list[dict[str, Any]]:
    return [asdict(omission) for omission in found]


def missing_periods(members: list[Member]) -> Iterator[str]:
    """A warning for the gaps between the members' --starts-in periods."""
    windows = sorted(filter(None, map(window_of, members)))
    gaps = [name for (_, end), (start, _) in pairwise(windows) if end < start for name in _names(end, start)]
    if gaps:
        yield f"No merged run covers the episodes that start in {listing(gaps)}."


def _names(start: datetime, end: datetime) -> list[str]:
    """Each day, if the gap is whole days."""
    if start.time() == end.time() == time.min:
        return [str(start.date() + days * _DAY) for days in range((end.date() - start.date()).days)]
    return [f"{start.isoformat()} to {end.isoformat()}"]
