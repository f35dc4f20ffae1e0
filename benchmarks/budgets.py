"""Budgets: revenue against the optimum, and speed. All instances but `public` are simulated.

python benchmarks/budgets.py [--data FOLDER] [SECTION]...
"""

import math
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sections import best_time, measured, print_table, run_sections

from adgrove import Policy, match, simulate_market
from adgrove.allocation.allocator import ALGORITHMS, Allocator
from adgrove.allocation.comparison import allocate
from adgrove.budgets.accounts import Accounts, AdvertiserTerms
from adgrove.budgets.keywords.keys import Keywords
from adgrove.engine.decision import Request
from adgrove.engine.market import Market, warm_up
from adgrove.engine.offer_book import Listing, OfferBook
from adgrove.simulation.market_instances import random_instance, triangular_instance


def timed(bids, queries, late_pace):
    """Spread the queries over a day whose last two hours have `late_pace` of the usual traffic."""
    hours = np.linspace(0, 22 + 2 * late_pace, len(queries.places))
    hours = np.where(hours < 22, hours, 22 + (hours - 22) / late_pace)
    return bids, queries._replace(seconds=hours * 3600)


def revenue(data):
    fundings = {"tight": 0.5, "even": 1, "loose": 2}

    def drawn(fundings, seeds, order="random"):
        return [
            random_instance(funding=funding, order=order, seed=100 + seed)
            for funding in fundings
            for seed in range(seeds)
        ]

    groups = {f"{name} budgets": drawn([funding], 20) for name, funding in fundings.items()}
    groups["all three"] = drawn(fundings.values(), 20)
    groups |= {order: drawn(fundings.values(), 10, order) for order in ("drifting", "sorted")}
    groups["steady, with times"] = [timed(*instance, 1) for instance in groups["all three"]]
    groups["falling, with times"] = [timed(*instance, 0.2) for instance in groups["all three"]]
    groups["triangular"] = [triangular_instance(100, 200)]
    if data:
        groups["public"] = [(data / "adwords/bids.csv", data / "adwords/queries.txt")]
    else:
        print("The `public` row needs the public instance: give --data.\n")
    rows = []
    for label, instances in groups.items():
        results = [allocate(*instance).algorithms for instance in instances]
        lost = {name: np.mean([1 - r[name].ratio for r in results]) for name in ALGORITHMS}
        shares = [f"{share:.2%}" for share in lost.values()]
        rows.append([label, len(instances), *shares, f"{lost['paced'] / lost['msvv']:.2f}"])
    print_table(["Shortfall from the optimum", "Instances", *ALGORITHMS, "paced / msvv"], rows)


def python_msvv(bidders, budgets, keywords):
    left = list(budgets)
    for keyword in keywords:
        best, winner = -1, None
        for advertiser, bid in bidders[keyword]:
            if left[advertiser] >= bid:
                score = bid * (1 - math.exp(-left[advertiser] / budgets[advertiser]))
                if score > best:
                    best, winner = score, (advertiser, bid)
        if winner:
            left[winner[0]] -= winner[1]
    return sum(budgets) - sum(left)


def speed(_):
    rows = []
    for advertisers, queries in [(100, 24_000), (100, 1_000_000), (100_000, 10_000_000)]:
        bids, stream = random_instance(
            advertisers=advertisers, keywords=advertisers, queries=queries
        )

        def run(name, keywords=stream.places, bids=bids):
            allocator = Allocator(bids, name, horizon=len(keywords))
            for start in range(0, len(keywords), 65_536):
                allocator.assign_numbered(keywords[start : start + 65_536])
            return allocator.revenue_micros

        pairs = list(zip(bids.advertiser.tolist(), bids.bid_micros.tolist(), strict=True))
        bidders = [pairs[a:b] for a, b in zip(bids.starts, bids.starts[1:], strict=False)]
        first = stream.places[:1_000_000]
        plain = (bidders, bids.budget_micros.tolist(), first.tolist())
        start = time.perf_counter()
        earned = python_msvv(*plain)
        baseline = len(first) / (time.perf_counter() - start)
        assert earned == run("msvv", first)
        rates = [queries / best_time(lambda name=name: run(name)) for name in ("msvv", "paced")]
        cells = [f"{rate / 1e6:.1f} ({rate / baseline:.0f}x)" for rate in rates]
        rows.append([f"{advertisers:,}", f"{queries:,}", f"{baseline / 1e6:.2f}", *cells])
    print("Millions of queries a second:\n")
    print_table(["Advertisers", "Queries", "Python loop (msvv)", "msvv", "paced"], rows)


