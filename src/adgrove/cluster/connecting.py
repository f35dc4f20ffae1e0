"""Reaching a Dask scheduler, with one clear error if that fails."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from adgrove.errors import AdgroveError
from adgrove.runtime.extras import import_extra

CONNECT_SECONDS = 5
WORKER_SECONDS = 60
_ADDRESS = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})/?")


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield a client of a cluster whose workers all run this adgrove."""
    found = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if not found or int(found["port"]) >= 2**16:  # It is not repeated, as it may hold a password.
        raise AdgroveError(
            "The cluster's address must be that of a Dask scheduler, such as tcp://HOST:8786 or "
            "tls://HOST:8786, with no user, password or path."
        )
    distributed = import_extra("distributed", "cluster")
    try:
        client = distributed.Client(
            address.rstrip("/"), timeout=CONNECT_SECONDS, set_as_default=False
        )
    except (OSError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise AdgroveError(f"Cannot reach a Dask scheduler at {address}: {cause}.") from None
    with _silenced(logging.getLogger("distributed.client")), client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise AdgroveError(f"The cluster at {address} has no workers.") from None
        _require_same_version(client)
        try:
            yield client
        except distributed.KilledWorker:
            raise AdgroveError(
                f"The workers at {address} kept dying on this job, most likely for lack of memory."
            ) from None
        except distributed.client.FutureCancelledError as error:
            cause = error.reason.replace("-", " ")
            raise AdgroveError(f"The cluster at {address} dropped the job: {cause}.") from None
        except (distributed.comm.CommClosedError, distributed.client.ClosedClientError):
            raise AdgroveError(f"The connection to the cluster at {address} was lost.") from None


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    """A client that loses its scheduler logs pages of tracebacks, beside the error it raises."""

    def nothing(_: logging.LogRecord) -> bool:
        return False

    logger.addFilter(nothing)
    try:
        yield
    finally:
        logger.removeFilter(nothing)


def _require_same_version(client: Any) -> None:
    own = version("adgrove")
    for worker, found in client.run(version, "adgrove", on_error="return").items():
        if found != own:
            has = f"adgrove {found}" if isinstance(found, str) else "no adgrove"
            raise AdgroveError(f"The worker at {worker} has {has}. Install adgrove {own} on each.")
