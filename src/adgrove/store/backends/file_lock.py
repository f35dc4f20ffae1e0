"""A lock among threads and processes that wakes the next waiter at once, and has a timeout.

SQLite's own lock is polled with sleeps, and `flock` alone would wait forever for a frozen process.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import IO


class FileLock:
    def __init__(self, file: int) -> None:
        self._file = os.fdopen(file)
        self._turn = threading.Lock()  # `flock` does not tell this process's threads apart.
        self.is_stuck = False  # A wait for another process ran out, and it still has the lock.

    @contextmanager
    def held(self, timeout_s: float) -> Iterator[None]:
        deadline_s = time.monotonic() + timeout_s
        if not (self._turn.acquire(timeout=timeout_s) and self._lock_file(deadline_s)):
            raise TimeoutError("another writer has kept it locked for too long")
        try:
            yield
        finally:
            self._release(self._file)

    def close(self) -> None:
        self._file.close()

    def _lock_file(self, deadline_s: float) -> bool:
        """Unless this succeeds, the turn is given up, now or once the other process lets go."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            granted: Future[None] = Future()
        except OSError:
            self._turn.release()
            raise
        threading.Thread(target=self._wait, args=(granted,), daemon=True).start()
        try:
            granted.result(deadline_s - time.monotonic())
        except TimeoutError:
            self.is_stuck = True
            if granted.cancel():
                return False
            self.is_stuck = False
            granted.result()
        return True

    def _wait(self, granted: Future[None]) -> None:
        """Block in `flock`, and let go again if the caller has stopped waiting."""
        try:
            # A copy of the descriptor shares its lock, and stays valid after `close`.
            with os.fdopen(os.dup(self._file.fileno())) as copy:
                fcntl.flock(copy, fcntl.LOCK_EX)
                if granted.set_running_or_notify_cancel():
                    granted.set_result(None)
                else:
                    self._release(copy)
        except OSError as error:
            is_awaited = granted.set_running_or_notify_cancel()
            self.is_stuck = False
            self._turn.release()
            if is_awaited:
                granted.set_exception(error)

    def _release(self, file: IO[str]) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)
        self.is_stuck = False
        self._turn.release()
