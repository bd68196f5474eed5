"""Gathers small items into lists, so that the fixed cost of handling a batch is paid once for several."""

from collections.abc import Callable, Iterable, Iterator


def gathered[T](items: Iterable[T], size_of: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Lists of consecutive items. Each is closed once its sizes add up to `limit`, so only the last may fall short."""
    gatherer = Gatherer(size_of, limit)
    for item in items:
        if gatherer.add(item):
            yield gatherer.take()
    if gatherer.items:
        yield gatherer.take()


class Gatherer[T]:
    """`gathered`, for a caller that is handed the items one at a time."""

    def __init__(self, size_of: Callable[[T], float], limit: float) -> None:
        self.size_of = size_of
        self.limit = limit
        self.items: list[T] = []
        self.size: float = 0

    def add(self, item: T) -> bool:
        """Returns whether the list is now full."""
        self.items.append(item)
        self.size += self.size_of(item)
        return self.size >= self.limit

    def take(self) -> list[T]:
        """Hands over the list, and starts an empty one."""
        items = self.items
        self.items = []
        self.size = 0
        return items
