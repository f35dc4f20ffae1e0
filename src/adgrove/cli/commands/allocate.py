"""`adgrove allocate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.bidding import Slots
from adgrove.cli.common_options import AsJson, Seed
from adgrove.cli.judging import Report, print_verdict, save_report
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError
from adgrove.money import format_rounded
from adgrove.reports.glossary import RULES
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.allocation.readers.bid_file import BidOptions
    from adgrove.allocation.revenues import Allocation
    from adgrove.budgets.auction import Auction
    from adgrove.tables import ReadOptions

_LISTED_ADVERTISERS = 200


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
    auction: "Auction",
    bidding: "BidOptions",
    reading: "ReadOptions",
    algorithm: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="greedy, balance, msvv or paced. May be repeated."),
    ] = None,
    impressions: Annotated[
        str | None, typer.Option(metavar="COL", help="A row of QUERIES stands for this many.")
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
    draw_clicks: Annotated[
        bool, typer.Option("--draw-clicks", help="Charge for random clicks, not expected costs.")
    ] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Give a stream of queries to advertisers with budgets, and compare the rules."""
    from adgrove.allocation import comparison
    from adgrove.allocation.allocator import ALGORITHMS
    from adgrove.allocation.readers.bid_file import read_bids
    from adgrove.allocation.readers.query_file import read_queries
    from adgrove.reports import allocation_report
    from adgrove.tables import write_table
    from adgrove.tables.formats.folders import each_file

    names = [name.lower() for name in algorithm or (["paced"] if assignments else ALGORITHMS)]
    if assignments and len(set(names)) > 1:
        raise AdgroveError("--assignments takes one --algorithm.")
    inputs = [path for path in (bids, queries, bidding.budgets) if isinstance(path, Path)]
    for output in filter(None, (assignments, report)):
        require_writable(output, (file for path in inputs for file in each_file([path])))
    if assignments and report and assignments.resolve() == report.resolve():
        raise AdgroveError("--assignments and --report name the same file.")
    result = comparison.allocate(
        read_bids(bids, bidding, reading),
        read_queries(queries, reading, impressions),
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
        briefing = allocation_report.briefing(result) | {"Assumed": " ".join(result.assumptions)}
        print_verdict(allocation_report.verdict(result), briefing)
        _print_revenue(result)
        _print_spend(result)


def _print_spend(result: "Allocation") -> None:
    header, rows = result.spend_table(_LISTED_ADVERTISERS)
    every = len(result.advertisers)
    cut = f" of the {len(rows)} largest budgets (--json has all {every:,})"
    print_table(f"Spend{cut if len(rows) < every else ''}", header, rows)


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
    print_text("\n".join(f"{name}: {RULES[name]}" for name in result.algorithms))
