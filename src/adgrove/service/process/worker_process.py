"""One HTTP worker process."""

import asyncio
import gc
import logging
import resource
import socket
import sys
from contextlib import closing, suppress
from ctypes import c_int64
from multiprocessing.connection import Connection
from typing import Any

import uvicorn
import uvloop

from adgrove.engine.market import warm_up
from adgrove.errors import AdgroveError
from adgrove.service.config import Config, Keys
from adgrove.service.http.asgi import App
from adgrove.service.http.endpoints import error_response
from adgrove.service.http.protocol import protocol_for
from adgrove.service.process.children import become_child, keep_raising
from adgrove.service.worker import Worker
from adgrove.store.backend import StoreUnavailable
from adgrove.store.opening import Location

_RETRY_S = 0.5
_GRACE_S = 10
_OPEN_FILES = 10_240  # The most that every macOS allows.


def run(
    config: Config,
    keys: Keys,
    listener: socket.socket,
    alert: c_int64,
    ready: Connection,
    pulse: c_int64,
    is_replacement: bool,
) -> None:
    """`alert` is a shared number that a worker changes to make the others read the ledger."""
    become_child()
    keep_raising(pulse)
    logging.getLogger("adgrove").setLevel(logging.INFO)  # To explain the wait of a first start.
    warm_up()
    try:
        uvloop.run(_serve(config, keys, listener, alert, ready))
    except AdgroveError as error:
        logging.getLogger("adgrove").warning(str(error))
        if is_replacement:
            uvloop.run(_refuse_for_now(config.location, listener))
        sys.exit(1)


async def _serve(
    config: Config, keys: Keys, listener: socket.socket, alert: c_int64, ready: Connection
) -> None:
    # At the defaults, collections take much of a large catalog's load. Decisions wait for each, so
    # the middle generation is kept small.
    gc.set_threshold(10_000, 1, 100)
    with closing(config.location.open()) as store:
        worker = Worker(store, store.now, config.seed, alert)
        await worker.load()
        worker.start_chores()
        protocol = protocol_for(worker, _allow_connections())
        app = App(worker, keys)
        settings = _settings(app, http=protocol, timeout_keep_alive=config.keep_alive_s)
        # What is loaded by now stays, so spare the garbage collector from visiting it again.
        gc.collect()
        gc.freeze()
        ready.send(True)
        await _Server(settings, worker).serve([listener])


async def _refuse_for_now(location: Location, listener: socket.socket) -> None:
    """Answer 503 until the store opens, or callers would wait on a socket that nobody reads."""
    server = uvicorn.Server(_settings(error_response(StoreUnavailable())))
    serving = asyncio.create_task(server.serve([listener]))
    while not server.should_exit:
        await asyncio.sleep(_RETRY_S)
        with suppress(AdgroveError):
            (await asyncio.to_thread(location.open)).close()
            server.should_exit = True
    await serving


def _allow_connections() -> int:
    """Raise the limit on open files, and return how many of them may be connections."""
    files, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = max(files, min(ceiling, _OPEN_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, ceiling))
    return files * 3 // 4


def _settings(app: Any, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
        **more,
    )


class _Server(uvicorn.Server):
    def __init__(self, settings: uvicorn.Config, worker: Worker) -> None:
        super().__init__(settings)
        self._worker = worker

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self._worker.close()
