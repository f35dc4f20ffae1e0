"""Ending a command soon after a signal, even while its threads are fitting or compiling."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_CLEANUP_S = 3.0


@contextmanager
def stopped_by(number: signal.Signals) -> Iterator[None]:
    """A signal that is ignored, as Ctrl-C is in a script's background job, stays ignored."""
    before = signal.getsignal(number)
    signal.signal(number, before if before is signal.SIG_IGN else _stop)
    try:
        yield
    finally:
        signal.signal(number, before)


def _stop(number: int, _: object) -> None:
    """Unwind, which removes unfinished files, but do not wait long for other threads."""
    signal.signal(number, signal.SIG_DFL)
    deadline = threading.Timer(_CLEANUP_S, os._exit, (128 + number,))
    deadline.daemon = True
    deadline.start()
    sys.exit(128 + number)
