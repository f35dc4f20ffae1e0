"""A Dask cluster's workers, as seen from the one that leads a job."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from adgrove.runtime.workers import Item, Result, Shared, in_order

_FIRST = 10  # The priority of handing out data, on which all other tasks wait.
_offered: dict[str, Any] = {}


class DaskWorkers:
    def __init__(self, client: Any, leader: str) -> None:
        self.client, self._leader, self._turns = client, leader, count()

    @property
    def size(self) -> int:
        return max(1, len(self._places()))

    def map(
        self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
    ) -> Iterator[Result]:
        places = self._places()
        with self.offered(shared) as data:
            # In turns, since Dask would otherwise queue every task beside the data.
            where = (places[next(self._turns) % len(places)] for _ in items)
            tasks = (
                self.submit(own, work, data, item) for own, item in zip(where, items, strict=True)
            )
            yield from in_order(tasks, len(places))

    def submit(self, worker: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """Prefer a worker. Another takes the task if that one is busy or gone."""
        return self.client.submit(
            work, *arguments, workers=[worker], allow_other_workers=True, pure=False
        )

    def beside_leader(self, work: Callable[..., Any], *arguments: Any) -> Any:
        only_here = {"workers": [self._leader], "priority": _FIRST}
        return self.client.submit(work, *arguments, **only_here, pure=False)

    @contextmanager
    def offered(self, value: Any) -> Iterator[Any]:
        """Yield a future that workers fetch from this one. Unlike scattered data, it can be made
        again after a loss, and is not copied here.
        """
        key = uuid.uuid4().hex
        _offered[key] = value
        try:
            yield self.beside_leader(_offer, key)
        finally:
            del _offered[key]

    def _places(self) -> list[str]:
        """Each worker once for each of its threads, in rounds."""
        threads = self.client.nthreads()
        rounds = range(max(threads.values()))
        return [worker for turn in rounds for worker in threads if turn < threads[worker]]


def _offer(key: str) -> Any:
    return _offered[key]
