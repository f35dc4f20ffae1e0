"""`adgrove serve`."""

import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from adgrove.cli.output import say
from adgrove.cli.service_options import (
    DEFAULT_DATA,
    Data,
    Database,
    refuse_windows,
    wait_for_ctrl_c,
)


def serve(
    data: Data = DEFAULT_DATA,
    db: Database = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that serve.")] = 1,
    retention_days: Annotated[
        int | None,
        typer.Option(
            min=1, max=36_500, help="Delete older decisions. Billing records always stay."
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeat the same draws.")] = None,
    keep_alive_s: Annotated[
        int, typer.Option(min=1, help="Keep an idle connection longer than your proxy does.")
    ] = 620,
) -> None:
    """Run the decision service."""
    refuse_windows()
    from adgrove.service.config import Config
    from adgrove.service.process.supervisor import running
    from adgrove.store.opening import Location

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    del sys.argv[1:]  # Some Pythons put them, password and all, on a child's command line.
    config = Config(Location(data, db), host, port, workers, retention_days, seed, keep_alive_s)
    with suppress(KeyboardInterrupt), running(config) as service:
        say(f"The store is {service.store}.")
        if service.keys.file:
            say(f"The keys are in {service.keys.file}.")
        say(f"Serving on {service.url}")
        wait_for_ctrl_c()
