"""The service's child processes."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from ctypes import c_int64

CONTEXT = multiprocessing.get_context("forkserver")
# Imported once, so that a worker that dies is replaced at once.
CONTEXT.set_forkserver_preload(["adgrove.service.process.worker_process"])


def become_child() -> None:
    """Log to stderr, and end with the parent, so that a killed service frees its port.

    Ctrl-C is left to the parent. Import Polars first, since it would install a handler of its own.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.basicConfig(format="%(message)s")
    threading.Thread(target=_follow_parent, daemon=True).start()


def keep_raising(pulse: c_int64) -> None:
    """Raise a number in shared memory every second, to show the parent that this process runs."""

    def repeat() -> None:
        while True:
            pulse.value += 1
            time.sleep(1)

    threading.Thread(target=repeat, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