def write_instance(folder, advertisers, queries):
    bids, stream = random_instance(advertisers=advertisers, keywords=advertisers, queries=queries)
    texts = pl.Series(stream.texts)
    columns = {
        "advertiser": pl.Series(bids.advertisers).gather(bids.advertiser),
        "keyword": texts.gather(bids.kind),
        "bid": bids.bid_micros / 1e6,
        "budget": bids.budget_micros[bids.advertiser] / 1e6,
    }
    pl.DataFrame(columns).write_csv(folder / "bids.csv")
    texts.gather(stream.places).to_frame().write_csv(folder / "queries.txt", include_header=False)


def files(_):
    rows = []
    for advertisers, queries in [(100, 24_000), (10_000, 1_000_000), (100_000, 10_000_000)]:
        with tempfile.TemporaryDirectory() as folder:
            write_instance(Path(folder), advertisers, queries)
            command = ["-m", "adgrove", "allocate", "bids.csv", "queries.txt"]
            seconds, mebibytes = measured(*command, cwd=folder)
        rows.append([f"{advertisers:,}", f"{queries:,}", f"{seconds:.1f}", f"{mebibytes:,.0f}"])
    print_table(["Advertisers", "Queries", "Seconds, all four rules", "Peak MiB"], rows)


def decision_times(offers, keyword_bids, slots, calls=5000):
    rng, accounts = np.random.default_rng(0), Accounts()
    names = [f"offer {number}" for number in range(offers)]
    listed = []
    for name in names:
        accounts.put(AdvertiserTerms(name, 10**12), 0.0)
        keywords = rng.choice(20_000, keyword_bids // offers, replace=False)
        bids = {f"keyword {number}": 900_000 for number in keywords}
        listed.append(Listing(name, name, int(rng.integers(10**5, 10**6)), Keywords(bids)))
    policy = Policy(names, model="rates")
    policy.learn([{}] * 50 * offers, names * 50, rng.random(50 * offers) < 0.1)
    market = Market(OfferBook(listed, accounts), policy)
    queries = [f"keyword {n}" if keyword_bids else None for n in rng.integers(20_000, size=calls)]
    clock = iter(np.arange(0, 100, 2e-4).tolist())

    def decide():
        for query in queries:
            market.decide(Request(query=query, slots=slots), next(clock), rng)

    def estimate():
        for _ in queries:
            policy.estimate_one({})

    decide()
    plan_s = best_time(lambda: accounts.replan(next(clock)))
    model_s = best_time(estimate, 3)
    return (best_time(decide, 3) - model_s) / calls, plan_s


def decisions(_):
    warm_up()
    rows = []
    for shape in [(10, 0, 1), (10, 100_000, 1), (10, 0, 3), (1000, 100_000, 1)]:
        decision_s, plan_s = decision_times(*shape)
        rows.append([*(f"{n:,}" for n in shape), f"{decision_s * 1e6:.1f}", f"{plan_s * 1e3:.1f}"])
    header = ["Paid offers", "Keyword bids", "Slots", "µs a decision, less the model", "ms a plan"]
    print_table(header, rows)


def market(_):
    rows = []
    for pacing in ("even", "asap"):
        results = [simulate_market(visitors=20_000, pacing=pacing, seed=seed) for seed in range(3)]
        billed = sum(result.revenue_micros for result in results)
        waived = sum(result.waived_micros.sum() for result in results)
        ratio = np.mean([result.ratio for result in results])
        rows.append([pacing, f"{ratio:.1%}", f"{waived / billed:.2%}"])
    print_table(["Pacing", "Revenue over the optimum", "Waived over billed"], rows)


def edges(shape, arriving):
    """Each arrival has three random neighbors, two along one long chain, or four on a grid."""
    rng, arrival = np.random.default_rng(0), np.arange(arriving)
    if shape == "random":
        neighbors = rng.integers(arriving, size=(arriving, 3))
    else:
        side = math.isqrt(arriving)
        neighbors = arrival[:, None] + ([0, 1] if shape == "chain" else [0, 1, side, side + 1])
    pairs = {"arriving": arrival.repeat(neighbors.shape[1]), "waiting": neighbors.ravel()}
    return pl.DataFrame(pairs).sample(fraction=1, shuffle=True, seed=0)


def matching(_):
    match([(0, 0)])
    rows = [
        [shape, *(f"{best_time(partial(match, edges(shape, n)), 1):.2f}" for n in (10**5, 10**6))]
        for shape in ("random", "chain", "grid")
    ]
    print_table(["Graph", "100,000 arrivals, s", "1,000,000 arrivals, s"], rows)


if __name__ == "__main__":
    run_sections(__doc__, files, revenue, market, speed, decisions, matching)
