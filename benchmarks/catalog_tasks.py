"""A simulated shop with thousands of products, and the true click rate of every candidate.

A rate depends on the product's brand, price and hidden quality, on the visitor's liking for its
category and its price, and on a match of hidden tastes that no column gives away. Part of it is
multiplied, and the rate is capped, so it has the form of none of the models that are compared.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

KINDS = {
    "described": "Products have a category, a brand and a price",
    "scored": "The same, and candidates carry the search engine's relevance",
    "fresh": "The same attributes, and each product is on sale for a fifth of the run",
    "bare": "300 products with no attributes",
}
CANDIDATES, REQUESTS = 30, 40_000
_SHOPPERS, _CATEGORIES, _BRANDS, _COUNTRIES, _TASTES = 20_000, 12, 150, 6, 4


@dataclass(frozen=True)
class Task:
    contexts: pl.DataFrame
    products: pl.DataFrame  # Their attributes. It has no columns in `bare`.
    candidates: np.ndarray  # requests x candidates
    relevance: np.ndarray | None
    rates: np.ndarray
    clicks: np.ndarray

    @property
    def product_count(self):
        return int(self.candidates.max()) + 1

    def gain(self, picks):
        """Expected clicks beyond those of a random candidate."""
        return (self.rates[np.arange(len(picks)), picks] - self.rates.mean(axis=1)).sum()


def make_task(kind, seed):
    rng, count = np.random.default_rng(seed), 300 if kind == "bare" else 3_000
    category, brand = rng.integers(_CATEGORIES, size=count), rng.zipf(1.3, count) % _BRANDS
    cost, style = rng.normal(size=count), rng.normal(size=(count, _TASTES))
    quality = rng.normal(0, 0.5, count) + rng.normal(0, 0.4, _BRANDS)[brand] - 0.15 * cost**2
    country, favorite = (rng.integers(n, size=_SHOPPERS) for n in (_COUNTRIES, _CATEGORIES))
    age, wealth = rng.normal(size=(2, _SHOPPERS))
    tastes = np.column_stack([age, rng.normal(size=(_SHOPPERS, _TASTES - 1))])

    who = rng.integers(_SHOPPERS, size=(REQUESTS, 1))
    what = _candidates(rng, count, kind == "fresh")
    match = np.einsum("rt,rct->rc", tastes[who[:, 0]], style[what]) / np.sqrt(_TASTES)
    by_country = rng.normal(0, 0.3, (_COUNTRIES, _CATEGORIES))[country[who], category[what]]
    appeal = quality[what] + 0.35 * wealth[who] * cost[what] + by_country + 0.6 * match
    rates = 0.4 * np.tanh(0.04 * np.exp(appeal) * (1 + 2 * (favorite[who] == category[what])))

    shoppers = pl.DataFrame(
        {
            "country": [f"country {own}" for own in country],
            "last_category": [f"category {own}" for own in favorite],
            "age": np.round(45 + 12 * age),
            "spent": np.round(100 * np.exp(wealth + rng.normal(0, 0.5, _SHOPPERS)), 2),
            "device": rng.choice(["phone", "tablet", "desktop"], _SHOPPERS),
        }
    )
    products = pl.DataFrame(
        {
            "category": [f"category {own}" for own in category],
            "brand": [f"brand {own}" for own in brand],
            "price": np.round(30 * np.exp(cost), 2),
        }
    )
    relevance = np.exp(match + rng.normal(0, 0.7, match.shape)) if kind == "scored" else None
    products = pl.DataFrame() if kind == "bare" else products
    return Task(
        shoppers[who[:, 0]], products, what, relevance, rates, rng.random(what.shape) < rates
    )


def _candidates(rng, count, come_and_go):
    on_sale = count // 5 if come_and_go else count
    drawn = np.array([rng.choice(on_sale, CANDIDATES, replace=False) for _ in range(REQUESTS)])
    return drawn + np.linspace(0, count - on_sale, REQUESTS).astype(int)[:, None]
