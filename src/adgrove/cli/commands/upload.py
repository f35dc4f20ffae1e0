"""`adgrove upload`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adgrove.cli.common_options import AsJson
from adgrove.cli.output import print_json, print_table, print_text, say
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError

if TYPE_CHECKING:
    from adgrove.tables import ReadOptions

_TIMEOUT_S = 600.0
_CHANGES_SHOWN = 20
_OUTCOMES = ("added", "changed", "unchanged")


@reads_files
def upload(
    file: Annotated[Path, typer.Argument(help="A CSV or Excel file of offers and their bids.")],
    reading: "ReadOptions",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would change.")
    ] = False,
    url: Annotated[
        str, typer.Option(envvar="ADGROVE_URL", help="The service's address.")
    ] = "http://127.0.0.1:8000",
    key: Annotated[
        str | None, typer.Option(envvar="ADGROVE_ADMIN_KEY", help="An admin key.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Send a catalog file to a running service. All of it is saved, or none."""
    from adgrove.client import Client
    from adgrove.tables.csv.streams import unreadable_named

    if not key:
        raise AdgroveError("Set ADGROVE_ADMIN_KEY, as `source adgrove-data/keys.env` does.")
    with unreadable_named(file):
        content = file.expanduser().read_bytes()
    with Client(url, key, timeout_s=_TIMEOUT_S) as client:
        result = client.upload(content, dry_run=dry_run, name=file.name, **asdict(reading))
    if as_json:
        return print_json(result)
    for note in result["notes"]:
        say(note)
    for item in result["changes"][:_CHANGES_SHOWN]:
        print_text(_described(item))
    if more := len(result["changes"][_CHANGES_SHOWN:]) + result["omitted"]:
        print_text(f"And {more:,} more.")
    rows = [[kind, *(f"{result[own][kind]:,}" for own in _OUTCOMES)] for kind in result["added"]]
    print_table(f"{result['rows']:,} rows", ["", *_OUTCOMES], rows)
    return print_text("This was a dry run, so nothing was saved." if dry_run else "Saved.")


def _described(item: dict[str, Any]) -> str:
    old, new = item["old"], item["new"]
    if old is None:
        return f"New {item['kind']} {item['id']}"
    fields = (f"{name} {_short(old[name])} -> {_short(new[name])}" for name in new)
    return f"Changed {item['kind']} {item['id']}: {'; '.join(fields)}"


def _short(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:197]}..."
