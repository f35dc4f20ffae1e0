"""What sponsored products earn through a service worker at its defaults, beside simple rules.

Usage: python benchmarks/sponsored.py [products] [relevance] [bids]

Products, searches and clicks are simulated, and so is the clock. The worker has its real store,
levels and training schedule. Every rule gets the same searches, and hears of clicks as often.
Revenue is the bid x true click rate of what was shown, so that luck in clicks does not count.
"""

import asyncio
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import numpy as np
from sections import print_table, run_sections

from adgrove.service.learning.following import Follower
from adgrove.service.learning.retraining import retrain
from adgrove.service.learning.schedule import is_due
from adgrove.service.messages import DecisionRequest
from adgrove.service.worker import Worker
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.settings import AdvertiserSettings, OfferSettings, PlacementSettings
from adgrove.store.opening import Location
from adgrove.store.rollups import tally

PRODUCTS, SELLERS, CANDIDATES = 5_000, 200, 30
PERIODS, SEARCHES_IN_PERIOD = 4, 10_000
SEARCHES_IN_STEP, STEP_S = 250, 5  # 50 a second.
USUAL_RATE = 0.05


class Service:
    def __init__(self, store):
        self.store, self.now_s, self._follower = store, 1_750_000_000.0, Follower(store)
        self.worker = Worker(store, lambda: self.now_s, seed=1)

    async def show(self, candidates):
        """Return the offer shown for each list of candidates."""
        asked = (self.worker.decide(DecisionRequest("p", eligible=own)) for own in candidates)
        return [answer.offers[0] for answer in await asyncio.gather(*asked)]

    async def step(self, clicked):
        """Take the clicks, and do what the service does in the background."""
        self.now_s += 1
        await asyncio.gather(*(self.worker.outcomes.click(offer.token) for offer in clicked))
        self.now_s += STEP_S - 1
        await self.worker.exchange()
        self.worker.accounts.replan(self.now_s)
        tally.fold(self.store)
        with self.store.read() as db:
            trains = is_due(db, items.placement(db, "p"), self.now_s)
        if trains:
            retrain(self.store, "p", self.now_s, is_requested=False)
        self._follower.follow(self.now_s)
        await self.worker.catalog.sync()


@asynccontextmanager
async def service(bids, sellers):
    """Product n is the offer `pn`. Budgets never run short."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Location(Path(folder) / "data").open(True)) as store,
    ):
        running = Service(store)
        with store.write("books") as db:
            changes.put_placement(db, "p", PlacementSettings())
            for seller in set(sellers):
                settings = AdvertiserSettings("9000000")
                changes.put_advertiser(db, f"s{seller}", settings, running.now_s)
            for n, (bid, seller) in enumerate(zip(bids, sellers, strict=True)):
                offer = OfferSettings(advertiser=f"s{seller}", bid=f"{bid:.2f}")
                changes.put_offer(db, "p", f"p{n}", offer)
        await running.worker.load()
        yield running
        await running.worker.close()


async def revenues(bid_spread, rate_spread, relevance_spread=0.0, seed=0):
    """Return each rule's revenue for a search, by period. Spreads are those of logarithms."""
    rng, rows = np.random.default_rng(seed), np.arange(SEARCHES_IN_STEP)
    bids = np.maximum(rng.lognormal(-0.3, bid_spread, PRODUCTS).round(2), 0.01)
    rates = USUAL_RATE * rng.lognormal(-(rate_spread**2) / 2, rate_spread, PRODUCTS)
    shown, clicks = np.zeros((2, PRODUCTS))
    earned = {name: np.zeros(PERIODS) for name in ("adgrove", "smoothed", "highest bid")}
    async with service(bids, rng.integers(SELLERS, size=PRODUCTS).tolist()) as ours:
        for done in range(0, PERIODS * SEARCHES_IN_PERIOD, SEARCHES_IN_STEP):
            found = np.array([rng.choice(PRODUCTS, CANDIDATES, replace=False) for _ in rows])
            relevance, luck = rng.normal(size=found.shape).round(2), rng.random(found.shape)
            fit = np.exp(relevance_spread * relevance - relevance_spread**2 / 2)
            chances = np.minimum(rates[found] * fit, 0.9)
            offers = await ours.show(
                [
                    {"offer": f"p{n}", "relevance": value} if relevance_spread else f"p{n}"
                    for n, value in zip(*own, strict=True)
                ]
                for own in zip(found.tolist(), relevance.tolist(), strict=True)
            )
            picks = {
                "adgrove": (found == [[int(own.offer[1:])] for own in offers]).argmax(axis=1),
                "smoothed": (bids * (clicks + 1) / (shown + 1 / USUAL_RATE))[found].argmax(axis=1),
                "highest bid": bids[found].argmax(axis=1),
            }
            for name, pick in picks.items():
                earned[name][done // SEARCHES_IN_PERIOD] += (bids[found] * chances)[
                    rows, pick
                ].sum()
            is_click, pick = luck < chances, picks["smoothed"]
            np.add.at(shown, found[rows, pick], 1)
            np.add.at(clicks, found[rows, pick], is_click[rows, pick])
            await ours.step(offers[row] for row in rows[is_click[rows, picks["adgrove"]]])
    return {name: own / SEARCHES_IN_PERIOD for name, own in earned.items()}


def compare(markets):
    def rows():
        for name, spreads in markets.items():
            earned = asyncio.run(revenues(*spreads))
            smoothed = earned.pop("smoothed")
            yield name, "Bid x smoothed rate, a search", *(f"{own:.3f}" for own in smoothed)
            for rule, own in earned.items():
                yield name, rule, *(f"{ratio:.3f}x" for ratio in own / smoothed)

    periods = (f"To {n * SEARCHES_IN_PERIOD:,} searches" for n in range(1, PERIODS + 1))
    print_table(["Market", "Rule", *periods], rows())


def products(_):
    markets = {"Both vary": (0.6, 0.7), "Rates vary most": (0.3, 0.9), "Bids vary most": (0.8, 0.4)}
    compare(markets)


def relevance(_):
    compare({"Relevance counts": (0.6, 0.7, 0.8)})


async def first_sellers_share(bids, sellers, searches=5_000):
    rng, won = np.random.default_rng(0), []
    async with service(bids, sellers) as ours:
        while len(won) < searches:
            offers = await ours.show([None] * SEARCHES_IN_STEP)
            won += [sellers[int(own.offer[1:])] == 0 for own in offers]
            await ours.step(own for own in offers if rng.random() < USUAL_RATE)
    return f"{np.mean(won[:SEARCHES_IN_STEP]):.1%}", f"{np.mean(won):.1%}"


def bids(_):
    cases = {
        "5.00 against 0.01": ([5, 0.01], [0, 1]),
        "5.00 against one seller's nine at 0.01": ([5] + [0.01] * 9, [0] + [1] * 9),
        "5.00 against nine sellers at 0.01": ([5] + [0.01] * 9, range(10)),
        "1.00 against one seller's nine at 1.00": ([1] * 10, [0] + [1] * 9),
    }
    print_table(
        ["Untried ads with one click rate", "The first's share at first", "Over 5,000 searches"],
        ((name, *asyncio.run(first_sellers_share(*case))) for name, case in cases.items()),
    )


if __name__ == "__main__":
    run_sections(__doc__, products, relevance, bids)
