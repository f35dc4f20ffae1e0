"""`adgrove export`, `backup`, `restore` and `move`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from adgrove.cli.common_options import AsJson
from adgrove.cli.output import print_json, print_text
from adgrove.cli.service_options import (
    DEFAULT_DATA,
    Data,
    Database,
    refuse_windows,
)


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
