"""Making and logging a decision, in steps that a group of requests can take together."""

import random
import secrets
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from adgrove.engine import market
from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.live import LiveCatalog, LivePlacement
from adgrove.service.messages import (
    DecisionAnswer,
    DecisionRequest,
    ShownOffer,
    Standing,
    check_nesting,
)
from adgrove.service.writer import Writer
from adgrove.store import catalog
from adgrove.store.journal import Served
from adgrove.store.records import US, Decision, Slot

_FEW_BRACKETS = 8
_FEW_BYTES = 20_000

_encode = msgspec.json.Encoder().encode
_money = lru_cache(4096)(format_micros)
_id_ending = lru_cache(4096)(tokens.id_ending)


class Drawn(NamedTuple):
    live: LivePlacement
    made: market.Decision
    now_s: float
    visitor: bytes | None
    control: int
    context: bytes
    explain: bool


class Decider:
    def __init__(
        self,
        live: LiveCatalog,
        signer: tokens.Signer,
        writer: Writer,
        clock: Callable[[], float],
        seed: int | None,
    ) -> None:
        self._catalog, self._signer, self._writer, self._clock = live, signer, writer, clock
        self._rng = np.random.default_rng(seed)
        self._coin = random.Random(seed)
        self._last_us = 0
        self.worker = secrets.randbits(tokens.WORKER_BITS)
        self.has_news = False  # Whether there are holds or counts that the store lacks.

    def current(self, request: DecisionRequest) -> LivePlacement | None:
        """Return the placement, unless the store may know something newer that matters."""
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
            raise catalog.unknown("placement", request.placement, list(known))
        for name in request.eligible or ():
            if name not in live.listings:
                raise catalog.unknown("offer", name, list(live.listings))
        return live

    def draw(self, live: LivePlacement, request: DecisionRequest) -> Drawn:
        self._writer.check_room()
        context, now_s = _encode(request.context), self._clock()
        if len(context) > _FEW_BYTES or context.count(b"{") + context.count(b"[") > _FEW_BRACKETS:
            check_nesting(request.context, "context")
        if request.visitor in (None, ""):
            visitor, control = None, self._coin.random() < live.row.settings.control
        else:
            visitor = self._signer.visitor(str(request.visitor))
            control = live.is_control(visitor)
        made = self._run(live, request, now_s, control, True)
        if made.context is not request.context:
            context = _encode(made.context)
        return Drawn(live, made, now_s, visitor, int(control), context, request.explain)

    def log(self, drawn: Drawn) -> DecisionAnswer:
        """Hand a decision to the writer. Its answer must wait for the writer's next `flush`."""
        live, made, now_s, visitor, control, context, explain = drawn
        row, time_us = live.row, self.next_us(now_s)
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
            context.decode(),
        )
        served = Served(row.id, time_us, row.experiment, control, visitor, names)
        self._writer.add(decision, served, live.lineup)
        live.decisions += 1
        self.has_news = True
        return DecisionAnswer(name, offers, _standings(live, made) if explain else None)

    def trial(self, live: LivePlacement, request: DecisionRequest) -> dict[str, Standing]:
        check_nesting(request.context, "context")
        explained = msgspec.structs.replace(request, explain=True)
        return _standings(live, self._run(live, explained, self._clock(), False, False))

    def next_us(self, now_s: float) -> int:
        self._last_us = max(int(now_s * US), self._last_us + 1)
        return self._last_us

    def _run(
        self, live: LivePlacement, request: DecisionRequest, now_s: float, control: bool, hold: bool
    ) -> market.Decision:
        if live.market is None:
            return market.Decision(request.context, [], {}, {})
        eligible, context = request.eligible, request.context
        if eligible and live.resting:
            eligible = [name for name in eligible if name not in live.resting]
        added = live.defaults.keys() - context.keys() if live.defaults else None
        made = live.market.decide(
            live.defaults | context if added else context,
            now_s,
            self._rng,
            query=request.query,
            slots=request.slots,
            eligible=eligible,
            control=control,
            explain=request.explain,
            drift=live.drift if hold else Counter(),
            hold=hold,
        )
        if added:
            return made._replace(context={k: v for k, v in made.context.items() if k not in added})
        return made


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
