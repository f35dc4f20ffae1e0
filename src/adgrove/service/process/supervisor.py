"""Running the service: its socket, its workers and its background work."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from ctypes import c_int64
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from adgrove.errors import AdgroveError
from adgrove.service.config import Config, Keys
from adgrove.service.process.background import Background
from adgrove.service.process.children import CONTEXT, start_fork_server
from adgrove.service.process.key_setup import settle_keys
from adgrove.store.maintenance import proven_time

_BACKLOG = 2048
_STOP_S = 15
_WATCH_S = 0.2
_FROZEN_S = 20


@dataclass(frozen=True)
class Service:
    url: str
    keys: Keys
    store: str  # Its name.


@dataclass
class _Child:
    """A worker's process, as the main process sees it."""

    process: BaseProcess
    ready: Connection
    pulse: c_int64  # It rises for as long as the process runs.
    last_pulse: int = 0
    frozen_s: float = 0.0

    def kill_if_frozen(self) -> None:
        """A frozen worker may hold the store's write lock, which stops every other worker.

        This counts calls and not the clock, so that a pause of the whole machine kills nobody.
        """
        pulse = self.pulse.value
        is_still = 0 < pulse == self.last_pulse  # It is 0 while the process starts.
        self.last_pulse, self.frozen_s = pulse, self.frozen_s + _WATCH_S if is_still else 0.0
        if self.frozen_s > _FROZEN_S:
            logging.getLogger("adgrove").warning(f"A worker froze for {_FROZEN_S} s. Killing it.")
            self.process.kill()
            self.frozen_s = 0.0


@contextmanager
def running(config: Config) -> Iterator[Service]:
    """Serve in the background while the block runs. It starts once every worker is ready."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(config.host, config.port))
        store = stack.enter_context(closing(config.location.open(create=True)))
        config.location.clock.resume(proven_time.at_start(store), store.now())
        keys = settle_keys(store, config.location.data)
        workers = stack.enter_context(closing(_Workers(config, keys, listener)))
        workers.start()
        stack.enter_context(closing(Background(store, config))).start()
        stack.callback(workers.stop_replacing)  # First, since background work may be slow to end.
        host = f"[{config.host}]" if ":" in config.host else config.host
        yield Service(f"http://{host}:{listener.getsockname()[1]}", keys, store.name)


class _Workers:
    def __init__(self, config: Config, keys: Keys, listener: socket.socket) -> None:
        self._config, self._keys, self._listener = config, keys, listener
        self._workers: list[_Child] = []
        self._started = 0
        self._alert = CONTEXT.RawValue(c_int64)  # See `BudgetSync`.
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        start_fork_server()
        for _ in range(self._config.workers):
            self._workers.append(self._new())
        if not all(map(_gets_ready, self._workers)):
            raise AdgroveError("A worker failed to start. Its error is above.")
        self._watcher.start()

    def stop_replacing(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        self.stop_replacing()
        if self._watcher.is_alive():
            self._watcher.join()
        self._listener.close()
        for worker in self._workers:
            worker.process.terminate()
        for worker in self._workers:
            worker.process.join(_STOP_S)
            worker.process.kill()

    def _new(self) -> _Child:
        seed = self._config.seed
        config = replace(self._config, seed=None if seed is None else seed + self._started)
        is_replacement = self._started >= self._config.workers
        self._started += 1
        ready, signal = CONTEXT.Pipe(duplex=False)
        pulse = CONTEXT.RawValue(c_int64)
        arguments = (config, self._keys, self._listener, self._alert, signal, pulse, is_replacement)
        process = CONTEXT.Process(target=_work, args=arguments)
        with signal:
            process.start()
        return _Child(process, ready, pulse)

    def _watch(self) -> None:
        while not self._stopping.is_set():
            wait([worker.process.sentinel for worker in self._workers], _WATCH_S)
            for place, worker in enumerate(self._workers):
                worker.kill_if_frozen()
                # The pause lets a Ctrl-C, which workers get too, reach the main thread first.
                if not worker.process.is_alive() and not self._stopping.wait(0.1):
                    logging.getLogger("adgrove").warning(
                        f"A worker ended with status {worker.process.exitcode}. Starting another."
                    )
                    worker.ready.close()
                    self._workers[place] = self._new()


def _work(*arguments: Any) -> None:
    # Imported here, so that the main process never loads Numba.
    from adgrove.service.process.worker_process import run

    run(*arguments)


def _gets_ready(worker: _Child) -> bool:
    with suppress(EOFError):
        return bool(worker.ready.recv())
    return False


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise AdgroveError(f"Cannot listen on {host} port {port}: {cause}.") from error
