"""Filling the reports' rollup from a store of format 1 or 2, which logged no keywords."""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from adgrove.store.backend import Transaction
from adgrove.store.catalog import items
from adgrove.store.log import decision_log
from adgrove.store.log.records import DAY_S, DAY_US
from adgrove.store.reporting import sums
from adgrove.store.reporting.sums import Line, LineCounts, utc_date

_CLICKS = f"""
SELECT offer, advertiser, date, time_us / {DAY_US}, count(*), sum(charged_micros),
    sum(price_micros - charged_micros)
FROM clicks WHERE placement = ? GROUP BY 1, 2, 3, 4"""
_TRAFFIC = f"""
SELECT offer, advertiser, start_s / {DAY_S}, sum(shown), sum(confirmed), sum(clicks)
FROM traffic JOIN offers ON offers.placement = traffic.placement AND id = offer
WHERE traffic.placement = ? AND span_s = {DAY_S} GROUP BY 1, 2, 3"""


def count_log(db: Transaction) -> None:
    for placement in items.every_placement_id(db):
        found = sums.PendingSums()
        counted: Counter[tuple[str, int, str]] = Counter()  # By offer, day in UTC and measure.
        for line, day, counts in (*_showings(db, placement), *_clicks(db, placement)):
            found.add(line, counts)
            counted.update({(line.offer, day, name): getattr(counts, name) for name in sums.COUNTS})
        # Retention keeps each paid click. Of what it deleted, only the days' totals are left.
        for offer, advertiser, day, *totals in db.rows(_TRAFFIC, placement):
            named = zip(("shown", "confirmed", "clicks"), map(int, totals), strict=True)
            lost = LineCounts(**{name: max(n - counted[offer, day, name], 0) for name, n in named})
            if lost.clicks and advertiser:  # They came while it was a house offer.
                as_house_offer = Line(placement, offer, None, utc_date(day))
                found.add(as_house_offer, LineCounts(clicks=lost.clicks))
                lost = structs.replace(lost, clicks=0)
            found.add(Line(placement, offer, advertiser, utc_date(day)), lost)
        sums.save(db, found.rows())


def _showings(db: Transaction, placement: str) -> Iterator[tuple[Line, int, LineCounts]]:
    shown: Counter[tuple[str, str | None, str | None, int]] = Counter()
    confirmed = shown.copy()
    batches = decision_log.newest_first(db, placement, decision_log.END_OF_TIME_US)
    for batch in filter(None, batches):
        outcomes = decision_log.outcomes_of(db, placement, batch[-1].time_us, batch[0].time_us)
        for decision in batch:
            for number, slot in enumerate(decision.shown):
                key = (slot.offer, slot.advertiser, slot.date, decision.time_us // DAY_US)
                shown[key] += 1
                if outcome := outcomes.get((decision.time_us, decision.worker, number)):
                    confirmed[key] += outcome.confirmed
    for key, count in shown.items():
        offer, advertiser, date, day = key
        line = Line(placement, offer, advertiser, date or utc_date(day))
        yield line, day, LineCounts(count, confirmed[key])


def _clicks(db: Transaction, placement: str) -> Iterator[tuple[Line, int, LineCounts]]:
    for offer, advertiser, date, day, clicks, billed, waived in db.rows(_CLICKS, placement):
        counts = LineCounts(clicks=clicks, billed_micros=int(billed), waived_micros=int(waived))
        yield Line(placement, offer, advertiser, date or utc_date(day)), day, counts
