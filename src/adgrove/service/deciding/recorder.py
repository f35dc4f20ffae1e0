"""From a drawn decision to its row in the log, and to its answer."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np

from adgrove.engine.decision import Candidates, MarketDecision, Shown
from adgrove.engine.market import with_query
from adgrove.money import format_micros
from adgrove.service import tokens
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.live_catalog import LivePlacement
from adgrove.service.deciding.pending import Pending
from adgrove.service.deciding.visitors import Repeatable, Visitor
from adgrove.service.group_commit import Writer
from adgrove.service.messages import GROUP_NAMES, DecisionAnswer, ShownOffer, Standing
from adgrove.store.clock import STEP_S
from adgrove.store.log import records
from adgrove.store.log.lineups import NO_LINEUP
from adgrove.store.log.records import OVER_BASELINE, OVER_CONTROL, US, Key, Slot
from adgrove.store.rollups.journal import Served, payers_of
from adgrove.store.visitors.histories import Sticky

_NAME_BITS = 100  # About what a listed name takes.

_encode = msgspec.json.Encoder().encode
_money = lru_cache(4096)(format_micros)
_packed = lru_cache(4096)(tokens.packed)
_id_ending = lru_cache(4096)(tokens.id_ending)


class Recorder:
    def __init__(self, budgets: BudgetSync, signer: tokens.Signer, writer: Writer) -> None:
        self._budgets, self._signer, self._writer = budgets, signer, writer
        self._last_us = 0
        self.has_news = False  # Whether there are holds or counts that the store lacks.

    def next_us(self, now_s: float) -> int:
        """Return a time that this worker has not used, for a decision's key."""
        now_us = int(now_s * US)
        if self._last_us > now_us + STEP_S * US:  # The clock went far back, and times will recur.
            self._budgets.renumber()
            self._last_us = 0
        self._last_us = max(now_us, self._last_us + 1)
        return self._last_us

    def record(self, pending: Pending, now_s: float) -> None:
        """Hand a decision to the writer. Its answer must wait for the next `Writer.flush`."""
        if pending.visitor and pending.repeatable:
            self._record_repeat(pending, pending.visitor, pending.repeatable.sticky.decision, now_s)
        else:
            self._record_draw(pending, now_s)

    def _record_draw(self, pending: Pending, now_s: float) -> None:
        live, candidates, shown = pending.live, pending.candidates, pending.decision.shown
        row, request, time_us = live.row, candidates.request, self.next_us(now_s)
        if candidates.query:
            pending.context_json = _encode(with_query(pending.body.context, candidates.query))
        listed = _listed(pending)
        lineup_size = None if listed else len(live.market.book.ids)
        slots = [_slot(ad, candidates, lineup_size) for ad in shown]
        logged = records.DecisionRow(
            time_us=time_us,
            worker=self._budgets.worker,
            placement=row.id,
            closes_us=int((now_s + row.settings.click_window_s) * US),
            visitor=request.visitor,
            group_code=int(pending.group),
            experiment=row.experiment,
            model=live.model,
            needs_confirming=int(pending.needs_confirming),
            lineup=NO_LINEUP if listed else live.lineup.id,
            candidates=listed,
            slots=_encode(slots).decode(),
            context=pending.context_json.decode(),
            rivals=OVER_CONTROL * pending.decision.had_choice
            | OVER_BASELINE * (pending.decision.is_comparable and not request.control),
        )
        names = [ad.offer for ad in shown]
        served = Served(
            row.id,
            time_us,
            row.experiment,
            logged.group_code,
            request.visitor,
            names,
            logged.rivals,
            logged.worker,
            payers_of(slots),
        )
        pending.answer = self._answer(pending, logged, shown)
        self._writer.add(logged, served, None if listed else live.lineup)
        live.decisions += 1
        self.has_news = True
        if visitor := pending.visitor:
            self._count_showings(pending, visitor, names, time_us)
            if row.settings.sticky_s and shown:
                visitor.last = pending.repeatable = Repeatable(Sticky(logged, request.slots))
                self._writer.history.sticky[row.id, request.visitor] = visitor.last.sticky

    def _record_repeat(
        self, pending: Pending, visitor: Visitor, logged: records.DecisionRow, now_s: float
    ) -> None:
        """Answer with an earlier decision's id and tokens. Its click window starts again."""
        row, time_us = pending.live.row, self.next_us(now_s)
        names = [slot.offer for slot in logged.shown]
        pending.answer = self._answer(pending, logged, logged.shown)
        served = Served(
            *(row.id, time_us, logged.experiment, logged.group_code, logged.visitor),
            offers=names,
            rivals=logged.rivals,
        )
        closes_us = int((now_s + row.settings.click_window_s) * US)
        self._writer.add_repeat(Key(row.id, logged.time_us, logged.worker), closes_us, served)
        self._count_showings(pending, visitor, names, time_us)

    def _count_showings(
        self, pending: Pending, visitor: Visitor, names: list[str], time_us: int
    ) -> None:
        live, showing = pending.live, (time_us, self._budgets.worker)
        for name in names:
            if cap := live.market.book.widest_cap(name):
                visitor.add(name, showing, cap)
                self._writer.history.showings.append((live.row.id, pending.hashed, name, *showing))

    def _answer(
        self, pending: Pending, logged: records.DecisionRow, shown: Sequence[Shown | Slot]
    ) -> DecisionAnswer:
        name = tokens.decision_id(logged.time_us, _id_ending(logged.worker, logged.placement))
        offers = [self._shown_offer(ad, slot, name, pending.live) for slot, ad in enumerate(shown)]
        standings = standings_of(pending.decision) if pending.body.explain else None
        return DecisionAnswer(name, offers, GROUP_NAMES[pending.group], standings, pending.unknown)

    def _shown_offer(
        self, ad: Shown | Slot, slot: int, decision: str, live: LivePlacement
    ) -> ShownOffer:
        token = self._signer.token(decision, slot, _packed(ad.offer))
        content = live.contents.get((ad.offer, ad.campaign))
        payload = content and content.payload
        charge: Literal["thousand"] | None = "thousand" if ad.per_impression else None
        return ShownOffer(
            ad.offer, ad.probability, _money(ad.price_micros), token, payload, ad.campaign, charge
        )


