"""`adgrove serve`, `export`, `backup` and `restore`."""

import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from adgrove.cli.options import AsJson
from adgrove.cli.output import print_json, print_text, say

DEFAULT_DATA = Path("adgrove-data")
Data = Annotated[Path, typer.Option(help="The folder of the store and the keys.")]
Database = Annotated[
    str | None,
    typer.Option("--db", envvar="ADGROVE_DB", help="The URL of a database outside that folder."),
]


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
) -> None:
    """Run the decision service."""
    from adgrove.service.config import Config
    from adgrove.service.supervisor import running
    from adgrove.store.opening import Location

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = Config(Location(data, db), host, port, workers, retention_days, seed)
    with suppress(KeyboardInterrupt), running(config) as service:
        if service.keys.file:
            say(f"The keys are in {service.keys.file}.")
        say(f"Serving on {service.url}")
        wait_for_ctrl_c()


def wait_for_ctrl_c() -> None:
    with suppress(KeyboardInterrupt):
        while True:  # One endless wait would sleep through a signal that another thread took.
            time.sleep(0.1)


def export(
    placement: Annotated[str, typer.Option(help="The placement whose log to write.")],
    output: Annotated[Path, typer.Option(help="The log to write: .csv, .tsv, .jsonl or .parquet.")],
    data: Data = DEFAULT_DATA,
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Write a placement's decisions whose click window has closed."""
    from adgrove.runtime.files import require_writable
    from adgrove.service import dataset
    from adgrove.store.opening import Location

    require_writable(output)
    with closing(Location(data, db).open()) as store:
        rows = dataset.export(store, placement, output, time.time())
    _report(as_json, f"Wrote {rows:,} rows to {output}.", rows=rows)


def backup(
    output: Annotated[Path, typer.Option(help="The file to write. It must not exist.")],
    data: Data = DEFAULT_DATA,
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Copy the whole store into one file, even while it serves."""
    from adgrove.store.opening import Location

    with closing(Location(data, db).open()) as store:
        store.back_up(output)
    size = output.stat().st_size
    _report(as_json, f"Wrote {size:,} bytes to {output}. It holds the keys.", bytes=size)


def restore(
    file: Annotated[Path, typer.Argument(help="A file from `adgrove backup`.")],
    data: Data = DEFAULT_DATA,
    as_json: AsJson = False,
) -> None:
    """Make a new store from a backup."""
    from adgrove.store import sqlite
    from adgrove.store.opening import FILE_NAME
    from adgrove.store.schema import MIGRATIONS

    sqlite.restore(file, data / FILE_NAME, len(MIGRATIONS))
    _report(as_json, f"Restored {file} into {data}.", data=str(data))


def _report(as_json: bool, text: str, **result: object) -> None:
    if as_json:
        print_json(result)
    else:
        print_text(text)
