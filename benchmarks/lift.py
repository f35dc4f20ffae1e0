"""How often the service's lift interval errs under repeated looks, on simulated visitors.

    python benchmarks/lift.py

Visitors return, and a fifth of them are 21 times as keen as the rest.
"""

import asyncio
import math
import random
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from sections import print_table, run_sections

from adgrove.money import MICROS
from adgrove.service.deciding.groups import Groups
from adgrove.service.http.api.purchase_routes import PurchaseRequest, purchase
from adgrove.service.lift import interval
from adgrove.service.lift.placement_lift import lift_of
from adgrove.service.messages import DecisionRequest
from adgrove.service.worker import Worker
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.settings import OfferSettings, PlacementSettings
from adgrove.store.log.records import OVER_BASELINE, Group
from adgrove.store.opening import Location
from adgrove.store.rollups import journal, tally
from adgrove.store.rollups.lift_sums import Cells

RUNS, RATE, RIVAL_SHARE = 400, 0.01, 0.05
LOOKS = np.geomspace(1_000, 300_000, 60).astype(int)
MOST_DECISIONS = 40
SHOP_RUNS, SHOPPERS, DAYS, DECISIONS_A_DAY, SHOP_RATE = 60, 6_000, 20, 750, 0.1
SERVED_RUNS, SERVED_SHOPPERS, SERVED_A_DAY, REFUNDED = 40, 1_500, 150, 0.1
ORDERS = {
    "Clicks": lambda rng, count: np.ones(count),
    "Lognormal orders, log s.d. 1": lambda rng, count: rng.lognormal(0, 1, count),
    "Lognormal orders, log s.d. 2": lambda rng, count: rng.lognormal(0, 2, count),
    "Pareto orders, index 1.5": lambda rng, count: 1 + rng.pareto(1.5, count),
    "1% of orders 100 times the rest": lambda rng, count: 1 + 99.0 * (rng.random(count) < 0.01),
    "0.1% of orders 1,000 times the rest": lambda rng, n: 1 + 999.0 * (rng.random(n) < 0.001),
}


def visitors(count, rate, orders, rng):
    """Only the visitors with an order are drawn one by one."""
    decisions = np.tile(np.arange(1, MOST_DECISIONS + 1), 2)
    odds = 0.7**decisions * np.repeat([0.8, 0.2], MOST_DECISIONS)
    chance, kinds = (
        rate * np.repeat([0.2, 4.2], MOST_DECISIONS),
        rng.multinomial(count, odds / odds.sum()),
    )
    buyers = rng.binomial(kinds, 1 - (1 - chance) ** decisions)
    own_decisions, own_chance = np.repeat(decisions, buyers), np.repeat(chance, buyers)
    # The decision of a buyer's first order, given that there is one. More may follow.
    reach = rng.random(buyers.sum()) * (1 - (1 - own_chance) ** own_decisions)
    first = 1 + (np.log1p(-reach) / np.log1p(-own_chance)).astype(int)
    counts = 1 + rng.binomial(own_decisions - first, own_chance)
    amounts = np.bincount(np.repeat(np.arange(len(counts)), counts), orders(rng, counts.sum()))
    return Cells.of(
        np.concatenate([decisions, own_decisions]).astype(float),
        np.concatenate([0.0 * decisions, amounts]),
        np.concatenate([kinds - buyers, np.ones(len(amounts))]),
    )


def unguarded(groups):
    """The delta method, with each group's own variance and no cap, and the same sequence."""
    rates, variance, noise = [], 0.0, 0.0
    for cells in groups:
        own = Cells(*np.sum(cells, axis=1))
        if not own.reward or own.reward**2 < 5 * own.reward_squared * (1 - 1e-9):
            return None
        rates.append(rate := own.reward / own.decisions)
        misses = own.reward_squared - 2 * rate * own.product + rate**2 * own.decisions_squared
        variance += (misses + own.reward_squared / own.visitors) / own.reward**2
        noise += own.reward_squared / own.reward**2
    mixed = 0.04 / noise
    radius = math.sqrt(variance * 2 * (1 + 1 / mixed) * math.log(math.sqrt(1 + mixed) / 0.05))
    return [rates[0] / rates[1] * math.exp(side * radius) - 1 for side in (-1, 1)]


