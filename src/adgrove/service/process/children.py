"""The service's child processes."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from ctypes import c_int64
from multiprocessing import forkserver, resource_tracker

CONTEXT = multiprocessing.get_context("forkserver")
# Imported once, so that a worker that dies is replaced at once.
CONTEXT.set_forkserver_preload(["adgrove.service.process.worker_process"])


def start_fork_server() -> None:
    """Call it before starting a child. The server inherits a block on Ctrl-C, and passes it on.

    Otherwise Ctrl-C would end it, or a child that is starting, with a traceback.
    """
    resource_tracker.ensure_running()  # First, since starting it would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def become_child() -> None:
    """Log to stderr, and end with the parent, so that a killed service frees its port.

    Ctrl-C is left to the parent. Import Polars first, since it would install a handler of its own.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # For uvicorn's graceful stop.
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
