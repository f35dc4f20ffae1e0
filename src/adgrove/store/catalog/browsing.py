"""Reading a few of the catalog's items, for pages that must not decode all of a large one."""

import re
from typing import Any, NamedTuple

from adgrove.store.backend import Transaction

_DIRECT = "SELECT id FROM offers WHERE deleted = 0"
_OF_CAMPAIGNS = "SELECT id FROM campaign_offers WHERE deleted = 0"


class Query(NamedTuple):
    """A SELECT, its values, and an order of its columns. A search needs a column `id`."""

    sql: str
    values: tuple[Any, ...] = ()
    order: str = "id"

    def named_like(self, part: str) -> "Query":
        """Keep the rows whose id holds this text."""
        pattern = re.sub("[!%_]", r"!\g<0>", part.replace("\0", "\n"))  # No id has either.
        sql = f"SELECT * FROM ({self.sql}) AS named WHERE lower(id) LIKE lower(?) ESCAPE '!'"
        return Query(sql, (*self.values, f"%{pattern}%"), self.order)

    def total(self, db: Transaction) -> int:
        return int(db.one(f"SELECT count(*) FROM ({self.sql}) AS counted", *self.values)[0])

    def page(self, db: Transaction, skipped: int, size: int) -> tuple[list[Any], int]:
        """Return a page's rows, or else the last page's, and the total. The query runs once."""
        start = "SELECT CASE WHEN count(*) > ? THEN ? ELSE (count(*) - 1) / ? * ? END FROM found"
        rows = db.rows(
            f"WITH found AS ({self.sql}) SELECT *, (SELECT count(*) FROM found) FROM found "
            f"ORDER BY {self.order} LIMIT ? OFFSET ({start})",
            *(*self.values, size, skipped, skipped, size, size),
        )
        return [row[:-1] for row in rows], rows[0][-1] if rows else 0


def advertiser_ids(db: Transaction) -> list[str]:
    return sorted(name for (name,) in db.rows("SELECT id FROM advertisers WHERE deleted = 0"))


def campaigns_of(advertiser: str | None) -> Query:
    every = "SELECT id FROM campaigns WHERE deleted = 0"
    return Query(f"{every} AND advertiser = ?", (advertiser,)) if advertiser else Query(every)


def offers_of_placement(placement: str) -> Query:
    return Query(f"{_DIRECT} AND placement = ?", (placement,))


def offers_of_campaign(campaign: str) -> Query:
    return Query(f"{_OF_CAMPAIGNS} AND campaign = ?", (campaign,))


def offers_of_advertiser(advertiser: str) -> Query:
    campaigns = campaigns_of(advertiser).sql
    sql = f"{_DIRECT} AND advertiser = ? UNION ALL {_OF_CAMPAIGNS} AND campaign IN ({campaigns})"
    return Query(sql, (advertiser, advertiser))
