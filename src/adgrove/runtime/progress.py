"""Progress of long work. The library reports it, and whoever listens draws it."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

Step = TypeVar("Step")

# Called with a label, the steps done and the steps in all.
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def tracked(steps: Iterable[Step], label: str, total: int) -> Iterator[Step]:
    """Yield `steps`, and tell the listener as each is finished."""
    report = listener.get()
    if report is None:
        yield from steps
        return
    report(label, 0, total)
    try:
        for done, step in enumerate(steps, 1):
            yield step
            report(label, done, total)
    finally:
        report(label, total, total)
