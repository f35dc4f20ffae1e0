"""The budgets that pay for an ad. There is one kind, and a charge touches up to three.

An *account* is an advertiser (`acme`), a campaign (`acme/spring`) or a campaign's total
(`acme/spring/total`). No id has a slash, so these names never clash. A *budget* is an account on
one of the advertiser's days, and a total has the one long day `ALL_TIME`.
"""

from functools import lru_cache
from typing import NamedTuple

from adgrove.money import MAX_UNITS, MICROS

ALL_TIME = "total"  # In place of a date. It sorts after every date.
NO_LIMIT = MAX_UNITS * MICROS  # In place of a budget that was not set.
THOUSAND = 1000  # The impressions that one bid pays for, in a campaign that is charged so.


class Budget(NamedTuple):
    account: str
    date: str  # In the advertiser's time zone.


def campaign_accounts(advertiser: str, campaign: str) -> tuple[str, str]:
    """Return the accounts of a campaign's days and of its total."""
    return f"{advertiser}/{campaign}", f"{advertiser}/{campaign}/{ALL_TIME}"


@lru_cache(4096)
def accounts_of(advertiser: str, campaign: str | None) -> tuple[str, ...]:
    """Return those that pay for an ad, the advertiser's first."""
    return (advertiser, *campaign_accounts(advertiser, campaign)) if campaign else (advertiser,)


@lru_cache(4096)
def budgets_of(advertiser: str, campaign: str | None, date: str) -> tuple[Budget, ...]:
    """Return the budget of each of `accounts_of`, for an ad shown on this date."""
    return tuple(map(Budget, accounts_of(advertiser, campaign), (date, date, ALL_TIME)))