def guarded(groups):
    found = interval.estimate(*interval.capped(*groups))
    return found and [found.low, found.high]


def runs(orders, lift, count, rng):
    """Return each bound by method, run and look. It is NaN where there is no interval."""
    bounds = np.full((2, count, len(LOOKS), 2), np.nan)
    for run in range(count):
        groups = [Cells.from_rows([])] * 2
        for look, new in enumerate(np.diff(LOOKS, prepend=0)):
            rivals = rng.binomial(new, RIVAL_SHARE)
            more = (
                visitors(new - rivals, RATE * (1 + lift), orders, rng),
                visitors(rivals, RATE, orders, rng),
            )
            groups = [Cells(*np.hstack(pair)) for pair in zip(groups, more, strict=True)]
            for place, method in enumerate((guarded, unguarded)):
                bounds[place, run, look] = method(groups) or np.nan
    return bounds[..., 0], bounds[..., 1]


def both(figures, form="{:.1%}".format):
    return f"{form(figures[0])} ({form(figures[1])})"


def errors(_):
    """The rival has 5% of the visitors. In brackets: with no cap and no pooled variance."""
    rows, rng = [], np.random.default_rng(0)
    for name, orders in ORDERS.items():
        low, high = runs(orders, 0, RUNS, rng)
        row = [name, both((low > 0).any(2).mean(1)), both((high < 0).any(2).mean(1))]
        low, high = runs(orders, 0.5, RUNS // 2, rng)
        row.append(both(1 - ((low > 0.5) | (high < 0.5)).any(2).mean(1)))
        row.append(both((low[:, :, -1] > 0).mean(1), "{:.0%}".format))
        needed = np.median(np.where(low > 0, LOOKS, np.inf).min(2), axis=1)
        rows.append(
            [*row, both(needed, lambda own: f"{round(own, -3):,.0f}" if own < np.inf else "more")]
        )
    header = [
        "Reward",
        "A/A: a gain at any look",
        "A/A: a loss at any look",
        "+50%: every look covers",
    ]
    print_table([*header, "+50%: found at the last look", "+50%: median visitors to find it"], rows)


def days_of_a_shop(store, lift, orders, rng):
    """Yield the lift over the baseline each day. Orders come two days late on average."""
    with store.write("books") as db:
        changes.put_placement(db, "p", PlacementSettings(goal="amount"))
        groups, draws = Groups(items.placement(db, "p")), random.Random(0)
    people = [rng.bytes(16) for _ in range(SHOPPERS)]
    codes = [groups.of(own, True, draws).value for own in people]
    rates = SHOP_RATE * rng.choice([0.2, 4.2], SHOPPERS, p=[0.8, 0.2])
    rates *= np.where(np.equal(codes, Group.PERSONALIZED), 1 + lift, 1)
    entries = [journal.Entry([], []) for _ in range(DAYS)]
    for day, entry in enumerate(entries):
        for who in rng.integers(SHOPPERS, size=DECISIONS_A_DAY).tolist():
            rivals = OVER_BASELINE * (codes[who] != Group.CONTROL)
            entry.served.append(journal.Served("p", day, 1, codes[who], people[who], ["a"], rivals))
            if rng.random() < rates[who] and (due := day + rng.geometric(1 / 3) - 1) < DAYS:
                order = journal.Event("p", day, 0, 1, codes[who], people[who], "a", rivals=rivals)
                order.amount_micros = round(orders(rng, 1)[0] * MICROS)
                entries[due].events.append(order)
        with store.write() as db:
            journal.append(db, entry)
        tally.fold(store)
        with store.read() as db:
            yield lift_of(db, "p").lift_over_baseline


def baseline(_):
    """Through the service's own groups, journal and rollups, at the default shares."""
    rows, rng = [], np.random.default_rng(0)
    for name in ("Lognormal orders, log s.d. 1", "1% of orders 100 times the rest"):
        for lift in (0, 0.5):
            covered = claimed = 0
            for _ in range(SHOP_RUNS):
                with (
                    tempfile.TemporaryDirectory() as folder,
                    closing(Location(Path(folder)).open(create=True)) as store,
                ):
                    looks = list(filter(None, days_of_a_shop(store, lift, ORDERS[name], rng)))
                covered += all(own.low < lift < own.high for own in looks)
                claimed += any(own.low > 0 for own in looks)
            rows.append(
                [name, f"{lift:+.0%}", *(f"{own} of {SHOP_RUNS}" for own in (covered, claimed))]
            )
    print_table(["Reward", "True lift", "Every look covers", "A gain at any look"], rows)


async def served_days(store, lift, rng):
    """Return each day's lift in sales over the baseline, from a worker on a simulated clock.

    A showing of either new offer leads to an order 1 + `lift` times as often as one of the old.
    """
    with store.write("books") as db:
        changes.put_placement(db, "p", PlacementSettings(holdout=0.5))
        for offer in ("a", "b", "old"):
            changes.put_offer(db, "p", offer, OfferSettings())
    now_s, due, looks = 1.75e9, defaultdict(list), []
    await (worker := Worker(store, lambda: now_s, int(rng.integers(2**31)))).load()
    rates = SHOP_RATE * rng.choice([0.2, 4.2], SERVED_SHOPPERS, p=[0.8, 0.2])
    for day in range(DAYS):
        people = rng.integers(SERVED_SHOPPERS, size=SERVED_A_DAY).tolist()
        asked = (
            DecisionRequest("p", eligible=["a", "b"], visitor=n, baseline="old") for n in people
        )
        for who, answer in zip(
            people, await asyncio.gather(*map(worker.decide, asked)), strict=True
        ):
            if rng.random() < rates[who] * (1 + lift * (answer.offers[0].offer != "old")):
                amount, bought = round(rng.lognormal(3, 0.5), 2), day + rng.geometric(1 / 3) - 1
                due[bought].append(PurchaseRequest(who, answer.id, amount))
                if rng.random() < REFUNDED:
                    due[bought + 3].append(PurchaseRequest(who, f"{answer.id} back", -amount))
        now_s += 3600
        await asyncio.gather(*(purchase(worker, own) for own in due[day]))
        await worker.update_rollups()
        looks.append((await worker.read(lift_of, "p", "amount")).lift_over_baseline)
        now_s += 23 * 3600
    await worker.close()
    return list(filter(None, looks))


def purchases(_):
    """Through a worker's decisions and purchases, with half the visitors in the holdout."""
    rows, rng = [], np.random.default_rng(0)
    for lift in (0, 1):
        found = []
        for _ in range(SERVED_RUNS):
            with (
                tempfile.TemporaryDirectory() as folder,
                closing(Location(Path(folder)).open(create=True)) as store,
            ):
                with store.write() as db:  # The groups follow from it.
                    db.insert("secrets", [("signing", rng.bytes(16).hex())])
                found.append(asyncio.run(served_days(store, lift, rng)))
        covered = sum(all(own.low < lift < own.high for own in looks) for looks in found)
        claimed = sum(any(own.low > 0 for own in looks) for looks in found)
        last = np.median([looks[-1].value for looks in found])
        counts = (f"{own} of {SERVED_RUNS}" for own in (covered, claimed))
        rows.append([f"{lift:+.0%}", *counts, f"{last:+.0%}"])
    print_table(
        ["True lift", "Every look covers", "A gain at any look", "Median last estimate"], rows
    )


if __name__ == "__main__":
    run_sections(__doc__, errors, baseline, purchases)