def _listed(pending: Pending) -> str | None:
    """Return the candidates as JSON, unless a mask over the lineup takes less room."""
    candidates, book = pending.candidates, pending.live.market.book
    if candidates.request.eligible is None and len(candidates.places) * _NAME_BITS >= len(book.ids):
        return None
    if candidates.values and all(candidates.values):
        text = pending.values_json if candidates.values is pending.values else None
        return (text or _encode(candidates.values)).decode()
    names = book.names_at(candidates.places)
    if not candidates.values:
        return _encode(names).decode()
    pairs = zip(candidates.values, names, strict=True)
    return _encode([own or name for own, name in pairs]).decode()


def _slot(ad: Shown, candidates: Candidates, lineup_size: int | None) -> Slot:
    eligible = ad.eligible
    if lineup_size is not None and len(eligible) < lineup_size:
        eligible = np.zeros(lineup_size, np.bool_)
        eligible[candidates.places] = ad.eligible
    return Slot(
        offer=ad.offer,
        probability=ad.probability,
        price_micros=ad.price_micros,
        advertiser=ad.advertiser,
        date=ad.date,
        hold_micros=ad.hold_micros,
        rate=ad.rate,
        position_weight=ad.position_weight,
        eligible=np.packbits(eligible).tobytes(),
        propensity=ad.propensity,
        model_rate=ad.model_rate,
        keyword=ad.keyword,
        campaign=ad.campaign,
        per_impression=ad.per_impression,
        mobility=ad.mobility,
    )


def standings_of(decision: MarketDecision) -> dict[str, Standing]:
    lost = decision.lost or {}
    return {
        offer: Standing(
            reason=lost.get(offer, "shown"),
            rate=own.rate,
            bid=_money(own.bid_micros),
            score=own.score,
            probability=own.probability,
            keyword=own.keyword,
        )
        for offer, own in (decision.scores or {}).items()
    }
