"""What a run saw of each table of outcomes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class OutcomeTable:
    """All outcomes that have the same metrics, in whichever files or batches they came."""

    metrics: tuple[str, ...]  # sorted
    has_ids: bool  # whether it has the column of --outcome-id
    source: str | None  # one of its files; only the tally of a batch that was read from one knows it
    read: int = 0
    matched: int = 0  # those that have a decision


def merged_tables(parts: Iterable[OutcomeTable]) -> list[OutcomeTable]:
    """One for each set of columns, sorted."""
    groups = defaultdict(list)
    for part in parts:
        groups[part.metrics, part.has_ids].append(part)
    return [
        OutcomeTable(
            metrics,
            has_ids,
            source=min((part.source for part in group if part.source), default=None),
            read=sum(part.read for part in group),
            matched=sum(part.matched for part in group),
        )
        for (metrics, has_ids), group in sorted(groups.items())
    ]
