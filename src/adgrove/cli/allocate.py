"""`adgrove allocate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adgrove.cli.figures import Report, save_report
from adgrove.cli.options import AsJson, Seed
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError
from adgrove.money import format_rounded, to_micros
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.budgets.comparison import Allocation
    from adgrove.budgets.rules import Auction
    from adgrove.tables import ReadOptions

_LISTED_ADVERTISERS = 200


def _option(panel: str, metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=panel)


def _column(what: str) -> Any:
    return _option("Reading BIDS", "COL", f"The column of {what}.")


Slots = Annotated[int, _option("Auction", "N", "The most ads for a query.")]
PositionWeights = Annotated[
    str, _option("Auction", "LIST", "Each slot's share of the click rate, such as 1,0.6,0.4.")
]
Pricing = Annotated[str, _option("Auction", "NAME", "bid, or second for second price.")]
Reserve = Annotated[str, _option("Auction", "AMOUNT", "The least price of a click.")]


@reads_files
def allocate(
    bids: Annotated[
        Path,
        typer.Argument(
            metavar="BIDS", help="Advertiser, keyword, bid, budget and, if known, click rate."
        ),
    ],
    queries: Annotated[
        Path,
        typer.Argument(metavar="QUERIES", help="One query a line, or columns query and time."),
    ],
    reading: "ReadOptions",
    algorithm: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="greedy, balance, msvv or paced. May be repeated."),
    ] = None,
    horizon: Annotated[
        int | None, typer.Option(help="Queries in the period.", show_default="all of them")
    ] = None,
    hours: Annotated[
        float | None,
        typer.Option(
            help="The period's length, for queries with times.", show_default="to the last"
        ),
    ] = None,
    assignments: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write one rule's ad for each query and slot."),
    ] = None,
    report: Report = None,
    slots: Slots = 1,
    position_weights: PositionWeights = "1",
    pricing: Pricing = "bid",
    reserve: Reserve = "0",
    draw_clicks: Annotated[
        bool, typer.Option("--draw-clicks", help="Charge for random clicks, not expected costs.")
    ] = False,
    advertiser: Annotated[str | None, _column("advertisers")] = None,
    keyword: Annotated[str | None, _column("keywords")] = None,
    bid: Annotated[str | None, _column("bids")] = None,
    budget: Annotated[str | None, _column("budgets")] = None,
    click_rate: Annotated[str | None, _column("click rates")] = None,
    budgets: Annotated[
        Path | None, _option("Reading BIDS", "FILE", "A table of advertisers and their budgets.")
    ] = None,
    default_budget: Annotated[
        str | None, _option("Reading BIDS", "AMOUNT", "For advertisers with no budget.")
    ] = None,
    default_bid: Annotated[
        str | None, _option("Reading BIDS", "AMOUNT", "For rows with no bid.")
    ] = None,
    default_click_rate: Annotated[
        float | None, _option("Reading BIDS", "RATE", "For rows with no click rate.")
    ] = None,
    keep: Annotated[
        str | None,
        _option("Reading BIDS", "WHICH", "Of conflicting bids: highest, lowest, first or last."),
    ] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Give a stream of queries to advertisers with budgets, and compare the rules."""
    from adgrove.budgets import comparison
    from adgrove.budgets.allocator import ALGORITHMS
    from adgrove.budgets.bid_file import BidOptions, read_bids
    from adgrove.budgets.query_file import read_queries
    from adgrove.tables import write_table

    names = [name.lower() for name in algorithm or (["paced"] if assignments else ALGORITHMS)]
    if assignments and len(set(names)) > 1:
        raise AdgroveError("--assignments takes one --algorithm.")
    for output in filter(None, (assignments, report)):
        require_writable(output, [bids, queries, budgets])
    if assignments and report and assignments.resolve() == report.resolve():
        raise AdgroveError("--assignments and --report name the same file.")
    auction = auction_from(position_weights, pricing, reserve)
    options = BidOptions(
        *(advertiser, keyword, bid, budget, click_rate),
        *(budgets, default_budget, default_bid, default_click_rate, keep),
    )
    result = comparison.allocate(
        read_bids(bids, options, reading),
        read_queries(queries, reading),
        names,
        slots=slots,
        horizon=horizon,
        period_s=None if hours is None else hours * 3600,
        auction=auction,
        draw_clicks=draw_clicks,
        assignments=assignments is not None,
        seed=seed,
    )
    if assignments and (table := result.algorithms[names[0]].assignments) is not None:
        write_table(table, assignments)
    if report:
        save_report(result, report, bids, queries)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_spend(result)
        _print_revenue(result)


def auction_from(position_weights: str, pricing: str, reserve: str) -> "Auction":
    from adgrove.budgets.rules import Auction

    try:
        weights = [float(weight) for weight in position_weights.split(",")]
    except ValueError:
        raise AdgroveError(
            f"--position-weights takes numbers such as 1,0.6,0.4, not {position_weights!r}."
        ) from None
    return Auction(weights, pricing, to_micros(reserve, "--reserve"))


def _print_spend(result: "Allocation") -> None:
    listed, title = list(range(len(result.advertisers))), "Spend"
    if len(listed) > _LISTED_ADVERTISERS:
        title = (
            f"Spend of the {_LISTED_ADVERTISERS} largest budgets (--json has all {len(listed):,})"
        )
        listed = (-result.budget_micros).argsort(kind="stable")[:_LISTED_ADVERTISERS].tolist()
    columns = [result.budget_micros, *(rule.spend_micros for rule in result.algorithms.values())]
    rows = (
        [result.advertisers[at], *(format_rounded(int(column[at])) for column in columns)]
        for at in listed
    )
    print_table(title, ["Advertiser", "Budget", *result.algorithms], rows)


def _print_revenue(result: "Allocation") -> None:
    rows = [
        [name, format_rounded(rule.revenue_micros), f"{rule.ratio:.4f}", f"{rule.unfilled:,}"]
        for name, rule in result.algorithms.items()
    ]
    print_table(
        f"Revenue from {result.queries:,} queries ({result.without_bidder:,} with no bidder)",
        ["Algorithm", "Revenue", "Ratio", "Unfilled queries"],
        [*rows, ["optimum (upper bound)", format_rounded(result.optimum_micros), "", ""]],
    )
    method = "the linear program" if result.optimum_exact else "a cheaper, looser bound"
    print_text(f"\nThe optimum knows every query in advance. It comes from {method}.")
