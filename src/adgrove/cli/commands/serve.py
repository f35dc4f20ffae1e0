"""`adgrove serve`, `export`, `backup`, `restore` and `move`."""

import re
import signal
import sys
import time
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from adgrove.cli.common_options import AsJson
from adgrove.cli.output import print_json, print_text, say
from adgrove.errors import AdgroveError

_IS_WINDOWS = sys.platform == "win32"


def refuse_windows() -> None:
    """Call it before importing the service or its store, which use modules that Windows lacks."""
    if _IS_WINDOWS:
        raise AdgroveError(
            "This command needs Linux or macOS, as the service does. On Windows, run it in WSL."
        )


def _refuse_stray_urls(db: str | None) -> str | None:
    """A URL in any other place would be quoted in an error, password and all."""
    for before, word in pairwise(sys.argv):
        if before != "--db" and re.match(r"(?!--db=).*postgres(ql)?://", word):
            raise AdgroveError("Give a database's URL to --db, or set ADGROVE_DB.")
    return db


DEFAULT_DATA = Path("adgrove-data")
Data = Annotated[Path, typer.Option(help="The folder of the store and the keys.")]
Database = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="ADGROVE_DB",
        metavar="URL",
        callback=_refuse_stray_urls,
        is_eager=True,
        help="A database outside that folder, such as postgresql://USER@HOST/NAME.",
    ),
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
    refuse_windows()
    from adgrove.runtime.files import require_writable
    from adgrove.service.learning import exporting
    from adgrove.store.opening import Location

    require_writable(output)
    with closing(Location(data, db).open()) as store:
        rows = exporting.export(store, placement, output, store.now())
    _report(as_json, f"Wrote {rows:,} rows from {store.name} to {output}.", rows=rows)


def backup(
    output: Annotated[Path, typer.Option(help="The file to write. It must not exist.")],
    data: Data = DEFAULT_DATA,
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Copy the whole store into one file, even while it serves."""
    refuse_windows()
    from adgrove.store.maintenance import transfer
    from adgrove.store.opening import Location

    with closing(Location(data, db).open()) as store:
        transfer.back_up(store, output)
    size = output.stat().st_size
    text = f"Wrote {size:,} bytes from {store.name} to {output}. It holds the keys."
    _report(as_json, text, bytes=size)


def restore(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A file from `adgrove backup`.")],
    data: Data = DEFAULT_DATA,
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Make a new store from a backup."""
    refuse_windows()
    from adgrove.store.maintenance import transfer
    from adgrove.store.opening import Location

    if _is_typed(context, "data") and not _is_typed(context, "db"):
        db = None  # ADGROVE_DB names the store in use, and this asks for another.
    location = Location(data, db)
    transfer.restore(file, location)
    target = str(location.file or "PostgreSQL") if db else str(data)
    _report(as_json, f"Restored {file} into {target}.", data=target)


def move(
    data: Annotated[Path, typer.Option(help="The folder of the store to move.")] = DEFAULT_DATA,
    db: Database = None,
    as_json: AsJson = False,
) -> None:
    """Move a stopped service's store into an empty PostgreSQL database, and check the totals."""
    refuse_windows()
    from adgrove.money import format_micros
    from adgrove.store.maintenance import transfer
    from adgrove.store.opening import FILE_NAME, Location

    decisions, clicks, billed_micros, models = transfer.move(data / FILE_NAME, Location(data, db))
    billed = format_micros(billed_micros)
    text = (
        f"Moved {decisions:,} decisions, {clicks:,} clicks, {models:,} model versions and bills of "
        f"{billed}. The totals agree. From now on, serve with the same --db or ADGROVE_DB."
    )
    _report(as_json, text, decisions=decisions, clicks=clicks, billed=billed, models=models)


def _is_typed(context: typer.Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name == "COMMANDLINE"


def _report(as_json: bool, text: str, **result: object) -> None:
    if as_json:
        print_json(result)
    else:
        print_text(text)
