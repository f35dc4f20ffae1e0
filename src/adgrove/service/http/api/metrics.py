"""Prometheus metrics. They come from the store, so any worker reports the whole service."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from adgrove.money import MICROS
from adgrove.service.deciding.decider import UNKNOWN
from adgrove.service.http.endpoints import LATENCY_LABELS
from adgrove.service.outcomes import EXPIRED_CLICKS, EXPIRED_REWARDS
from adgrove.store import counters
from adgrove.store.backend import Transaction
from adgrove.store.billing import ledger
from adgrove.store.catalog import items
from adgrove.store.log.records import US
from adgrove.store.rollups import summaries

# The label and the meaning of each of `Worker.counters`.
_COUNTERS = {
    "clicks": ("status", "Clicks reported."),
    EXPIRED_CLICKS: ("placement", "Clicks that came after the click window."),
    EXPIRED_REWARDS: ("placement", "Rewards that came after the reward window."),
    "errors": ("status", "Requests refused."),
    UNKNOWN: ("placement", "Candidates that requests named and the placement lacked."),
    "fallbacks": ("step", "Groups of requests that failed a step, and were tried one by one."),
}


class _StoreCollector(Collector):
    def __init__(self, db: Transaction, now_s: float) -> None:
        self._db, self._now_s = db, now_s

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        yield from self._placements()
        yield from self._advertisers()

    def _requests(self) -> Iterator[Metric]:
        for name, (label, words) in _COUNTERS.items():
            family = CounterMetricFamily(f"adgrove_{name}", words, labels=[label])
            for value, count in counters.by_label(self._db, name).items():
                family.add_metric([value], count)
            yield family
        counts = counters.by_label(self._db, "latency")
        totals = accumulate(counts.get(label, 0) for label in LATENCY_LABELS)
        buckets = list(zip(LATENCY_LABELS, totals, strict=True))
        total_s = counters.by_label(self._db, "latency_us").get("", 0) / US
        yield HistogramMetricFamily("adgrove_decision_seconds", "Time to answer.", buckets, total_s)

    def _placements(self) -> Iterator[Metric]:
        decisions = CounterMetricFamily("adgrove_decisions", "Decisions.", labels=["placement"])
        model = GaugeMetricFamily("adgrove_model_version", "The live model.", labels=["placement"])
        words = "Values that the live model found missing or had not seen."
        drift = CounterMetricFamily(
            "adgrove_drift", words, labels=["placement", "variable", "kind"]
        )
        for row in items.placements(self._db):
            decisions.add_metric([row.id], summaries.decisions(self._db, row.id))
            model.add_metric([row.id], row.model)
            for variable, counts in summaries.drift(self._db, row.id, row.model)[1].items():
                for kind, count in counts.items():
                    drift.add_metric([row.id, variable, kind], count)
        yield from (decisions, model, drift)

    def _advertisers(self) -> Iterator[Metric]:
        families = [
            GaugeMetricFamily(f"adgrove_{name}_today", f"Today's {words}.", labels=["advertiser"])
            for name, words in (("budget", "budget"), ("billed", "bill"), ("waived", "waived cost"))
        ]
        bills = ledger.todays_bills(self._db, items.advertisers(self._db), self._now_s)
        for advertiser, bill in bills.items():
            amounts = (bill.budget_micros, bill.billed_micros, bill.waived_micros)
            for family, micros in zip(families, amounts, strict=True):
                family.add_metric([advertiser], micros / MICROS)
        yield from families


def exposition(db: Transaction, now_s: float) -> bytes:
    registry = CollectorRegistry()
    registry.register(_StoreCollector(db, now_s))
    return generate_latest(registry)
