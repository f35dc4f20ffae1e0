"""From a drawn decision to its row in the log, and to its answer."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from adgrove.engine.decision import Lookup, MarketDecision
from adgrove.engine.market import with_query
from adgrove.engine.shown import Slot
from adgrove.money import format_micros
from adgrove.runtime.arrays import Ints
from adgrove.service import tokens
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.pending import Pending
from adgrove.service.deciding.visitors import Repeatable
from adgrove.service.group_commit import Writer
from adgrove.service.messages import GROUP_NAMES, DecisionAnswer, ShownOffer, Standing
from adgrove.store.clock import STEP_S
from adgrove.store.log.lineups import NO_LINEUP
from adgrove.store.log.records import OVER_BASELINE, OVER_CONTROL, US, DecisionRow, Key
from adgrove.store.rollups.journal import Served, payers_of
from adgrove.store.visitors.histories import Sticky

_encode = msgspec.json.Encoder().encode
_packed = lru_cache(4096)(tokens.packed)


class Recorder:
    """It hands decisions to the writer. Their answers must wait for the next `Writer.flush`."""

    def __init__(self, budgets: BudgetSync, signer: tokens.Signer, writer: Writer) -> None:
        self._budgets, self._signer, self._writer = budgets, signer, writer
        self._last_us = 0
        self.has_news = False  # Whether there are holds or counts that the store lacks.

    def next_us(self, now_s: float, count: int = 1) -> int:
        """Return the first of some times that this worker has not used, for decisions' keys."""
        now_us = int(now_s * US)
        if self._last_us > now_us + STEP_S * US:  # The clock went far back, and times will recur.
            self._budgets.renumber()
            self._last_us = 0
        first_us = max(now_us, self._last_us + 1)
        self._last_us = first_us + count - 1
        return first_us

    def record(
        self,
        run: list[Pending],
        lookups: list[Lookup],
        decisions: list[MarketDecision],
        now_s: float,
    ) -> None:
        """Take one placement's first requests, as far as there are decisions."""
        live, count = run[0].live, len(decisions)
        row, first_us, worker = live.row, self.next_us(now_s, count), self._budgets.worker
        closes_us = int((now_s + row.settings.click_window_s) * US)
        rows, served, lineup, ending = [], [], None, tokens.id_ending(worker, row.id)
        for at, decision in enumerate(decisions):
            pending, lookup, time_us = run[at], lookups[at], first_us + at
            shown, context, listed = decision.shown, pending.context_json, None
            if lookup.query:
                context = _encode(with_query(pending.body.context, lookup.query))
            if decision.listed is None:
                lineup = live.lineup
            else:
                listed = _listed(pending, lookup, decision.listed)
            rivals = OVER_CONTROL * decision.had_choice
            if decision.is_comparable and not lookup.request.control:
                rivals |= OVER_BASELINE
            group_code, names = int(pending.group), [ad.offer for ad in shown]
            logged = DecisionRow(
                time_us=time_us,
                worker=worker,
                placement=row.id,
                closes_us=closes_us,
                visitor=pending.hashed,
                group_code=group_code,
                experiment=row.experiment,
                model=live.model,
                needs_confirming=int(pending.needs_confirming),
                lineup=NO_LINEUP if listed else live.lineup.id,
                candidates=listed,
                slots=_encode(shown).decode(),
                context=context.decode(),
                rivals=rivals,
            )
            rows.append(logged)
            served.append(
                Served(
                    placement=row.id,
                    time_us=time_us,
                    experiment=row.experiment,
                    group_code=group_code,
                    visitor=pending.hashed,
                    offers=names,
                    rivals=rivals,
                    worker=worker,
                    payers=payers_of(shown),
                )
            )
            self._answer(pending, tokens.decision_id(time_us, ending), shown, decision)
            if pending.visitor:
                self._remember(pending, logged, names)
            if live.market.book.has_thousands and not logged.needs_confirming:
                pending.thousands_shown = sum(ad.per_impression for ad in shown)
        self._writer.add(rows, served, lineup)
        live.decisions += count
        self.has_news = True

    def record_repeat(
        self, pending: Pending, last: Repeatable, decision: MarketDecision, now_s: float
    ) -> None:
        """Answer with an earlier decision's id and tokens. Its click window starts again."""
        row, logged, time_us = pending.live.row, last.sticky.decision, self.next_us(now_s)
        shown, pending.repeatable = logged.shown, last
        names, key = [slot.offer for slot in shown], Key(row.id, logged.time_us, logged.worker)
        self._answer(pending, tokens.id_of(*key), shown, decision)
        served = Served(
            *(row.id, time_us, logged.experiment, logged.group_code, logged.visitor),
            offers=names,
            rivals=logged.rivals,
        )
        self._writer.add_repeat(key, int((now_s + row.settings.click_window_s) * US), served)
        self._count_showings(pending, names, time_us)

    def _remember(self, pending: Pending, logged: DecisionRow, names: list[str]) -> None:
        pending.logged = logged
        self._count_showings(pending, names, logged.time_us)
        if pending.visitor and pending.live.row.settings.sticky_s and names:
            sticky = Sticky(logged, pending.body.slots)
            pending.visitor.last = pending.repeatable = Repeatable(sticky)
            self._writer.history.sticky[logged.placement, logged.visitor] = sticky

    def _count_showings(self, pending: Pending, names: list[str], time_us: int) -> None:
        live, showing = pending.live, (time_us, self._budgets.worker)
        if own := pending.premise:  # A visitor's decisions in one commit stand or fall together.
            shared = self._writer.history.premises.setdefault((live.row.id, pending.hashed), own)
            if shared is not own:
                shared.read &= own.read
                shared.is_waived |= own.is_waived
        for name in names:
            if pending.visitor and (cap := live.market.book.widest_cap(name)):
                pending.visitor.add(name, showing, cap)
                pending.counted = [*pending.counted, (name, showing)]
                self._writer.history.showings.append((live.row.id, pending.hashed, name, *showing))

    def _answer(
        self, pending: Pending, name: str, shown: Sequence[Slot], decision: MarketDecision
    ) -> None:
        offers, contents = [], pending.live.contents
        for slot, ad in enumerate(shown):
            content = contents.get((ad.offer, ad.campaign))
            offer = ShownOffer(
                offer=ad.offer,
                probability=ad.probability,
                price=format_micros(ad.price_micros),
                token=self._signer.token(name, slot, _packed(ad.offer)),
                payload=content and content.payload,
                campaign=ad.campaign,
                charge="thousand" if ad.per_impression else None,
            )
            offers.append(offer)
        standings = standings_of(decision) if pending.body.explain else None
        group = GROUP_NAMES[pending.group]
        pending.answer = DecisionAnswer(name, offers, group, standings, pending.unknown)


def _listed(pending: Pending, lookup: Lookup, places: Ints) -> str:
    """Return the candidates as JSON."""
    if lookup.values and all(lookup.values):
        text = pending.values_json if lookup.values is pending.values else None
        return (text or _encode(lookup.values)).decode()
    names = pending.live.market.book.names_at(places)
    if not lookup.values:
        return _encode(names).decode()
    return _encode([own or name for own, name in zip(lookup.values, names, strict=True)]).decode()


def standings_of(decision: MarketDecision) -> dict[str, Standing]:
    lost = decision.lost or {}
    return {
        offer: Standing(
            reason=lost.get(offer, "shown"),
            rate=own.rate,
            bid=format_micros(own.bid_micros),
            score=own.score,
            probability=own.probability,
            keyword=own.keyword,
        )
        for offer, own in (decision.scores or {}).items()
    }
