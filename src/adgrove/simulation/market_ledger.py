"""The bills of a simulated market."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adgrove.budgets.auction import split_charge
from adgrove.money import MICROS
from adgrove.runtime.arrays import Ints

HOUR_S = 3600
DAY_S = 24 * HOUR_S


@dataclass(frozen=True, eq=False)
class MarketResult:
    """A click counts in the hour when its ad was shown."""

    visitors: int
    ads: int
    clicks: int
    waived_clicks: int  # Those charged in part or not at all, because the budget was spent.
    optimum_micros: int  # An upper bound on expected revenue, knowing the rates and the queries.
    advertisers: list[str]
    budget_micros: Ints
    billed_micros: Ints  # Advertisers x days x hours.
    waived_micros: Ints  # Advertisers x days.

    @property
    def revenue_micros(self) -> int:
        return int(self.billed_micros.sum())

    @property
    def ratio(self) -> float:
        return self.revenue_micros / self.optimum_micros if self.optimum_micros else 1.0

    def to_dict(self) -> dict[str, Any]:
        return {
            "simulated": True,
            "visitors": self.visitors,
            "ads": self.ads,
            "clicks": self.clicks,
            "waived_clicks": self.waived_clicks,
            "revenue": self.revenue_micros / MICROS,
            "waived": int(self.waived_micros.sum()) / MICROS,
            "optimum": self.optimum_micros / MICROS,
            "ratio": self.ratio,
            "advertisers": {
                name: {
                    "daily_budget": int(self.budget_micros[at]) / MICROS,
                    "billed": (self.billed_micros[at].sum(axis=1) / MICROS).tolist(),
                    "waived": (self.waived_micros[at] / MICROS).tolist(),
                    "billed_by_hour": (self.billed_micros[at] / MICROS).tolist(),
                }
                for at, name in enumerate(self.advertisers)
            },
        }


class SimulatedLedger:
    def __init__(self, advertisers: list[str], budget_micros: Ints, days: int) -> None:
        self._advertisers, self._budgets = advertisers, budget_micros
        self._billed = np.zeros((len(advertisers), days, 24), np.int64)
        self._waived = np.zeros((len(advertisers), days), np.int64)
        self.ads = self._clicks = self._waived_clicks = 0

    def bill(self, advertiser: int, shown_s: float, price_micros: int) -> int:
        """Charge a click to the day when its ad was shown, and return that day's bill."""
        day, hour = divmod(int(shown_s // HOUR_S), 24)
        billed = int(self._billed[advertiser, day].sum())
        charged, waived = split_charge(price_micros, int(self._budgets[advertiser]) - billed)
        self._billed[advertiser, day, hour] += charged
        self._waived[advertiser, day] += waived
        self._clicks += 1
        self._waived_clicks += waived > 0
        return billed + charged

    def result(self, visitors: int, optimum_micros: int) -> MarketResult:
        counts = (visitors, self.ads, self._clicks, self._waived_clicks, optimum_micros)
        return MarketResult(*counts, self._advertisers, self._budgets, self._billed, self._waived)
