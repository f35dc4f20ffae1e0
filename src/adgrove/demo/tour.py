"""One run of the demo, from an empty store to its results."""

import logging
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
import msgspec

from adgrove.client import Client
from adgrove.demo import shop
from adgrove.demo.crowd import Crowd
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.reports.figures import lift_text
from adgrove.service.config import Config
from adgrove.service.dashboard.sessions import Sessions
from adgrove.service.http.api.learning_routes import Models, Stats
from adgrove.service.process.children import CONTEXT, become_child, start_fork_server
from adgrove.service.process.supervisor import Service, running
from adgrove.store import key_hashes
from adgrove.store.backend import Store
from adgrove.store.billing import holds
from adgrove.store.catalog.comparisons import Estimate
from adgrove.store.opening import Location

_WAVES = 10
_TRAFFIC_S = 40
_FEWEST_VISITORS_PER_S = 300
_MOST_VISITORS_PER_S = 1_000
_CONNECTIONS = 4
_TIMEOUT_S = 60
_LONGEST_TRAINING_S = 600
_LONGEST_CATCHING_UP_S = 30
_ENOUGH_ROWS = 5_000
_log = logging.getLogger("adgrove")


class Spend(msgspec.Struct):
    daily_budget: str
    billed: str
    waived: str


class TourResult(msgspec.Struct):
    """The rates and the lift are the home page's. The counts take in the search page too."""

    visitors: int
    decisions: int
    clicks: int
    personalized_rate: float | None
    control_rate: float | None
    lift_over_control: Estimate | None
    baseline_rate: float | None
    lift_over_baseline: Estimate | None
    advertisers: dict[str, Spend]
    simulated: bool = True


class Demo:
    def __init__(self, service: Service, admin: httpx.Client, ticket: str, seed: int) -> None:
        self._service, self._admin, self._seed = service, admin, seed
        options = {"next": f"/placements/{shop.HOME}?live=1", "ticket": ticket}
        self.link = f"{service.url}/sign-in?{urlencode(options, safe='/=?')}"

    def set_up(self, visitors: int) -> None:
        for path, body in shop.catalog(visitors, time.time()):
            self._call("PUT", path, body)

    def run(self, visitors: int) -> TourResult:
        people, wave = shop.visitors(visitors, self._seed), max(-(-visitors // _WAVES), 300)
        pace = min(max(visitors / _TRAFFIC_S, _FEWEST_VISITORS_PER_S), _MOST_VISITORS_PER_S)
        with (
            Client(self._service.url, self._service.keys.api, timeout_s=_TIMEOUT_S) as client,
            ThreadPoolExecutor(_CONNECTIONS) as pool,
        ):
            crowd = Crowd(client, pool, pace)
            for sent in range(0, visitors, wave):
                if sent == wave:
                    crowd.finish_clicking()
                    self._wait_for_a_model()
                elif sent == wave * _WAVES // 2:
                    self._let_training_catch_up(crowd, min(2 * wave, _ENOUGH_ROWS))
                crowd.send(islice(people, wave))
                self._say_progress(min(sent + wave, visitors), visitors)
            crowd.finish_clicking()
        return self._outcome(visitors)

    def _wait_for_a_model(self) -> None:
        """Otherwise a slow machine would have served everyone before it had learned anything."""
        _log.info("Waiting for the first model.")
        deadline_s = time.monotonic() + _LONGEST_TRAINING_S
        while not (models := self._models()).live:
            if models.training.startswith("Training failed") or time.monotonic() > deadline_s:
                raise AdgroveError(f"The demo's first model did not arrive. {models.training}")
            time.sleep(0.25)

    def _let_training_catch_up(self, crowd: Crowd, rows: int) -> None:
        """Training yields to serving, so on a busy machine it needs a pause in the traffic.

        The pause is short, since whoever watches may have paused the placement or pinned a model.
        """
        deadline_s = time.monotonic() + _LONGEST_CATCHING_UP_S
        while time.monotonic() < deadline_s and not (models := self._models()).pinned:
            if any(own.report.rows >= rows for own in models.versions):
                return
            crowd.finish_clicking()
            time.sleep(0.25)

    def _say_progress(self, sent: int, visitors: int) -> None:
        lift, version = self._stats(shop.HOME).lift.lift_over_baseline, self._models().live
        _log.info(
            f"{sent:>{len(f'{visitors:,}')},} of {visitors:,} visitors, "
            f"{f'model version {version}' if version else 'no model yet'}, "
            f"lift over the shop's rule {lift_text(lift) if lift else 'not known yet'}"
        )

    def _outcome(self, visitors: int) -> TourResult:
        home, search = self._stats(shop.HOME), self._stats(shop.SEARCH)
        spend = {
            own["id"]: Spend(own["daily_budget"], own["billed_today"], own["waived_today"])
            for own in self._call("GET", "advertisers")["advertisers"]
        }
        return TourResult(
            *(visitors, home.decisions + search.decisions, home.clicks + search.clicks),
            personalized_rate=home.lift.personalized.per_decision,
            control_rate=home.lift.control.per_decision,
            lift_over_control=home.lift.lift_over_control,
            baseline_rate=home.lift.baseline.per_decision,
            lift_over_baseline=home.lift.lift_over_baseline,
            advertisers=spend,
        )

    def _stats(self, placement: str) -> Stats:
        return msgspec.convert(self._call("GET", f"placements/{placement}/stats"), Stats)

    def _models(self) -> Models:
        return msgspec.convert(self._call("GET", f"placements/{shop.HOME}/models"), Models)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        try:
            response = self._admin.request(method, f"{self._service.url}/v1/{path}", json=body)
            return response.raise_for_status().json()
        except httpx.HTTPError as error:
            raise AdgroveError(f"The demo's service failed: {error}") from error


@contextmanager
def started(port: int, seed: int) -> Iterator[Demo]:
    """Serve on loopback from a temporary store, which is deleted when the block ends."""
    with ExitStack() as stack:
        location = Location(Path(stack.enter_context(tempfile.TemporaryDirectory("", "adgrove-"))))
        start_fork_server()
        # In a process, since to exit while a thread compiles can crash.
        compiling = CONTEXT.Process(target=_compile_training, daemon=True)
        compiling.start()
        store = stack.enter_context(closing(location.open(create=True)))
        _expect_quick_clicks(store)
        service = stack.enter_context(running(Config(location, port=port, seed=seed)))
        compiling.join()
        with store.read() as db:
            (key,) = (own for own in key_hashes.keys(db) if own.role == "admin")
        ticket = Sessions(store).new(key.id, time.time(), "ticket")
        headers = {"authorization": f"Bearer {service.keys.admin}"}
        admin = httpx.Client(headers=headers, timeout=_TIMEOUT_S, trust_env=False)
        yield Demo(service, stack.enter_context(admin), ticket, seed)


def _expect_quick_clicks(store: Store) -> None:
    """A new store expects clicks to take a minute, and would hold budgets back all demo long."""
    long_ago_us = 1  # As if a worker had once seen this shop's clicks.
    with store.write() as db:
        holds.share(db, holds.Shared(0, long_ago_us, sum(shop.CLICK_DELAYS_S) / 2, []))


def _compile_training() -> None:
    """On a first run, compile the trainer's kernels while the service compiles its own."""
    become_child()
    people = list(shop.visitors(1_000, 0))
    offers = ["tent-sale", "welcome-10"] * (len(people) // 2)
    clicks = [
        own.luck[0] < shop.click_rate(own, at) for own, at in zip(people, offers, strict=True)
    ]
    Policy(offers[:2], threads=1).learn([own.context for own in people], offers, clicks)
