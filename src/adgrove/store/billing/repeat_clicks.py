"""A repeat is a visitor's click on a paid offer, soon after their last one that counted.

Its window runs from that counted click, so repeats do not extend it. A visitor with no id is known
by their browser's cookie, and never by an address, which a crowd can share.
"""

from collections.abc import Collection
from typing import NamedTuple

from adgrove.store.backend import Transaction, replace_in, rows_among
from adgrove.store.catalog import items
from adgrove.store.log.records import to_us


class Clicker(NamedTuple):
    """Who clicked what: the key of `last_clicks`."""

    visitor: bytes
    placement: str
    offer: str


class LastClicks:
    """The counted clicks of one `books` transaction, which `save` writes together."""

    def __init__(self, db: Transaction, now_us: int, expected: Collection[Clicker]) -> None:
        self._db, self._now_us = db, now_us
        self._counted: list[Clicker] = []
        self._last_us: dict[Clicker, int] = {}
        self._windows_us: dict[str, int] = {}
        sql = (
            "SELECT visitor, offer, received_us FROM last_clicks WHERE placement = ? AND visitor IN"
        )
        for placement in {clicker.placement for clicker in expected}:
            settings = items.placement(db, placement, even_deleted=True).settings
            self._windows_us[placement] = to_us(settings.repeat_window_s)
            visitors = [own.visitor for own in expected if own.placement == placement]
            for visitor, offer, received_us in rows_among(db, sql, visitors, placement):
                self._last_us[Clicker(visitor, placement, offer)] = received_us

    def is_repeat(self, clicker: Clicker) -> bool:
        last_us = self._last_us.get(clicker)
        # `abs`, so that a click stamped by a clock that ran ahead does not silence later ones.
        return last_us is not None and (
            abs(self._now_us - last_us) < self._windows_us[clicker.placement]
        )

    def count(self, clicker: Clicker) -> None:
        if self._windows_us[clicker.placement]:
            self._last_us[clicker] = self._now_us
            self._counted.append(clicker)

    def save(self) -> None:
        rows = [(*clicker, self._now_us) for clicker in self._counted]
        replace_in(self._db, "last_clicks", "visitor, placement, offer", ("received_us",), rows)
