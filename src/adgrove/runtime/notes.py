"""Notes for the user: said at once on the `adgrove` logger, and kept for the result's report."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_gatherers: ContextVar[tuple[list[str], ...]] = ContextVar("gatherers", default=())


def note(text: str) -> None:
    logging.getLogger("adgrove").info(text)
    for notes in _gatherers.get():
        notes.append(text)


def noted(texts: Iterable[str]) -> list[str]:
    """Say each note, and return them for a result to keep."""
    for text in (notes := list(texts)):
        note(text)
    return notes


@contextmanager
def gathered_notes() -> Iterator[list[str]]:
    """Yield a list that receives every note of this thread until the block ends."""
    notes: list[str] = []
    token = _gatherers.set((*_gatherers.get(), notes))
    try:
        yield notes
    finally:
        _gatherers.reset(token)
