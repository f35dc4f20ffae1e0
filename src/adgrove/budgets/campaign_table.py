"""What one worker knows of every campaign. Its two budgets are rows of `Accounts.table`."""

import math
from dataclasses import dataclass

import numpy as np

from adgrove.budgets.keywords.index import KeywordIndex
from adgrove.budgets.keywords.keys import NO_KEYWORDS, Keywords
from adgrove.budgets.numbering import Numbering
from adgrove.budgets.payers import NO_LIMIT

NO_CAMPAIGN = -1  # In place of a campaign's number.
_ROW = np.dtype(
    [
        ("starts_s", np.float64),
        ("ends_s", np.float64),
        ("paced_from_s", np.float64),
        ("paced_micros", np.int64),  # What an even schedule spends from then until it ends.
        ("daily", np.int32),  # The row of its daily budget.
        ("total", np.int32),
        ("active", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True)
class CampaignTerms:
    """What its total budget had left at `paced_from_s` is spread evenly over its dates."""

    id: str
    advertiser: str
    daily_budget_micros: int = NO_LIMIT
    total_budget_micros: int = NO_LIMIT
    starts_s: float = -math.inf
    ends_s: float = math.inf
    paused: bool = False
    negative: Keywords = NO_KEYWORDS
    paced_from_s: float = 0.0
    billed_by_then_micros: int = 0


class CampaignTable:
    def __init__(self) -> None:
        self.table = np.zeros(16, _ROW)
        self.negatives = KeywordIndex()  # Its bidders are campaigns' numbers.
        self._numbering = Numbering()

    def number(self, campaign: str) -> int:
        """Return the campaign's place in `table`, where it is inactive until `put`."""
        number = self._numbering.number(campaign)
        if number == len(self.table):
            self.table = np.concatenate([self.table, np.zeros_like(self.table)])
        return number

    def put(self, campaign: CampaignTerms, daily_row: int, total_row: int) -> None:
        number = self.number(campaign.id)
        self._numbering.keep(campaign.id)
        self.table[number] = (
            campaign.starts_s,
            campaign.ends_s,
            max(campaign.starts_s, campaign.paced_from_s),
            campaign.total_budget_micros - campaign.billed_by_then_micros,
            daily_row,
            total_row,
            not campaign.paused,
        )
        self.negatives.put(number, campaign.negative)

    def delete(self, campaign: str, now_s: float) -> None:
        if (number := self._numbering.numbers.get(campaign)) is not None:
            self.table["active"][number] = False
            self.negatives.remove(number)
            self._numbering.retire(campaign, now_s)
