"""From a request to a logged decision, for every transport.

Requests that arrive together form a group. The group takes each step in turn, which keeps that
step's code and data in the processor's cache, calls the model once, and waits for one commit.
"""

import asyncio
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import msgspec
import numpy as np

from adgrove.engine.decision import Request, Values
from adgrove.engine.offer_rules.frequency import History
from adgrove.service import tokens
from adgrove.service.deciding import confirmed_shares
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.live_catalog import LiveCatalog
from adgrove.service.deciding.pending import Pending, Reply
from adgrove.service.deciding.recorder import Recorder, standings_of
from adgrove.service.deciding.visitors import Visitor, Visitors
from adgrove.service.group_commit import Writer, settle
from adgrove.service.messages import GROUP_NAMES, DecisionAnswer, DecisionRequest, Standing
from adgrove.store.backend import StoreUnavailable
from adgrove.store.catalog.nesting import check_nesting
from adgrove.store.catalog.validation import could_be_id
from adgrove.store.log.records import Group

UNKNOWN = "unknown_candidates"  # A counter, by placement.
_LARGEST_GROUP = 64  # More would hardly save time, and would keep other work waiting.
# A context within both of these cannot pass the limits of `check_nesting`.
_FEW_BRACKETS, _FEW_BYTES = 7, 20_000

_encode = msgspec.json.Encoder().encode


class Decider:
    """Build it and call it on the event loop."""

    def __init__(
        self,
        catalog: LiveCatalog,
        budgets: BudgetSync,
        visitors: Visitors,
        signer: tokens.Signer,
        writer: Writer,
        counters: Counter[tuple[str, str]],
        clock: Callable[[], float],
        seed: int | None,
    ) -> None:
        self._catalog, self._budgets, self._signer, self._writer = catalog, budgets, signer, writer
        self._visitors, self._counters, self._clock = visitors, counters, clock
        self._rng = np.random.default_rng(seed)
        self._group_draws = random.Random(seed)  # For visitors with no id.
        self._loop = asyncio.get_running_loop()
        self._arrived: list[Pending] = []
        self._waiting: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.
        self.recorder = Recorder(budgets, signer, writer)

    def submit(self, body: DecisionRequest, reply: Reply, trial: Group | None = None) -> None:
        """Call `reply` once the decision is stored, or has failed.

        A trial, for a visitor in the group `trial`, is not stored.
        A request that is wrong in itself is refused at once, with an error.
        """
        self._enqueue([Pending(body, reply, trial)])

    async def decide(self, body: DecisionRequest, trial: Group | None = None) -> DecisionAnswer:
        done: asyncio.Future[DecisionAnswer] = self._loop.create_future()
        self.submit(body, partial(settle, done), trial)
        return await done

    def _enqueue(self, group: list[Pending]) -> None:
        if not self._arrived:
            self._loop.call_soon(self._start_group)
        self._arrived += group

    def _start_group(self) -> None:
        group, self._arrived = self._arrived[:_LARGEST_GROUP], self._arrived[_LARGEST_GROUP:]
        if self._arrived:
            self._loop.call_soon(self._start_group)
        current, stale = list[Pending](), list[Pending]()
        for pending in group:
            is_current = pending.has_synced or self._is_current(pending)
            (current if is_current else stale).append(pending)
            pending.has_synced = True
        if stale:
            self._after(self._catalog.sync(), self._enqueue, stale)
        current = _each(self._identify, current)
        if known := [pending for pending in current if pending.visitor]:
            self._after(self._visitors.read(), self._decide, known)
            current = [pending for pending in current if not pending.visitor]
        if current:
            self._decide(current)

    def _is_current(self, pending: Pending) -> bool:
        catalog, name = self._catalog, pending.body.placement
        if not catalog.is_current_for(name):
            return False
        if not pending.eligible or pending.look_up(catalog.placements[name].market.book):
            return True
        return not catalog.should_look_for_unknown()

    def _identify(self, pending: Pending) -> None:
        body, pending.hashed = pending.body, None
        live = pending.live = self._catalog.placement(body.placement)
        if body.visitor not in (None, "") and not pending.is_trial:
            pending.hashed = self._signer.visitor(str(body.visitor))
            book = live.market.book
            if book.has_caps or book.has_stops or live.row.settings.sticky_s:
                pending.visitor = self._visitors.hold(live, pending.hashed)

    def _decide(self, group: list[Pending]) -> None:
        by_placement = defaultdict(list)
        for pending in _each(self._find_candidates, group, self._clock()):
            by_placement[pending.live].append(pending)
        self._finish([one for own in by_placement.values() for one in self._estimated(own)], False)

    def _find_candidates(self, pending: Pending, now_s: float) -> None:
        body, live = pending.body, pending.live
        text = pending.context_json = _encode(body.context)
        if len(text) > _FEW_BYTES or _brackets(text) > _FEW_BRACKETS:
            check_nesting(body.context, "context")
        if pending.values:
            pending.values_json = _checked_json(pending.values)
        if pending.eligible and not pending.look_up(live.market.book):
            pending.set_aside_unknown()
        settings, visitor = live.row.settings, pending.hashed
        baseline = () if body.baseline is None or settings.paused else _baseline_of(body)
        if not pending.is_trial:
            pending.group = live.groups.of(visitor, bool(baseline), self._group_draws)
        group = pending.group
        request = Request(
            context=live.defaults | body.context if live.defaults else body.context,
            query=body.query,
            slots=body.slots,
            eligible=pending.eligible,
            places=pending.places,
            values=pending.values,
            visitor=visitor,
            history=History() if pending.is_trial else pending.visitor,  # A trial is a first visit.
            control=group is Group.CONTROL,
            control_share=settings.control,
            baseline=baseline,
            held_out=group is Group.BASELINE,
            explain=body.explain or pending.is_trial,
            is_trial=pending.is_trial,
        )
        pending.candidates = live.market.candidates(request, now_s)

    def _estimated(self, group: list[Pending]) -> list[Pending]:
        """Estimate one placement's requests together. If that fails, only the culprit must."""
        live = group[0].live
        drift = Counter() if all(pending.is_trial for pending in group) else live.drift
        try:
            live.market.estimate([pending.candidates for pending in group], drift)
        except Exception as error:
            if len(group) == 1:
                group[0].reply(error)
                return []
            self._counters["fallbacks", "estimate"] += 1
            logging.getLogger("adgrove").warning(
                f"A group of requests failed, so each is tried alone. {error!r}"
            )
            return [one for pending in group for one in self._estimated([pending])]
        return group

    def _finish(self, group: list[Pending], has_caught_up: bool = True) -> None:
        """Draw and log. Do not await in here, or many requests would draw on one stale budget."""
        now_s, drawn, logged = self._clock(), list[Pending](), list[Pending]()
        unlogged_visitors: set[Visitor] = set()
        for place, pending in enumerate(group):
            # Check before each draw: a worker may hold only so much of a budget before it reads
            # the other workers' holds. After it has, one request always goes on.
            if self._budgets.is_behind() and (place or not has_caught_up):
                self._after(self._budgets.catch_up(), self._finish, group[place:])
                break
            if pending.visitor:
                if pending.visitor in unlogged_visitors:  # Their history must have the last draw.
                    logged += self._log(drawn, now_s)
                    drawn, unlogged_visitors = [], set()
                unlogged_visitors.add(pending.visitor)
            drawn += _each(self._draw, (pending,), now_s, len(drawn))
        if logged := logged + self._log(drawn, now_s):
            self._writer.flush().add_done_callback(partial(_reply_once_stored, logged))

    def _log(self, drawn: list[Pending], now_s: float) -> list[Pending]:
        return _each(self.recorder.record, [one for one in drawn if not one.is_trial], now_s)

    def _draw(self, pending: Pending, now_s: float, unlogged: int) -> None:
        if not pending.is_trial:  # Check first, or ads that nobody sees would hold budget.
            if self._writer.is_failing:
                raise StoreUnavailable
            self._writer.check_room(unlogged)
            if pending.unknown:
                self._counters[UNKNOWN, pending.live.row.id] += len(pending.unknown)
        if pending.visitor and pending.take_repeat(pending.visitor, now_s):
            return None
        pending.decision = pending.live.market.draw(pending.candidates, now_s, self._rng)
        if pending.is_trial:
            # A baseline's offer has no standing of its own if the catalog lacks it.
            shown = {ad.offer: Standing("shown") for ad in pending.decision.shown}
            standings = shown | standings_of(pending.decision)
            return pending.reply(DecisionAnswer("", [], GROUP_NAMES[pending.group], standings))
        for ad in pending.decision.shown:
            if ad.advertiser is not None:
                self._budgets.note_hold(ad)
            if ad.per_impression and not pending.needs_confirming:
                self._counters[confirmed_shares.SHOWN, pending.live.row.id] += 1
        return None

    def _after(
        self,
        waiting: Awaitable[None],
        go_on: Callable[[list[Pending]], None],
        group: list[Pending],
    ) -> None:
        """Set aside requests that must wait for the store, so that the others need not."""

        async def wait() -> None:
            try:
                await waiting
            except Exception as error:
                for pending in group:
                    pending.reply(error)
            else:
                go_on(group)

        self._waiting.add(task := self._loop.create_task(wait()))
        task.add_done_callback(self._waiting.discard)


