"""Exploring in an auction, where bids differ and one seller may list many offers.

An offer ranks on its worth (what a click pays) x (its click rate + a bonus for doubt). Traffic is
shared out among sellers, each by its best offer, and only then among a seller's own offers. So
more offers bring a seller no more of any share.

The arrays have an entry for each candidate.
"""

import math

import numpy as np

from adgrove.explore.rules import OPTIMISM, earned_shares, even_share
from adgrove.runtime.arrays import Bools, Floats, Ints
from adgrove.runtime.jit import inlined, part

# The rows of `odds`: the explorer's probabilities, the control group's, and the click rate
# with its bonus, on which offers are ranked and priced.
FAVORED, BLIND, RANKED_RATE = range(3)

# An offer's rate may be this many spreads above its mean. In case tastes have changed since it was
# last shown, it may also be this many times the leader's.
_PLAUSIBLE_SPREADS, _PLAUSIBLE_LEAD = 3.0, 2.0
# The control group ignores click rates. Its shares follow this power of the worth, so that like
# bids share traffic and the group earns about what the highest bid would.
_BLIND_POWER = 8
_MOST_PRIOR_CLICKS = 4.0  # Knowledge of an offer beyond this is taken to come from showing it.
_NONE, _TINY = -1, 1e-18


@part
def auction_odds(
    rule: Floats,
    mean: Floats,
    spread: Floats,
    worth: Floats,
    sellers: Ints,
    in_draw: Bools,
    odds: Floats,
) -> int:
    """Fill `odds`, take the outbid offers out of `in_draw`, and return how many stay.

    An offer with a negative seller stands for itself.
    """
    doubts = spread.copy()
    firsts, following = _by_seller(sellers, in_draw)
    if len(firsts) > 1:
        _pool_doubts(mean, in_draw, firsts, following, doubts)
    for offer in range(len(mean)):
        odds[FAVORED, offer] = odds[BLIND, offer] = 0.0
        odds[RANKED_RATE, offer] = _rate(mean[offer]) + rule[OPTIMISM] * doubts[offer]
    count = _drop_outbid(mean, spread, worth, in_draw)
    _share_out(rule, worth, doubts, in_draw, firsts, following, odds)
    return count


@inlined
def _by_seller(sellers: Ints, in_draw: Bools) -> tuple[Ints, Ints]:
    """Chain each seller's offers. Return each chain's first offer, and what follows each offer."""
    firsts, following = np.empty(len(sellers), np.int64), np.full(len(sellers), _NONE)
    lasts, count = np.full(2 * len(sellers) + 1, _NONE), 0  # A hash table, by seller.
    for offer, seller in enumerate(sellers):
        if not in_draw[offer]:
            continue
        last = _NONE
        if seller >= 0:
            at = seller * 2_654_435_761 % len(lasts)
            while lasts[at] != _NONE and sellers[lasts[at]] != seller:
                at = (at + 1) % len(lasts)
            last, lasts[at] = lasts[at], offer
        if last == _NONE:
            firsts[count], count = offer, count + 1
        else:
            following[last] = offer
    return firsts[:count], following


@inlined
def _pool_doubts(
    mean: Floats, in_draw: Bools, firsts: Ints, following: Ints, doubts: Floats
) -> None:
    """Narrow each spread as if its offer had had all of its seller's showings.

    Otherwise each new listing would earn a fresh bonus.
    """
    prior, total, count = np.inf, _TINY, 0
    for offer in range(len(mean)):
        if in_draw[offer]:
            prior = min(prior, _showings(mean[offer], doubts[offer]))
            total, count = total + _rate(mean[offer]), count + 1
    prior = min(prior, _MOST_PRIOR_CLICKS * count / total)
    for first in firsts:
        if following[first] == _NONE:
            continue
        pooled, offer = prior, first
        while offer != _NONE:
            if doubts[offer] > 0:  # A rate that is taken as certain tells nothing of the others.
                pooled += _showings(mean[offer], doubts[offer]) - prior
            offer = following[offer]
        offer = first
        while offer != _NONE:
            doubts[offer] *= math.sqrt(_showings(mean[offer], doubts[offer]) / pooled)
            offer = following[offer]


@inlined
def _drop_outbid(mean: Floats, spread: Floats, worth: Floats, in_draw: Bools) -> int:
    """An offer is outbid if no plausible click rate would earn what the leader is expected to."""
    to_beat = leaders_rate = 0.0
    for offer in range(len(mean)):
        if in_draw[offer] and worth[offer] * _rate(mean[offer]) > to_beat:
            leaders_rate = _rate(mean[offer])
            to_beat = worth[offer] * leaders_rate
    count = 0
    for offer in range(len(mean)):
        own = mean[offer] + _PLAUSIBLE_SPREADS * spread[offer]
        if worth[offer] * _rate(max(own, _PLAUSIBLE_LEAD * leaders_rate)) < to_beat:
            in_draw[offer] = False
        count += in_draw[offer]
    return count


@inlined
def _share_out(
    rule: Floats,
    worth: Floats,
    doubts: Floats,
    in_draw: Bools,
    firsts: Ints,
    following: Ints,
    odds: Floats,
) -> None:
    # The offers in the draw, a seller after another, and where each seller's offers start.
    offers, starts = np.empty(len(worth), np.int64), np.zeros(len(firsts) + 1, np.int64)
    scores, widths, weights = np.empty(len(worth)), np.empty(len(worth)), np.empty(len(worth))
    best_scores, best_widths = np.empty(len(firsts)), np.empty(len(firsts))
    best_weights, count, sellers, total_weight = np.zeros(len(firsts)), 0, 0, 0.0
    for offer in firsts:
        best = count
        while offer != _NONE:
            if in_draw[offer]:
                offers[count], widths[count] = offer, worth[offer] * doubts[offer]
                scores[count] = worth[offer] * odds[RANKED_RATE, offer]
                weights[count] = (worth[offer] + _TINY) ** _BLIND_POWER
                best_weights[sellers] = max(best_weights[sellers], weights[count])
                best, count = count if scores[count] > scores[best] else best, count + 1
            offer = following[offer]
        if best < count:
            best_scores[sellers], best_widths[sellers] = scores[best], widths[best]
            total_weight, sellers = total_weight + best_weights[sellers], sellers + 1
            starts[sellers] = count

    even = even_share(rule)
    shares = earned_shares(rule, best_scores[:sellers], best_widths[:sellers])
    for seller, share in enumerate(shares):
        first, end = starts[seller], starts[seller + 1]
        earned, blind = (1 - even) * share, best_weights[seller] / total_weight
        if end == first + 1:
            odds[FAVORED, offers[first]] = min(even / sellers + earned, 1.0)
            odds[BLIND, offers[first]] = blind
            continue
        own_weight = weights[first:end].sum()
        for at, own in enumerate(earned_shares(rule, scores[first:end], widths[first:end])):
            odds[FAVORED, offers[first + at]] = even / sellers / (end - first) + earned * own
            odds[BLIND, offers[first + at]] = blind * weights[first + at] / own_weight


@inlined
def _showings(mean: float, spread: float) -> float:
    """Return how many showings would give an estimate this precise."""
    return (_rate(mean) + _TINY) / (spread * spread + _TINY)


@inlined
def _rate(mean: float) -> float:
    return min(max(mean, 0.0), 1.0)
