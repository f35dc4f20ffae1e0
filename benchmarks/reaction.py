"""How soon the running service learns, with no setting changed, on simulated visitors.

    python benchmarks/reaction.py

Three placements each get 50 visitors a second, in real time, for three minutes. One of four offers
of the first is far better than the rest, and a dud joins them after two minutes.
"""

import heapq
import time
from collections import Counter, defaultdict

import numpy as np
from sections import print_table, run_sections
from service_harness import contexts, serving, started

VISITORS_A_SECOND, SECONDS, DUD_JOINS_S, PERIOD_S = 50, 180, 120, 15
FOUR = {"a": 0.03, "b": 0.03, "c": 0.03, "best": 0.11}
SLOTS, WEIGHTS = {"x": 0.2, "y": 0.17, "z": 0.14}, (1, 0.5, 0.35)
ORDERS = {"sofa": (0.05, 400, 20), "impulse": (0.2, 10, 0.5)}  # Chance, amount and delay.
PLACEMENTS = {"four": (FOUR, {}), "shop": (ORDERS, {"goal": "amount"}), "slots": (SLOTS, {})}
WATCHED = (("four", "best"), ("four", "dud"), ("shop", "sofa"), ("slots", "x"))


def outcome(offer, slot, rng):
    """Return the delay, the route and the amount, or nothing."""
    if offer in ORDERS:
        chance, amount, delay_s = ORDERS[offer]
        return rng.random() < chance and (delay_s, "rewards", {"amount": amount})
    rate = (FOUR | SLOTS | {"dud": 0.005})[offer] * WEIGHTS[slot]
    return rng.random() < rate and (rng.exponential(2), "clicks", {})


def visit(server, rng):
    """Return what stood first, by period and placement."""
    shown, coming, start_s = defaultdict(Counter), [], time.monotonic()
    for number, context in enumerate(contexts(VISITORS_A_SECOND * SECONDS, 0, fields=5)):
        time.sleep(max(start_s + number / VISITORS_A_SECOND - time.monotonic(), 0))
        if number == DUD_JOINS_S * VISITORS_A_SECOND:
            server.call("PUT", "placements/four/offers/dud", {})
        for name in PLACEMENTS:
            request = {"placement": name, "visitor": f"v{number}", "context": context}
            request["slots"] = len(WEIGHTS) if name == "slots" else 1
            offers = server.call("POST", "decisions", request)["offers"]
            shown[number // (VISITORS_A_SECOND * PERIOD_S), name][offers[0]["offer"]] += 1
            for slot, offer in enumerate(offers):
                if found := outcome(offer["offer"], slot, rng):
                    delay_s, route, more = found
                    heapq.heappush(
                        coming, (time.monotonic() + delay_s, offer["token"], route, more)
                    )
        while coming and coming[0][0] <= time.monotonic():
            _, token, route, more = heapq.heappop(coming)
            server.call("POST", route, {"token": token, **more})
    print(f"The visits took {time.monotonic() - start_s:.0f} s of the {SECONDS} s planned.\n")
    return shown


def shares(_):
    with started(serving) as server:
        for name, (offers, settings) in PLACEMENTS.items():
            server.call("PUT", f"placements/{name}", settings)
            for offer in offers:
                server.call("PUT", f"placements/{name}/offers/{offer}", {})
        shown = visit(server, np.random.default_rng(0))
        weights = server.call("GET", "placements/slots/stats")["position_weights"]
        explained = server.call("POST", "decisions", {"placement": "slots", "explain": True})
        models = [server.call("GET", f"placements/{name}/models")["live"] for name in PLACEMENTS]
    rows = [
        [
            f"{period * PERIOD_S} to {(period + 1) * PERIOD_S}",
            *(f"{shown[period, at][own] / shown[period, at].total():.0%}" for at, own in WATCHED),
        ]
        for period in range(SECONDS // PERIOD_S)
    ]
    print_table(["Seconds", "Best of four", "New dud", "Sofa", "Best of three slots first"], rows)
    rates = {offer: round(own["rate"], 3) for offer, own in explained["explain"].items()}
    print(f"Position weights: {weights}, truly {WEIGHTS}. Rates: {rates}, truly {SLOTS}.")
    print(f"Live model versions: {models}.")


if __name__ == "__main__":
    run_sections(__doc__, shares)