def _brackets(text: bytes) -> int:
    """Count those that open inside some JSON. Deleting them is quicker than `count`."""
    return len(text) - len(text.replace(b"{", b"").replace(b"[", b"")) - 1


def _checked_json(values: Values) -> bytes:
    text = _encode(values)
    if _brackets(text) > len(values):
        for own in values:
            check_nesting(own, "eligible")
    return text


def _baseline_of(body: DecisionRequest) -> list[str]:
    named = body.baseline if isinstance(body.baseline, list) else [body.baseline]
    return [*dict.fromkeys(filter(could_be_id, map(str, named)))][: body.slots]


def _each(step: Callable[..., None], group: Iterable[Pending], *more: Any) -> list[Pending]:
    """Take each request through a step. One that fails is answered, and the rest go on."""
    going_on = []
    for pending in group:
        try:
            step(pending, *more)
        except Exception as error:
            pending.reply(error)
        else:
            going_on.append(pending)
    return going_on


def _reply_once_stored(group: list[Pending], stored: "asyncio.Future[None]") -> None:
    error = stored.exception()
    for pending in group:
        if sticky := pending.repeatable:  # A repeat may be in a later commit than its decision.
            sticky.is_lost |= error is not None
            if sticky.is_lost:
                pending.reply(StoreUnavailable(str(error or "The decision was not stored.")))
                continue
        pending.reply(error if isinstance(error, Exception) else pending.answer)
