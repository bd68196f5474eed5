"""The exchange through the runner's shuffle, and the base of the one through files.

A `Sender` turns batches into values keyed by partition. The runner groups them by key, and `Exchange.fetch` turns one
partition's values back into `Steps`. Here the values are blobs, compressed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Protocol

from ope_beam.batching import Gatherer
from ope_beam.checking.steps import Steps
from ope_beam.exchange import blobs
from ope_beam.exchange.partitions import split

Keyed = Iterable[tuple[int, bytes]]  # values, each with its partition
_SENT_TOGETHER = 64_000_000  # bytes


class Sender(Protocol):
    """For one bundle."""

    def send(self, steps: Steps, partitions: int) -> Keyed: ...

    def rest(self) -> Keyed:
        """All that it still holds."""


class _BlobSender:
    """A blob has a fixed cost, so it holds batches back until their parts can share one."""

    def __init__(self) -> None:
        self.waiting: Gatherer[tuple[Steps, int]] = Gatherer(lambda batch: batch[0].table.nbytes, _SENT_TOGETHER)

    def send(self, steps: Steps, partitions: int) -> Keyed:
        is_full = self.waiting.add((steps, partitions))
        return self.rest() if is_full else ()

    def rest(self) -> Iterator[tuple[int, bytes]]:
        alike = defaultdict(list)
        for steps, partitions in self.waiting.take():
            alike[steps.table.schema.remove_metadata(), partitions].append(steps)
        for (_, partitions), batches in alike.items():
            for partition, part in split(Steps.joined(batches), partitions):
                yield partition, blobs.write(part, "lz4").to_pybytes()


class Exchange:
    def sender(self) -> Sender:
        return _BlobSender()

    def fetch(self, values: Iterable[bytes]) -> Iterable[Steps]:
        """A partition's parts, from its values."""
        return map(blobs.read, values)


class Fetched(Exchange):
    """For partitions whose values have been opened already."""

    def fetch(self, values: Iterable[Steps]) -> Iterable[Steps]:  # type: ignore[override]
        return values
