"""The process that trains, which is kept between trainings and yields the CPU to serving."""

import os
import threading
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from adgrove.service.process.children import CONTEXT, become_child
from adgrove.store.opening import Location

_NICENESS = 15


class Trainer:
    """It starts its process when it is first needed, and again if that has died."""

    def __init__(self, location: Location, stopping: threading.Event) -> None:
        self._location, self._stopping = location, stopping
        self._process: BaseProcess | None = None

    def train(self, placement: str, now_s: float, is_requested: bool) -> str | None:
        """Return why training failed, if it did. Give up waiting once the service is stopping."""
        if self._process is None or not self._process.is_alive():
            self._start()
        try:
            self._pipe.send((placement, now_s, is_requested))
            while not self._pipe.poll(0.1):
                if self._stopping.is_set():
                    return None
            return str(self._pipe.recv()) or None
        except (EOFError, OSError):
            return "Its process was killed, perhaps for lack of memory."

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        self.close()
        self._pipe, theirs = CONTEXT.Pipe()
        process = CONTEXT.Process(target=_serve_training, args=(self._location, theirs))
        with theirs:
            process.start()
        self._process = process


def _serve_training(location: Location, pipe: Connection) -> None:
    """Train each placement that arrives, and answer with the cause of any failure."""
    become_child()
    os.nice(_NICENESS)
    from adgrove.service.learning.retraining import retrain

    store = None
    while True:
        try:
            placement, now_s, is_requested = pipe.recv()
        except EOFError:
            return
        try:
            store = store or location.open()
            retrain(store, placement, now_s, is_requested)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")
        else:
            pipe.send("")
