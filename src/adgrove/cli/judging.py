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

    names = [source.absolute().name for source in sources]
    listed = names if len(names) < 3 else [names[0], f"{len(names) - 1:,} more files"]
    write_report(result, path, " and ".join(listed))
    say(f"Wrote the report to {path}.")
