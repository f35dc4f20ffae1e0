"""What the commands that judge data share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.output import print_paragraphs, say
from adgrove.errors import AdgroveError

if TYPE_CHECKING:
    from adgrove.reports.pages import Result
    from adgrove.tables import LogColumns

Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COL",
        help="Looks like a leak, but was known before the offer. May be repeated.",
        rich_help_panel="Columns of the log",
    ),
]
Cost = Annotated[
    list[str] | None,
    typer.Option(metavar="OFFER=AMOUNT", help="What showing an offer costs. May be repeated."),
]
Value = Annotated[float, typer.Option(metavar="AMOUNT", help="What a unit of reward earns.")]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a self-contained page.")
]


def costs_of(pairs: list[str] | None) -> dict[str, float]:
    costs = {}
    for pair in pairs or ():
        name, _, amount = pair.rpartition("=")
        if name in costs:
            raise AdgroveError(f"--cost names {name!r} twice.")
        try:
            costs[name] = float(amount if name else "")
        except ValueError:
            raise AdgroveError(
                f"--cost takes OFFER=AMOUNT, as in mail=0.15, not {pair!r}."
            ) from None
    return costs


def input_files(log: list[Path], columns: "LogColumns") -> list[Path]:
    """Return the files that a command reads, and so must not write."""
    from adgrove.tables.formats.folders import each_file

    outcomes = [columns.outcomes] if isinstance(columns.outcomes, Path) else []
    return [*each_file(log), *(each_file(outcomes) if outcomes else ())]


def save_report(result: "Result", path: Path, *sources: Path) -> None:
    from adgrove.reports.pages import write_report

    names = [source.absolute().name for source in sources]
    listed = names if len(names) < 3 else [names[0], f"{len(names) - 1:,} more files"]
    write_report(result, path, " and ".join(listed))
    say(f"Wrote the report to {path}.")


def print_verdict(verdict: Iterable[str], briefing: Mapping[str, str]) -> None:
    print_paragraphs(". ".join(verdict), *(f"{title}: {text}" for title, text in briefing.items()))
