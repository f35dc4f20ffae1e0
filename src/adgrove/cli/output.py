"""Results on stdout, and notes and progress on stderr. Users' text is never read as markup."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from adgrove.runtime import progress

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_QUIET_START_S = 0.5


def _plain(text: str) -> str:
    """Spell out characters that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda found: repr(found.group())[1:-1], text)


def say(text: str) -> None:
    """Print a note on stderr."""
    print(_plain(text), file=sys.stderr)


def print_text(text: str) -> None:
    print(_plain(text))


def print_paragraphs(*texts: str) -> None:
    """Print the sentences that lead a result. A terminal gets them apart from the notes above."""
    print_text("\n" * sys.stdout.isatty() + "\n\n".join(texts))


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose first column holds names and whose others hold figures."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(_plain(name), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    width = None if sys.stdout.isatty() else 1000
    print_text(f"\n{title}")
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class _Bars:
    """One bar for each piece of work under way. They vanish before a result is printed."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._display: Progress | None = None
        self._tasks: dict[str, TaskID] = {}

    def __call__(self, label: str, done: int, total: int) -> None:
        if done < total and time.monotonic() - self._started > _QUIET_START_S:
            self._show(label, done, total)
        elif self._display and label in self._tasks:
            self._display.remove_task(self._tasks.pop(label))
            if not self._tasks:
                self.close()

    def _show(self, label: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if self._display is None:
            self._display = Progress(console=Console(stderr=True), transient=True)
            self._display.start()
        if label not in self._tasks:
            self._tasks[label] = self._display.add_task(label, total=total)
        self._display.update(self._tasks[label], completed=done)

    def close(self) -> None:
        if self._display:
            self._display.stop()
            self._display = None


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notes and, in a terminal, its progress."""
    logger, notes, bars = logging.getLogger("adgrove"), _Notes(), _Bars()
    logger.setLevel(logging.INFO)
    logger.addHandler(notes)
    listening = progress.listener.set(bars if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        bars.close()
        progress.listener.reset(listening)
        logger.removeHandler(notes)
