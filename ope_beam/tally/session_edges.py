"""With --session-gap: the sessions near the two edges of the log, from which follows how many the edges cut.

An edge is the time of the first or the last row that was read. A session that was last seen d before the end, with d
below the gap, has either ended or is in a pause. Each session that a silence ends does so once, so by Bayes' rule

    P(it goes on) = L(d) / (L(d) + sessions that a silence ended),    L(d) = pauses within sessions longer than d

The same holds backwards for a session that is first seen d after the start. Times are in nanoseconds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple, Self

from ope_beam.errors import InputError

BINS = 256  # to one gap
CLOSEST = 256  # sessions that an edge remembers
# A cut session lacks about one session's worth of return. If returns vary as much as their mean, c cuts among n
# sessions shift the mean by at most c / sqrt(n) of its standard error. This is the largest shift that is let pass.
_HARMLESS = 0.25
_FEWEST_TO_MATTER = 5  # some session lies at each edge of any log
_SECOND = 10**9


class Sighting(NamedTuple):
    """A session's first or last row."""

    time: int
    owner: int  # the fingerprint of its id
    segments: tuple[str, ...] = ()  # the session's, each as `segment_name` gives it


@dataclass(frozen=True)
class Edge:
    """The start of the log. For its end, all times are negated."""

    time: int
    sessions: list[tuple[int, int]]  # those in use within a gap of it: a bin, as time // its width, and their number
    closest: list[Sighting]

    @classmethod
    def merged(cls, parts: Sequence[Self], gap: int) -> Self:
        time = min(part.time for part in parts)
        last_bin = (time + gap) // bin_width(gap)
        sessions: Counter[int] = Counter()
        for part in parts:
            sessions.update({index: count for index, count in part.sessions if index <= last_bin})
        closest = sorted(sighting for part in parts for sighting in part.closest if sighting.time < time + gap)
        return cls(time, sorted(sessions.items()), closest[:CLOSEST])


@dataclass(frozen=True)
class SessionEdges:
    """Of the rows of one run, or of some of them."""

    gap: int
    start: Edge
    end: Edge
    pauses: list[int]  # within the sessions in use, counted by length // the width of a bin
    ended_by_silence: int  # sessions in use
    longest: int  # from a session's first row to its last
    run: str | None = None  # once whole runs are merged, since each has edges of its own

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        gap = parts[0].gap
        return cls(
            gap,
            start=Edge.merged([part.start for part in parts], gap),
            end=Edge.merged([part.end for part in parts], gap),
            pauses=[sum(counts) for counts in zip(*(part.pauses for part in parts))],
            ended_by_silence=sum(part.ended_by_silence for part in parts),
            longest=max(part.longest for part in parts),
        )

    def cut(self) -> dict[str | None, float]:
        """The expected number of sessions in use that have rows beyond an edge: under None, and by segment.

        An edge's cuts are divided among the segments in proportion to their sessions among its `closest`.
        """
        expected: dict[str | None, float] = defaultdict(float)
        for edge in (self.start, self.end):
            at_edge = 0.0
            for index, sessions in edge.sessions:
                distance = index - edge.time // bin_width(self.gap)
                longer_pauses = sum(self.pauses[distance:])
                at_edge += sessions * longer_pauses / max(longer_pauses + self.ended_by_silence, 1)
            expected[None] += at_edge
            for sighting in edge.closest:
                for segment in sighting.segments:
                    expected[segment] += at_edge / len(edge.closest)
        return expected

    @property
    def safe_starts(self) -> tuple[str, str] | None:
        """A --starts-in for the sessions that are whole, even if they last as long as the longest; None if none are."""
        first = math.ceil((self.start.time + self.gap) / _SECOND)
        last = (-self.end.time - self.gap - self.longest) // _SECOND
        return (_as_text(first), _as_text(last)) if first < last else None


def bin_width(gap: int) -> int:
    """Rounded up, so that `BINS` of them cover the gap."""
    return (gap + BINS - 1) // BINS


def merged_edges(parts: Iterable[SessionEdges]) -> list[SessionEdges]:
    """One for each run."""
    parts = list(parts)
    of_runs = sorted((part for part in parts if part.run), key=lambda part: (part.start.time, part.run))
    of_batches = [part for part in parts if not part.run]
    if not of_batches:
        return of_runs
    return [*of_runs, SessionEdges.merged(of_batches)]


def of_run(edges: Iterable[SessionEdges], run: str) -> list[SessionEdges]:
    return [replace(part, run=run) for part in edges]


def segment_name(column: str, value: str | None) -> str:
    return repr((column, value))


def expected_cuts(edges: Iterable[SessionEdges]) -> dict[str | None, float]:
    """As `SessionEdges.cut`, over all runs."""
    total: dict[str | None, float] = defaultdict(float)
    for part in edges:
        for segment, cut in part.cut().items():
            total[segment] += cut
    return total


def harmful_cuts(cut: float, sessions: float) -> int:
    """About how many of the `sessions` the edges cut; 0 if they are too few to matter."""
    return round(cut) if cut > max(_FEWEST_TO_MATTER, _HARMLESS * math.sqrt(sessions)) else 0


def remedy_for_cuts(edges: Sequence[SessionEdges]) -> str:
    window = None if edges[0].run else edges[0].safe_starts
    if window:
        return f"Keep the whole ones with --starts-in {window[0]} {window[1]}."
    return "Pick a period with --starts-in, and read the files before and after it too."


def require_unsplit(edges: Sequence[SessionEdges]) -> None:
    """Refuses to merge runs if one is seen to go on with a session that another left open."""
    last_rows = defaultdict(list)
    for part in edges:
        for sighting in part.end.closest:
            last_rows[sighting.owner].append((-sighting.time, part.run))
    for part in edges:
        for sighting in part.start.closest:
            for time, run in last_rows[sighting.owner]:
                if 0 < sighting.time - time < part.gap:
                    raise InputError(
                        f"{run} and {part.run} each hold a part of one session, at {_as_text(time // _SECOND)}, which "
                        "would count as two. Give each run its own --starts-in, and the files before and after it too."
                    )


def _as_text(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
