"""What the commands that judge data share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.output import say

if TYPE_CHECKING:
    from adgrove.reports.pages import Result

Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL",
        help="Looks like a leak, but was known before the offer. May be repeated.",
        rich_help_panel="Columns of the log",
    ),
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a self-contained page.")
]


def save_report(result: "Result", path: Path, *sources: Path) -> None:
    from adgrove.reports.pages import write_report

    write_report(result, path, " and ".join(source.name for source in sources))
    say(f"Wrote the report to {path}.")
