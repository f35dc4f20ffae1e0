"""What `allocate` returns."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from adgrove.display import Displayed
from adgrove.money import MICROS, format_rounded
from adgrove.runtime.arrays import Ints


@dataclass(frozen=True, eq=False)
class RuleResult:
    revenue_micros: int
    ratio: float  # To the optimum.
    ads: int
    unfilled: int  # Queries that showed no ad.
    spend_micros: Ints  # By advertiser.
    revenue_over_time_micros: list[int]  # So far, at each of the comparison's `times`.
    assignments: pl.DataFrame | None

    @property
    def revenue(self) -> float:
        return self.revenue_micros / MICROS

    @property
    def revenue_over_time(self) -> list[float]:
        return [micros / MICROS for micros in self.revenue_over_time_micros]


@dataclass(frozen=True, eq=False)
class Allocation(Displayed):
    queries: int
    without_bidder: int
    advertisers: list[str]
    budget_micros: Ints
    optimum_micros: int  # An upper bound on any rule's expected revenue.
    optimum_exact: bool  # False where a cheaper, looser bound stands in for the linear program.
    times: list[float]  # Shares of the period.
    algorithms: dict[str, RuleResult]
    assumptions: list[str]
    notes: list[str]

    @property
    def optimum(self) -> float:
        return self.optimum_micros / MICROS

    def to_dict(self) -> dict[str, Any]:
        return {
            "queries": self.queries,
            "without_bidder": self.without_bidder,
            "optimum": self.optimum,
            "optimum_kind": "linear_program" if self.optimum_exact else "cheaper_bound",
            "budgets": self._by_advertiser(self.budget_micros),
            "times": self.times,
            "algorithms": {
                name: {
                    "revenue": result.revenue,
                    "ratio": result.ratio,
                    "ads": result.ads,
                    "unfilled": result.unfilled,
                    "spend": self._by_advertiser(result.spend_micros),
                    "revenue_over_time": result.revenue_over_time,
                }
                for name, result in self.algorithms.items()
            },
            "assumptions": self.assumptions,
            "notes": self.notes,
        }

    def spend_table(self, most: int) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows for people: the `most` largest budgets, and what each spent."""
        columns = [self.budget_micros, *(rule.spend_micros for rule in self.algorithms.values())]
        rows = [
            [self.advertisers[at], *(format_rounded(int(column[at])) for column in columns)]
            for at in (-self.budget_micros).argsort(kind="stable")[:most].tolist()
        ]
        return ["Advertiser", "Budget", *self.algorithms], rows

    def _by_advertiser(self, micros: Ints) -> dict[str, float]:
        return dict(zip(self.advertisers, (micros / MICROS).tolist(), strict=True))
