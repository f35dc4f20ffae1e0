"""The options of the commands that read bids and run an auction."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adgrove.errors import AdgroveError
from adgrove.money import to_micros

if TYPE_CHECKING:
    from adgrove.allocation.readers.bid_file import BidOptions
    from adgrove.budgets.auction import Auction


def _selling(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Auction")


def _bids(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Reading BIDS")


Slots = Annotated[int, _selling("N", "The most ads for a query.")]


def auction_options(
    position_weights: Annotated[
        str, _selling("LIST", "Each slot's share of the click rate, such as 1,0.6,0.4.")
    ] = "1",
    pricing: Annotated[str, _selling("NAME", "bid, or second for second price.")] = "bid",
    reserve: Annotated[str, _selling("AMOUNT", "The least price of a click.")] = "0",
) -> "Auction":
    from adgrove.budgets.auction import Auction

    try:
        weights = [float(weight) for weight in position_weights.split(",")]
    except ValueError:
        raise AdgroveError(
            f"--position-weights takes numbers such as 1,0.6,0.4, not {position_weights!r}."
        ) from None
    return Auction(weights, pricing, to_micros(reserve, "--reserve"))


def bid_options(
    advertiser: Annotated[str | None, _bids("COL", "The column of advertisers.")] = None,
    keyword: Annotated[str | None, _bids("COL", "The column of keywords.")] = None,
    bid: Annotated[str | None, _bids("COL", "The column of bids.")] = None,
    budget: Annotated[str | None, _bids("COL", "The column of budgets.")] = None,
    click_rate: Annotated[str | None, _bids("COL", "The column of click rates.")] = None,
    match_type: Annotated[str | None, _bids("COL", "The column of match types.")] = None,
    budgets: Annotated[Path | None, _bids("FILE", "A table of advertisers and budgets.")] = None,
    default_budget: Annotated[str | None, _bids("AMOUNT", "For advertisers with none.")] = None,
    default_bid: Annotated[str | None, _bids("AMOUNT", "For rows with no bid.")] = None,
    default_click_rate: Annotated[float | None, _bids("RATE", "For rows with no rate.")] = None,
    keep: Annotated[
        str | None, _bids("WHICH", "Of conflicting bids: highest, lowest, first or last.")
    ] = None,
) -> "BidOptions":
    from adgrove.allocation.readers.bid_file import BidOptions

    return BidOptions(
        advertiser=advertiser,
        keyword=keyword,
        bid=bid,
        budget=budget,
        click_rate=click_rate,
        match_type=match_type,
        budgets=budgets,
        default_budget=default_budget,
        default_bid=default_bid,
        default_click_rate=default_click_rate,
        keep=keep,
    )
