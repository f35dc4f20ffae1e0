"""The options that say how to read a file, and which of a log's columns plays which part."""

import functools
import inspect
import signal
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from adgrove.cli.bidding import auction_options, bid_options
from adgrove.cli.stopping import stopped_by

if TYPE_CHECKING:
    from adgrove.tables import LogColumns, ReadOptions


class _DecimalMark(StrEnum):
    point = "point"
    comma = "comma"


def _column(help: str) -> Any:
    return typer.Option(metavar="COL", help=help, rich_help_panel="Columns of the log")


def _shape(*flags: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *flags, metavar=metavar, help=help, rich_help_panel="Totals, events and gaps"
    )


def _file(*flags: str, help: str) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel="Unclear files", show_default=False)


def _columns(
    offer: Annotated[str, _column("The offer that was shown.")] = "offer",
    reward: Annotated[
        str | None, _column("The click (0 or 1) or the amount. COL=VALUE is 1 for that value.")
    ] = None,
    propensity: Annotated[str | None, _column("The probability of the offer shown.")] = None,
    eligible: Annotated[str | None, _column("The offers that could have been shown.")] = None,
    visitor: Annotated[str | None, _column("The visitor, if visitors return.")] = None,
    time: Annotated[str | None, _column("When the offer was shown.")] = None,
    ignore: Annotated[list[str] | None, _column("Not context. May be repeated.")] = None,
    impressions: Annotated[
        str | None, _shape(metavar="COL", help="A row totals this many showings.")
    ] = None,
    id: Annotated[
        list[str] | None,
        _shape(metavar="COL", help="Rows that share it are one showing. May be repeated."),
    ] = None,
    outcomes: Annotated[
        Path | None, _shape(metavar="FILE", help="Clicks or amounts, joined by --id.")
    ] = None,
    empty_as_zero: Annotated[
        bool, _shape("--empty-as-zero", help="An empty reward means no click.")
    ] = False,
    skip_empty: Annotated[
        bool, _shape("--skip-empty", help="Leave out rows with no offer, reward, time and so on.")
    ] = False,
) -> "LogColumns":
    from adgrove.tables import LogColumns

    return LogColumns(
        offer,
        reward,
        propensity,
        eligible,
        visitor,
        time,
        tuple(ignore or ()),
        impressions=impressions,
        id=tuple(id or ()),
        outcomes=outcomes,
        empty_as_zero=empty_as_zero,
        skip_empty=skip_empty,
    )


def _reading(
    decimal: Annotated[
        _DecimalMark | None, _file(help="The mark that starts the decimals.")
    ] = None,
    day_first: Annotated[
        bool | None, _file("--day-first/--month-first", help="How to read 03/04/2025.")
    ] = None,
    header: Annotated[
        bool | None, _file("--header/--no-header", help="With no header, columns are 1, 2, ...")
    ] = None,
    row_labels: Annotated[
        bool, _file("--row-labels", help="Rows start with a label that has no header.")
    ] = False,
    sheet: Annotated[str | None, _file(help="The sheet of a workbook.")] = None,
    pad_short_rows: Annotated[
        bool, _file("--pad-short-rows", help="Short rows end in empty cells.")
    ] = False,
    skip_bad_rows: Annotated[
        bool, _file("--skip-bad-rows", help="Leave out short, long or broken rows.")
    ] = False,
) -> "ReadOptions":
    from adgrove.tables import ReadOptions

    return ReadOptions(
        decimal=None if decimal is None else "." if decimal is _DecimalMark.point else ",",
        day_first=day_first,
        header=header,
        row_labels=row_labels,
        sheet=sheet,
        pad_short_rows=pad_short_rows,
        skip_bad_rows=skip_bad_rows,
    )


_GROUPS: dict[str, Callable[..., object]] = {
    "columns": _columns,
    "auction": auction_options,
    "bidding": bid_options,
    "reading": _reading,
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each of a command's parameters that is named in `_GROUPS` by that group's options."""
    own = inspect.signature(command).parameters
    groups = {name: _parameters(build) for name, build in _GROUPS.items() if name in own}
    parameters = [parameter for parameter in _parameters(command) if parameter.name not in groups]
    parameters += [parameter for group in groups.values() for parameter in group]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = _GROUPS[name](**{option.name: given.pop(option.name) for option in group})
        # This must follow the import of Polars, under whose handler a wait sleeps through Ctrl-C.
        with stopped_by(signal.SIGINT):
            command(**given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    # These classes are imported late, to keep --help quick.
    stand_ins = dict.fromkeys(("Auction", "BidOptions", "LogColumns", "ReadOptions"), object)
    hints = get_type_hints(function, localns=stand_ins, include_extras=True)
    return [
        parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints[parameter.name])
        for parameter in inspect.signature(function).parameters.values()
    ]
