"""Where independent pieces of long work run: in threads here, or on a cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    @property
    def size(self) -> int:
        """How many pieces run at once."""

    def map(
        self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield `work(shared, item)` for each item, in order. `shared` is sent only once."""


cluster: ContextVar[Workers | None] = ContextVar("cluster", default=None)
"""Set while a job runs on a cluster. Its pieces do not see it, so they run where they are."""


@dataclass(frozen=True)
class Threads:
    size: int = 1

    def map(
        self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        if min(self.size, len(items)) < 2:
            yield from (work(shared, item) for item in items)
            return
        pool = ThreadPoolExecutor(self.size)
        try:
            yield from in_order((pool.submit(work, shared, item) for item in items), self.size)
        finally:
            pool.shutdown(cancel_futures=True)


def in_order(futures: Iterable[Any], workers: int) -> Iterator[Any]:
    """Yield the futures' results, starting only a few ahead so that results never pile up."""
    started: deque[Any] = deque()
    for future in futures:
        started.append(future)
        if len(started) > 3 * workers:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
