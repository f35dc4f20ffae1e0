"""A small simulated shop: what it offers, who visits, and what they really like.

The service sees only contexts and clicks. The true rates here are never sent to it.
"""

import random
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

HOME, SEARCH = "home", "search"
CLICK_WINDOW_S = 3
CLICK_DELAYS_S = (0.2, 1.5)  # The shortest and the longest.

_BANNERS = ("free-shipping", "new-in-running", "tent-sale", "install-the-app", "welcome-10")
_SECTIONS = ("running", "camping", "gifts")
_COUNTRIES = ("US", "GB", "DE", "FR")
_SEARCHING = 0.4


class _Listing(NamedTuple):
    advertiser: str
    bids: dict[str, str]
    favorite: str  # The query on which people like it most.


_LISTINGS = {
    "trail-runner": _Listing(
        "fleetfoot", {"running shoes": "0.40", "boots": "0.20"}, "running shoes"
    ),
    "road-racer": _Listing("northpeak", {"running shoes": "0.30"}, "running shoes"),
    "summit-boot": _Listing("northpeak", {"boots": "0.30", "tent": "0.30"}, "boots"),
    "dome-tent": _Listing("tiny-tents", {"tent": "0.50"}, "tent"),
}
_QUERIES = ("running shoes", "boots", "tent")
_BUDGETS_PER_1000_VISITORS = {"fleetfoot": 10, "northpeak": 20, "tiny-tents": 2}


class Shopper(NamedTuple):
    id: str
    context: dict[str, Any]
    query: str | None
    luck: tuple[float, float]  # They click on a placement's offer if its rate is above this.
    click_delay_s: float


def catalog(visitors: int, now_s: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the path and the body of each PUT that sets the shop up."""
    # A zone in which it is about noon, so that no budget starts a new day during the demo.
    zone = f"Etc/GMT{datetime.fromtimestamp(now_s, UTC).hour - 12:+d}"
    for name, budget in _BUDGETS_PER_1000_VISITORS.items():
        amount = f"{max(budget * visitors // 1000, 1)}.00"
        yield f"advertisers/{name}", {"daily_budget": amount, "timezone": zone, "pacing": "asap"}
    # So that a tour of a few minutes has a lift to show and a log to export.
    shares = {"control": 0.2, "holdout": 0.25}
    brisk = {**shares, "click_window_s": CLICK_WINDOW_S, "retrain_interval_s": 5}
    for placement in (HOME, SEARCH):
        yield f"placements/{placement}", brisk
    for name in _BANNERS:
        yield f"placements/{HOME}/offers/{name}", {}
    yield f"placements/{SEARCH}/offers/bestsellers", {}
    for name, (advertiser, bids, _) in _LISTINGS.items():
        yield f"placements/{SEARCH}/offers/{name}", {"advertiser": advertiser, "bids": bids}


def visitors(count: int, seed: int) -> Iterator[Shopper]:
    rng = random.Random(seed)
    for number in range(count):
        context = {
            "last_section": rng.choice(_SECTIONS),
            "device": rng.choice(("phone", "desktop")),
            "earlier_visits": int(rng.expovariate(0.35)),
            "country": rng.choice(_COUNTRIES),
        }
        query = rng.choice(_QUERIES) if rng.random() < _SEARCHING else None
        luck, delay_s = (rng.random(), rng.random()), rng.uniform(*CLICK_DELAYS_S)
        yield Shopper(f"visitor-{number}", context, query, luck, delay_s)


def own_rule(visitor: Shopper) -> str:
    """Return the banner that the shop showed before it had adgrove."""
    is_regular = visitor.context["earlier_visits"] > 0
    is_on_a_phone = visitor.context["device"] == "phone"
    return "install-the-app" if is_regular and is_on_a_phone else "free-shipping"


def click_rate(visitor: Shopper, offer: str) -> float:
    if offer in _LISTINGS:
        return 0.2 if visitor.query == _LISTINGS[offer].favorite else 0.04
    context = visitor.context
    appeal: dict[str, float] = {
        "free-shipping": 0.03,
        "new-in-running": 0.12 * (context["last_section"] == "running"),
        "tent-sale": 0.12 * (context["last_section"] == "camping"),
        "install-the-app": 0.08 * (context["device"] == "phone"),
        "welcome-10": 0.15 * (context["earlier_visits"] == 0),
    }
    return 0.02 + appeal.get(offer, 0)
