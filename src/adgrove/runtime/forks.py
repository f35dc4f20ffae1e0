"""What must not carry over into a forked process: random draws, held locks and Polars' threads."""

import os
import re
import threading
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np

from adgrove.errors import AdgroveError


class Lock:
    """A lock that is free in a fork and in a copy, where no thread would ever release it."""

    def __init__(self) -> None:
        self.renew()
        _to_renew.add(self)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def renew(self) -> None:
        self._lock = threading.Lock()


class Draws:
    """Random numbers that no fork shares, since two that drew alike would log false propensities.

    With a seed, a copy resumes the same draws, and each fork has repeatable ones of its own.
    """

    def __init__(self, seed: int | None, state: dict[str, Any] | None = None) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)
        if state is not None:
            self.rng.bit_generator.state = state
        _to_renew.add(self)

    def __reduce__(self) -> tuple[type[Self], tuple[int | None, dict[str, Any] | None]]:
        return type(self), (self.seed, self.state)

    @property
    def state(self) -> dict[str, Any] | None:
        """Where the draws have got to, if they are seeded."""
        return None if self.seed is None else dict(self.rng.bit_generator.state)

    def renew(self) -> None:
        seed = None if self.seed is None else [self.seed, *_process.ancestry]
        self.rng = np.random.default_rng(seed)


def require_polars() -> None:
    """Call this before work on tables. A fork lacks Polars' threads, and would wait for them."""
    if _process.lost_polars:
        raise AdgroveError(
            "This process was forked after its parent had used Polars, which would hang here. It "
            "can choose for dicts of plain values, but cannot learn or read tables. Start it with "
            "multiprocessing's 'spawn' or 'forkserver', or fork before reading any table."
        )
    _process.used_polars = True


class _Process:
    def __init__(self) -> None:
        self.ancestry: list[int] = []  # Which child it is of its parent, and so on up.
        self.forks = 0
        self.used_polars = self.lost_polars = False

    def before_fork(self) -> None:
        self.forks += 1
        self.used_polars = self.used_polars or _runs_polars_threads()

    def in_child(self) -> None:
        self.ancestry.append(self.forks)
        self.lost_polars = self.used_polars
        for own in list(_to_renew):
            own.renew()


def _runs_polars_threads() -> bool:
    """Whether the caller's own queries have started them. Only Linux lists threads by name.

    Each names itself when it first runs, so on a busy machine only some have their names yet.
    """
    for thread in Path("/proc/self/task").glob("*"):
        try:
            if re.fullmatch(rb"polars-\d+\n", (thread / "comm").read_bytes()):
                return True
        except (FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            continue
    return False


_process = _Process()
_to_renew: weakref.WeakSet[Lock | Draws] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(before=_process.before_fork, after_in_child=_process.in_child)
