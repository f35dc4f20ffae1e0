"""The offer that a site's own rule would have shown, in each row of a log."""

import numpy as np

from adgrove.errors import AdgroveError, suggest
from adgrove.runtime.arrays import Ints
from adgrove.tables.logs.checked_columns import offers_of
from adgrove.tables.logs.eligible_lists import Eligible
from adgrove.tables.table import Table

_MOST_SUGGESTED = 5_000


def baselines_of(
    table: Table, name: str, names: tuple[str, ...], eligible: Eligible | None
) -> Ints:
    """Return each row's position in `names`. The row must have been able to show that offer."""
    own, codes = offers_of(table, name)
    positions = {offer: position for position, offer in enumerate(names)}
    baselines = np.array([positions.get(offer, -1) for offer in own], np.int32)[codes]
    faults = {"is never shown in the log": baselines < 0}
    if eligible is not None:
        faults["is not among the row's eligible offers"] = eligible.entries_of(baselines) < 0
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            row = int(is_faulty.argmax())
            offer = own[codes[row]]
            hint = "" if offer in positions else suggest(offer, names[:_MOST_SUGGESTED])
            raise AdgroveError(
                f"{table.where(row, name)}: the baseline {offer!r} {fault}, so what it would earn "
                f"is unknown, as in {is_faulty.sum():,} of {len(codes):,} rows. To judge the other "
                f"rows, empty those cells and give --skip-empty. {hint}".strip()
            )
    return baselines
