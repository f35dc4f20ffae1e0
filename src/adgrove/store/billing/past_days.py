"""An advertiser's past days, under the time zone and pacing that they had."""

from msgspec import json

from adgrove.budgets.days import Day, day_named
from adgrove.store.backend import Transaction
from adgrove.store.catalog.items import AdvertiserRow
from adgrove.store.catalog.settings import AdvertiserSettings


def as_it_began(db: Transaction, row: AdvertiserRow, date: str) -> tuple[AdvertiserSettings, Day]:
    sql = "SELECT settings, last_day FROM former_advertisers WHERE id = ? AND date >= ?"
    settings, last_day = row.settings, row.last_day
    if former := db.one(f"{sql} ORDER BY date LIMIT 1", row.id, date):
        settings = json.decode(former[0], type=AdvertiserSettings)
        last_day = json.decode(former[1], type=Day | None)
    day = day_named(date, settings.timezone)
    if last_day and last_day.date < date:  # The day before may have run on in another zone.
        day = day._replace(start_s=min(max(day.start_s, last_day.end_s), day.end_s - 1))
    return settings, day
