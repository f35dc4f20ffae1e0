"""Long Python work in a thread, beside threads that must answer quickly."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_TURN_S = 0.0005


def giving_way(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, and let go of the GIL every so often.

    A thread that wants the GIL would otherwise wait 5 ms, and a commit wants it once for each of
    its statements.
    """
    due_s = time.perf_counter() + _TURN_S
    for item in items:
        yield item
        if time.perf_counter() > due_s:
            time.sleep(1e-6)
            due_s = time.perf_counter() + _TURN_S
