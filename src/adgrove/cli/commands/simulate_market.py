"""`adgrove simulate-market`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.bidding import Slots
from adgrove.cli.common_options import AsJson, Seed
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError
from adgrove.money import format_rounded

if TYPE_CHECKING:
    from adgrove.allocation.readers.bid_file import BidOptions
    from adgrove.budgets.auction import Auction
    from adgrove.simulation.market_ledger import MarketResult
    from adgrove.tables import ReadOptions

_HOURS = (6, 12, 18, 24)


@reads_files
def simulate_market(
    auction: "Auction",
    bidding: "BidOptions",
    reading: "ReadOptions",
    bids: Annotated[
        Path | None,
        typer.Argument(
            metavar="[BIDS]", help="Bids, daily budgets and true click rates. Made up if left out."
        ),
    ] = None,
    days: Annotated[int, typer.Option(help="Days to simulate.")] = 2,
    visitors: Annotated[int, typer.Option(help="Queries a day.")] = 50_000,
    click_delay: Annotated[float, typer.Option(help="Mean seconds from an ad to its click.")] = 60,
    pacing: Annotated[str, typer.Option(metavar="NAME", help="even or asap.")] = "even",
    slots: Slots = 1,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate daily budgets with unknown click rates and late clicks."""
    from adgrove.allocation.readers.bid_file import BidOptions, read_bids
    from adgrove.simulation import market_simulator

    if bids is None and bidding != BidOptions():
        raise AdgroveError("The options for reading BIDS need a BIDS file.")
    result = market_simulator.simulate_market(
        read_bids(bids, bidding, reading) if bids else None,
        days=days,
        visitors=visitors,
        click_delay_s=click_delay,
        pacing=pacing,
        slots=slots,
        auction=auction,
        seed=seed,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        _print(result)


def _print(result: "MarketResult") -> None:
    billed_so_far = result.billed_micros.cumsum(axis=2).mean(axis=1)
    rows = [
        [
            name,
            format_rounded(int(result.budget_micros[at])),
            *(
                f"{billed_so_far[at, hour - 1] / max(result.budget_micros[at], 1):.0%}"
                for hour in _HOURS
            ),
            format_rounded(int(result.billed_micros[at].sum())),
            format_rounded(int(result.waived_micros[at].sum())),
        ]
        for at, name in enumerate(result.advertisers)
    ]
    print_table(
        "Simulated spend: the share of the budget used by each hour of a mean day, and totals",
        ["Advertiser", "Daily budget", *(f"{hour}:00" for hour in _HOURS), "Billed", "Waived"],
        rows,
    )
    print_text(
        f"\n{result.visitors:,} simulated visitors saw {result.ads:,} ads and made "
        f"{result.clicks:,} clicks, of which {result.waived_clicks:,} were waived in whole or part."
        f"\nRevenue is {format_rounded(result.revenue_micros)}, or {result.ratio:.1%} of the most "
        "that could be expected with the click rates and queries known."
    )
