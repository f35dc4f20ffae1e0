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
from queue import SimpleQueue


class FileLock:
    """While another process has the lock, a thread blocks in `flock` in the caller's place."""

    def __init__(self, file: int) -> None:
        self._file = file
        self._turn = threading.Lock()  # `flock` does not tell this process's threads apart.
        self._requests: SimpleQueue[Future[None] | None] = SimpleQueue()
        self.is_stuck = False  # A wait for another process ran out, and it still has the lock.
        threading.Thread(target=self._wait_for_callers, args=(file,), daemon=True).start()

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
        """The thread closes the file, since it may still be waiting on it."""
        self._requests.put(None)
        self._file = -1  # So that a late caller fails, and locks no other file of that number.

    def _lock_file(self, deadline_s: float) -> bool:
        """On failure, `_turn` is released, either now or once the other process unlocks."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except OSError:  # Usually another process has it. The thread reports any other cause.
            granted: Future[None] = Future()
        self._requests.put(granted)
        try:
            granted.result(deadline_s - time.monotonic())
        except TimeoutError:
            self.is_stuck = True
            if granted.cancel():
                return False
            self.is_stuck = False
            granted.result()
        return True

    def _wait_for_callers(self, file: int) -> None:
        while granted := self._requests.get():
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if granted.set_running_or_notify_cancel():
                    granted.set_exception(error)
                self._give_up_turn()
            else:
                if granted.set_running_or_notify_cancel():
                    granted.set_result(None)
                else:  # The caller has stopped waiting.
                    self._release(file)
        os.close(file)

    def _release(self, file: int) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)
        self._give_up_turn()

    def _give_up_turn(self) -> None:
        self.is_stuck = False
        self._turn.release()
