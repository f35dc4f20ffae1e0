"""Sending visitors over HTTP, and their clicks a little later."""

import heapq
import time
from collections.abc import Iterable
from concurrent.futures import Executor
from itertools import islice

from adgrove.client import Client
from adgrove.demo import shop

_TICK_S = 0.1


class Crowd:
    def __init__(self, client: Client, pool: Executor, visitors_per_s: float) -> None:
        self._client, self._pool = client, pool
        self._visitors_per_tick = max(round(visitors_per_s * _TICK_S), 1)
        self._clicks: list[tuple[float, str | None]] = []  # A heap, by when each is due.

    def send(self, visitors: Iterable[shop.Shopper]) -> None:
        """Some of their clicks are still to come when this returns."""
        waiting = iter(visitors)
        while group := list(islice(waiting, self._visitors_per_tick)):
            self._tick(group)

    def finish_clicking(self) -> None:
        while self._clicks:
            self._tick([])

    def _tick(self, group: list[shop.Shopper]) -> None:
        started_s, due = time.monotonic(), []
        while self._clicks and self._clicks[0][0] <= started_s:
            due.append(heapq.heappop(self._clicks)[1])
        list(self._pool.map(self._client.click, due))
        for clicks in self._pool.map(self._visit, group):
            for click in clicks:
                heapq.heappush(self._clicks, click)
        time.sleep(max(started_s + _TICK_S - time.monotonic(), 0))

    def _visit(self, visitor: shop.Shopper) -> list[tuple[float, str | None]]:
        pages = [(shop.HOME, None, shop.own_rule(visitor)), (shop.SEARCH, visitor.query, None)]
        return [
            (time.monotonic() + visitor.click_delay_s, shown.token)
            for (placement, query, baseline), luck in zip(pages, visitor.luck, strict=True)
            if query or placement == shop.HOME
            for shown in self._client.decide(
                placement, visitor.context, query=query, visitor=visitor.id, baseline=baseline
            ).offers
            if luck < shop.click_rate(visitor, shown.offer)
        ]
