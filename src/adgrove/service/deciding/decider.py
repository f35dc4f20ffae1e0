"""From a request to a logged decision, for every transport.

Requests that arrive together form a group. The group takes each step at once, so it calls the model
and the auction once, and waits for one commit.
"""

import asyncio
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial

import numpy as np

from adgrove.engine.decision import Candidates, MarketDecision
from adgrove.service import tokens
from adgrove.service.deciding import confirmed_shares
from adgrove.service.deciding.budget_sync import BudgetSync
from adgrove.service.deciding.live_catalog import LiveCatalog
from adgrove.service.deciding.pending import Pending, Reply
from adgrove.service.deciding.preparing import prepare
from adgrove.service.deciding.recorder import Recorder, standings_of
from adgrove.service.deciding.visitors import Visitor, Visitors, needs_of
from adgrove.service.group_commit import LARGEST_GROUP, Gathering, Writer, settle
from adgrove.service.messages import GROUP_NAMES, DecisionAnswer, DecisionRequest, Standing
from adgrove.store.backend import StoreUnavailable
from adgrove.store.log.records import Group
from adgrove.store.visitors.overtaking import Premise, Whose

UNKNOWN = "unknown_candidates"  # A counter, by placement.
_REDRAW_PAUSE_S, _MOST_REDRAWS = 0.005, 100  # Then a frozen worker's lock is no longer waited for.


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
        self._group_draws = random.Random(seed)
        self._loop = asyncio.get_running_loop()
        self._arrived: list[Pending] = []
        self._gathering = Gathering(lambda: len(self._arrived), self._start_group, 1)
        self._waiting: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.
        self.recorder = Recorder(budgets, signer, writer)

    def submit(self, body: DecisionRequest, reply: Reply, trial: Group | None = None) -> None:
        """Call `reply` once the decision is stored, or has failed.

        A trial, for a visitor in the group `trial`, is not stored.
        A request that is wrong in itself is refused at once, with an error.
        """
        pending = Pending(body, reply)
        if trial is not None:
            pending.is_trial, pending.group = True, trial
        self._enqueue([pending])

    async def decide(self, body: DecisionRequest, trial: Group | None = None) -> DecisionAnswer:
        done: asyncio.Future[DecisionAnswer] = self._loop.create_future()
        self.submit(body, partial(settle, done), trial)
        return await done

    def _enqueue(self, group: list[Pending]) -> None:
        self._arrived += group
        if len(self._arrived) == len(group):
            self._gathering.begin()

    def _start_group(self) -> None:
        group, self._arrived = self._arrived[:LARGEST_GROUP], self._arrived[LARGEST_GROUP:]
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
        body = pending.body
        live = pending.live = self._catalog.placement(body.placement)
        if body.visitor not in (None, "") and not pending.is_trial:
            pending.hashed = self._signer.visitor(str(body.visitor))
            book = live.market.book
            if book.has_caps or book.has_stops or live.row.settings.sticky_s:
                pending.visitor = self._visitors.hold(live, pending.hashed)

    def _decide(self, group: list[Pending]) -> None:
        alike = defaultdict(list)  # By placement, with each trial alone.
        for pending in _each(partial(prepare, self._group_draws), group):
            if pending.visitor and (tables := needs_of(pending.live).written_by_decisions):
                is_waived = pending.redraws >= _MOST_REDRAWS
                pending.premise = Premise(
                    tables, self._budgets.worker, pending.visitor.read, is_waived
                )
            alike[pending.live, pending.is_trial and id(pending)].append(pending)
        for own in alike.values():
            self._estimate(own)

    def _estimate(self, group: list[Pending]) -> None:
        """Take one placement's requests on together. If that fails, only the culprit must."""
        live = group[0].live
        try:
            candidates = live.market.candidates([own.request for own in group], self._clock())
            live.market.estimate(candidates, Counter() if group[0].is_trial else live.drift)
        except Exception as error:
            if len(group) == 1:
                return group[0].reply(error)
            self._counters["fallbacks", "estimate"] += 1
            logging.getLogger("adgrove").warning(
                f"A group of requests failed, so each is tried alone. {error!r}"
            )
            for pending in group:
                self._estimate([pending])
            return None
        return self._finish(candidates, group, has_caught_up=False)

    def _finish(
        self, candidates: Candidates, group: list[Pending], has_caught_up: bool = True
    ) -> None:
        """Draw and log. Do not await in here, or many requests would draw on one stale budget."""
        now_s, done, logged = self._clock(), 0, list[Pending]()
        while done < len(group):
            # Check before each run of draws: a worker may hold only so much of a budget before it
            # reads the other workers' holds. After it has, one request always goes on.
            is_behind = self._budgets.is_behind()
            if is_behind and (done or not has_caught_up):
                go_on = partial(self._finish, candidates.part(done, len(group)))
                self._after(self._budgets.catch_up(), go_on, group[done:])
                break
            end = done + 1 if is_behind else _end_of_run(group, done, now_s)
            try:
                count = self._draw(candidates.part(done, end), group[done:end], now_s)
            except Exception as error:
                count = end - done
                for pending in group[done:end]:
                    pending.reply(error)
            else:
                logged += group[done : done + count]
            done += count
        if group[0].is_trial:
            for pending in logged:
                pending.reply(pending.answer)
        elif logged:
            reply = partial(self._reply_once_stored, logged, self._writer.history.premises)
            self._writer.flush().add_done_callback(reply)

    def _draw(self, candidates: Candidates, run: list[Pending], now_s: float) -> int:
        """Give the first requests of a run their answers, and return how many got one."""
        first, market = run[0], run[0].live.market
        if first.is_trial:
            first.answer = _trial_answer(first, market.draw(candidates, now_s, self._rng)[0])
            return 1
        if self._writer.is_failing:  # Check first, or ads that nobody sees would hold budget.
            raise StoreUnavailable
        candidates = candidates.part(0, min(len(run), self._writer.check_room()))
        last = first.last_decision(now_s)
        if last and (again := market.repeat(candidates, last.sticky.decision.shown, now_s)):
            self.recorder.record_repeat(first, last, again, now_s)
            return 1
        decisions = market.draw(candidates, now_s, self._rng)
        self.recorder.record(run, candidates.lookups, decisions, now_s)
        return len(decisions)

    def _reply_once_stored(
        self,
        group: list[Pending],
        premises: Mapping[Whose, Premise],
        stored: "asyncio.Future[None]",
    ) -> None:
        """`premises` are the commit's. It leaves out all of an overtaken visitor's decisions."""
        error = stored.exception()
        for pending in group:
            sticky = pending.repeatable
            premise = premises.get((pending.live.row.id, pending.hashed)) if premises else None
            if isinstance(error, Exception):
                if sticky:
                    sticky.is_lost = True
                pending.reply(error)
            # A repeat may be in a later commit than its decision, which was then not stored.
            elif premise and (premise.is_overtaken or (sticky and sticky.is_lost)):
                self._draw_again(pending)
            else:
                if pending.unknown or pending.thousands_shown:
                    self._count(pending)
                pending.reply(pending.answer)

    def _count(self, stored: Pending) -> None:
        name = stored.live.row.id
        if stored.unknown:
            self._counters[UNKNOWN, name] += len(stored.unknown)
        if stored.thousands_shown:
            self._counters[confirmed_shares.SHOWN, name] += stored.thousands_shown

    def _draw_again(self, pending: Pending) -> None:
        pending.take_back()
        if pending.logged:
            self._budgets.release(pending.logged)
        again = Pending(pending.body, pending.reply, redraws=pending.redraws + 1)
        if again.redraws == _MOST_REDRAWS:
            self._counters["fallbacks", "history"] += 1
            logging.getLogger("adgrove").warning(
                "Other workers keep a visitor's history busy, so a decision goes by an older one."
            )
        self._loop.call_later(_REDRAW_PAUSE_S, self._enqueue, [again])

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


def _end_of_run(group: list[Pending], first: int, now_s: float) -> int:
    """A run is drawn at once. So it has a visitor only once, and one that may repeat goes alone."""
    seen: set[Visitor] = set()
    for at in range(first, len(group)):
        if visitor := group[at].visitor:
            if visitor in seen or group[at].last_decision(now_s):
                return max(at, first + 1)
            seen.add(visitor)
    return len(group)


def _trial_answer(pending: Pending, decision: MarketDecision) -> DecisionAnswer:
    # A baseline's offer has no standing of its own if the catalog lacks it.
    standings = {ad.offer: Standing("shown") for ad in decision.shown} | standings_of(decision)
    return DecisionAnswer("", [], GROUP_NAMES[pending.group], standings)


def _each(step: Callable[[Pending], None], group: Iterable[Pending]) -> list[Pending]:
    """Take each request through a step. One that fails is answered, and the rest go on."""
    going_on = []
    for pending in group:
        try:
            step(pending)
        except Exception as error:
            pending.reply(error)
        else:
            going_on.append(pending)
    return going_on
