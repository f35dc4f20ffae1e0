"""Making and logging a decision, in steps that a group of requests can take together."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from adgrove.engine import market
from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.live_catalog import LiveCatalog, LivePlacement
from adgrove.service.group_commit import Writer
from adgrove.service.messages import DecisionAnswer, DecisionRequest, ShownOffer, Standing
from adgrove.store.backend import StoreUnavailable
from adgrove.store.catalog import items
from adgrove.store.catalog.nesting import check_nesting
from adgrove.store.log.records import US, Decision, Slot
from adgrove.store.rollups.journal import Served

_FEW_BRACKETS = 8
_FEW_BYTES = 20_000
_NOTHING_SHOWN = market.Decision({}, [], {}, {})

_encode = msgspec.json.Encoder().encode
_money = lru_cache(4096)(format_micros)
_id_ending = lru_cache(4096)(tokens.id_ending)


class Pending(msgspec.Struct, gc=False):
    """A decision on its way through `begin`, `draw` and `log`."""

    live: LivePlacement
    request: DecisionRequest
    now_s: float
    visitor: bytes | None = None
    control: bool = False
    is_trial: bool = False
    context: bytes = b""  # JSON.
    estimate: market.Estimate | None = None
    made: market.Decision = _NOTHING_SHOWN

    def question(self) -> tuple[dict[str, Any], str | None]:
        """Return the context and the query for the model."""
        defaults, context = self.live.defaults, self.request.context
        return defaults | context if defaults else context, self.request.query


class Decider:
    def __init__(
        self,
        live: LiveCatalog,
        budgets: BudgetSync,
        signer: tokens.Signer,
        writer: Writer,
        clock: Callable[[], float],
        seed: int | None,
    ) -> None:
        self._catalog, self._signer, self._writer, self._clock = live, signer, writer, clock
        self._rng = np.random.default_rng(seed)
        self._coin = random.Random(seed)
        self._last_us = 0
        self.budgets, self.worker = budgets, budgets.worker
        self.has_news = False  # Whether there are holds or counts that the store lacks.

    def current(self, request: DecisionRequest) -> LivePlacement | None:
        """Return the placement, unless the store may have a newer one that matters."""
        live = self._catalog.placements.get(request.placement)
        if (
            live is None
            or live.row.deleted
            or self._catalog.revision < self._catalog.wanted_revision
            or not live.valid_s[0] <= self._clock() < live.valid_s[1]
            or not live.listings
            or (request.eligible and not live.listings.keys() >= set(request.eligible))
        ):
            return None
        return live

    async def refreshed(self, request: DecisionRequest) -> LivePlacement:
        await self._catalog.sync()
        known = {
            name: live for name, live in self._catalog.placements.items() if not live.row.deleted
        }
        if (live := known.get(request.placement)) is None:
            raise items.unknown("placement", request.placement, list(known))
        for name in request.eligible or ():
            if name not in live.listings:
                raise items.unknown("offer", name, list(live.listings))
        return live

    def begin(self, live: LivePlacement, request: DecisionRequest) -> Pending:
        self._check_writer()
        context = _encode(request.context)
        if len(context) > _FEW_BYTES or context.count(b"{") + context.count(b"[") > _FEW_BRACKETS:
            check_nesting(request.context, "context")
        if request.visitor in (None, ""):
            visitor, control = None, self._coin.random() < live.row.settings.control
        else:
            visitor = self._signer.visitor(str(request.visitor))
            control = live.is_control(visitor)
        return Pending(live, request, self._clock(), visitor, control, False, context)

    async def draw_after_catching_up(self, pending: Pending) -> Pending:
        """Nothing runs between the two, so a crowd that waits here gets no further than one."""
        await self.budgets.catch_up()
        self._check_writer()
        pending.now_s = self._clock()
        return self.draw(pending)

    def draw(self, pending: Pending) -> Pending:
        """Call it only while the `budgets` are not behind."""
        live, request = pending.live, pending.request
        if live.market:
            estimate = pending.estimate or live.market.estimate(
                *pending.question(), Counter() if pending.is_trial else live.drift
            )
            if estimate.key:
                pending.context = _encode(request.context | {market.QUERY: estimate.key})
            eligible = request.eligible
            if eligible and live.resting:
                eligible = [name for name in eligible if name not in live.resting]
            pending.made = live.market.decide_on(
                estimate,
                pending.now_s,
                self._rng,
                slots=request.slots,
                eligible=eligible,
                control=pending.control,
                explain=request.explain,
                hold=not pending.is_trial,
            )
            for ad in pending.made.shown:
                if ad.advertiser is not None and not pending.is_trial:
                    self.budgets.note_hold(ad.advertiser, ad.hold_micros, ad.price_micros)
        return pending

    def log(self, pending: Pending) -> DecisionAnswer:
        """Hand a decision to the writer. Its answer must wait for the writer's next `flush`."""
        live, made, now_s, visitor = pending.live, pending.made, pending.now_s, pending.visitor
        row, time_us, control = live.row, self.next_us(now_s), int(pending.control)
        name = tokens.decision_id(time_us, _id_ending(self.worker, row.id))
        slots, offers, names = [], [], []
        for offer, slot, chance, price, advertiser, date, hold, rate, weight, rivals in made.shown:
            mask, listing = _packed_bits(rivals.tobytes()), live.listings[offer]
            slots.append(Slot(offer, chance, price, advertiser, date, hold, rate, weight, mask))
            token = self._signer.token(name, slot, listing.packed_id)
            offers.append(ShownOffer(offer, chance, _money(price), token, listing.payload))
            names.append(offer)
        closes_us = int((now_s + row.settings.click_window_s) * US)
        decision = Decision(
            time_us,
            self.worker,
            row.id,
            closes_us,
            visitor,
            control,
            row.experiment,
            live.model,
            int(row.settings.confirm_shown),
            live.lineup.id,
            _encode(slots).decode(),
            pending.context.decode(),
        )
        served = Served(row.id, time_us, row.experiment, control, visitor, names)
        self._writer.add(decision, served, live.lineup)
        live.decisions += 1
        self.has_news = True
        standings = _standings(live, made) if pending.request.explain else None
        return DecisionAnswer(name, offers, standings)

    def trial(self, live: LivePlacement, request: DecisionRequest) -> dict[str, Standing]:
        check_nesting(request.context, "context")
        explained = msgspec.structs.replace(request, explain=True)
        pending = Pending(live, explained, self._clock(), is_trial=True)
        return _standings(live, self.draw(pending).made)

    def next_us(self, now_s: float) -> int:
        self._last_us = max(int(now_s * US), self._last_us + 1)
        return self._last_us

    def _check_writer(self) -> None:
        if self._writer.is_failing:  # Or ads that nobody sees would hold budget.
            raise StoreUnavailable
        self._writer.check_room()


def estimate_together(group: Iterable[Pending]) -> None:
    """Do the model's part of `draw` ahead, in one call for each placement with several requests."""
    by_placement = defaultdict(list)
    for pending in group:
        by_placement[pending.live].append(pending)
    for live, own in by_placement.items():
        if live.market and len(own) > 1:
            estimates = live.market.estimate_each([one.question() for one in own], live.drift)
            for pending, estimate in zip(own, estimates, strict=True):
                pending.estimate = estimate


@lru_cache(256)
def _packed_bits(flags: bytes) -> bytes:
    return np.packbits(np.frombuffer(flags, np.bool_)).tobytes()


def _standings(live: LivePlacement, made: market.Decision) -> dict[str, Standing]:
    lost = made.lost or {}
    standings = {
        offer: Standing(lost.get(offer, "shown"), rate, _money(bid), score, chance)
        for offer, (rate, bid, score, chance) in (made.scores or {}).items()
    }
    resting = {offer: Standing(why) for offer, why in live.resting.items() if why != "deleted"}
    return standings | resting
