"""Simulated instances of the AdWords problem, for the market simulator and the benchmarks."""

import numpy as np

from adgrove.allocation.bids import Bids
from adgrove.allocation.readers.query_file import Queries
from adgrove.money import MICROS
from adgrove.runtime.arrays import Ints

_CENT = MICROS // 100


def zipf_stream(keywords: int, queries: int, rng: np.random.Generator) -> Ints:
    popularity = 1 / np.arange(1, keywords + 1)
    return rng.choice(keywords, queries, p=popularity / popularity.sum())


def random_instance(
    *,
    advertisers: int = 50,
    keywords: int = 100,
    queries: int = 20_000,
    bidders: int = 7,
    funding: float = 1.0,
    order: str = "random",
    seed: int = 0,
) -> tuple[Bids, Queries]:
    """Draw queries by Zipf's law, and for each keyword up to `bidders` bids from 0.10 to 1.00.

    Budgets follow each advertiser's traffic, give or take 70%, and add up to `funding` times what
    the highest bids would pay. `order` is `random`, `sorted` by keyword, or `drifting` from one
    popularity ranking to another.
    """
    rng = np.random.default_rng(seed)
    stream = zipf_stream(keywords, queries, rng)
    if order == "sorted":
        stream = np.sort(rng.permutation(keywords)[stream])
    elif order == "drifting":
        moved = rng.random(queries) < np.linspace(0, 1, queries)
        stream = np.where(moved, rng.permutation(keywords)[stream], stream)
    drawn = rng.integers(advertisers, size=(keywords, bidders))
    pairs = np.unique(np.arange(keywords)[:, None] * advertisers + drawn)
    keyword, advertiser = np.divmod(pairs, advertisers)
    cents = rng.integers(10, 101, len(pairs))
    counts, highest = np.bincount(stream, minlength=keywords), np.zeros(keywords)
    np.maximum.at(highest, keyword, cents)
    reach = np.bincount(advertiser, counts[keyword] * cents, advertisers)
    shares = reach * rng.uniform(0.3, 1.7, advertisers)
    budgets = np.round(shares / shares.sum() * funding * (counts @ highest))
    return _instance(budgets * _CENT, keywords, keyword, advertiser, cents * _CENT, stream)


def triangular_instance(advertisers: int, budget: int) -> tuple[Bids, Queries]:
    """Return the worst case for any online rule: each round of queries has one bidder fewer."""
    keyword, leaves_after = np.triu_indices(advertisers)
    # Ties go to the first advertiser, so the one who stays longest comes first.
    advertiser = advertisers - 1 - leaves_after
    budgets, bids = np.full(advertisers, budget * MICROS), np.full(len(keyword), MICROS)
    stream = np.arange(advertisers).repeat(budget)
    return _instance(budgets, advertisers, keyword, advertiser, bids, stream)


def _instance(
    budgets: Ints, keywords: int, keyword: Ints, advertiser: Ints, bids: Ints, stream: Ints
) -> tuple[Bids, Queries]:
    texts = [f"keyword {number}" for number in range(keywords)]
    grouped = Bids.grouped(
        [f"advertiser {number}" for number in range(len(budgets))],
        budgets,
        {text: number for number, text in enumerate(texts)},
        keyword=keyword,
        advertiser=advertiser,
        bid_micros=bids,
        click_rate=np.ones(len(bids)),
    )
    return grouped, Queries(texts, stream.astype(np.int32), None)
