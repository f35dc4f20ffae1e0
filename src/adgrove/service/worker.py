"""One HTTP worker process."""

import gc
import logging
import socket
from contextlib import closing, suppress
from ctypes import c_int64
from multiprocessing.connection import Connection

import uvicorn
import uvloop

from adgrove.engine.market import warm_up
from adgrove.service.app import App
from adgrove.service.config import Config, Keys
from adgrove.service.node import Node
from adgrove.service.processes import become_child
from adgrove.service.protocol import protocol_for

_GRACE_S = 10
_KEEP_ALIVE_S = 75  # Longer than proxies keep an idle connection, so that they close it first.


def run(
    config: Config, keys: Keys, listener: socket.socket, bell: c_int64, ready: Connection
) -> None:
    become_child()
    logging.getLogger("adgrove").setLevel(logging.INFO)  # To explain the wait of a first start.
    with suppress(KeyboardInterrupt):
        warm_up()
        uvloop.run(_serve(config, keys, listener, bell, ready))


async def _serve(
    config: Config, keys: Keys, listener: socket.socket, bell: c_int64, ready: Connection
) -> None:
    with closing(config.location.open()) as store:
        node = Node(store, seed=config.seed, bell=bell)
        await node.load()
        node.start_chores()
        settings = uvicorn.Config(
            App(node, keys),
            http=protocol_for(node, keys),
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_GRACE_S,
        )
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000)
        ready.send(True)
        await _Server(settings, node).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, settings: uvicorn.Config, node: Node) -> None:
        super().__init__(settings)
        self._node = node

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self._node.close()
