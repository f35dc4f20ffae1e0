"""Each placement's model versions, and where its training stands. Changes need `books`."""

from typing import Literal, NamedTuple

import msgspec

from adgrove.store.backend import Transaction, json_text, storable
from adgrove.store.catalog import items
from adgrove.store.refusals import Conflict, NotFound

KEPT_FILES = 20  # Of the newest versions, and of the newest uploads. The live one keeps its own.
_LISTED = 100
ASKED, RUNNING = 1, 2  # Where a requested training stands.


class CalibrationBin(msgspec.Struct):
    rows: int
    predicted: float
    observed: float


class Segment(msgspec.Struct):
    rule: str
    share: float
    offer: str  # The one with the highest predicted reward.
    predicted: float
    observed: float | None = None  # On held-out rows, as is that of the other offers.
    others_observed: float | None = None


class Report(msgspec.Struct):
    """Quality is measured on rows that the fit left out."""

    model: str = ""
    predicts_clicks: bool = True
    accepted: bool = True
    verdict: str = ""
    rows: int = 0
    until_us: int = 0  # The time of the newest decision that it learned from.
    read_us: int = 0  # When it read them. It knows of no outcome that came later.
    held_out_rows: int = 0
    last_held_out_us: list[int] = []  # The times of the newest of them.
    auc: float | None = None
    error: float | None = None  # Mean squared.
    previous_error: float | None = None
    calibration: list[CalibrationBin] = []
    importance: dict[str, float] = {}
    segments: list[Segment] = []
    studied_rows: int = 0  # The held-out rows that confirm `importance` and `segments`.
    studied_until_us: int = 0
    notes: list[str] = []

    @property
    def goal(self) -> str:
        return "clicks" if self.predicts_clicks else "amount"


class Version(NamedTuple):
    version: int
    created_us: int
    source: Literal["trained", "uploaded"]
    report: Report
    kept: bool  # Whether its file is still there to roll back to.

    @property
    def read_us(self) -> int:
        return self.report.read_us or self.report.until_us or self.created_us


class Training(NamedTuple):
    time_us: int = 0
    until_us: int = 0
    rows_used: int = 0
    requested: int = 0  # Or `ASKED`, or `RUNNING`.
    outcome: str = "No model has been trained yet."
    events: int = 0  # The placement's count of `tally.EVENTS`.

    def ended(self, outcome: str) -> "Training":
        """A request that came while it ran still stands."""
        return self._replace(outcome=outcome, requested=ASKED if self.requested == ASKED else 0)


def add(
    db: Transaction, placement: str, source: str, report: Report, file: bytes, now_us: int
) -> int:
    sql = "SELECT coalesce(max(version), 0) + 1 FROM models WHERE placement = ?"
    version = int(db.one(sql, placement)[0])
    row = items.placement(db, placement)
    if source == "trained":  # Amounts that were all 0 or 1 look like clicks to the model.
        report = msgspec.structs.replace(report, predicts_clicks=row.settings.goal == "clicks")
    text = json_text(report)
    db.insert("models", [(placement, version, now_us, source, text)])
    db.insert("model_files", [(placement, version, file)])
    older = "FROM model_files WHERE placement = ? AND version <= ? AND version <> ?"
    uploads = "FROM models WHERE placement = ? AND source = 'uploaded' ORDER BY version DESC"
    db.run(
        f"DELETE {older} AND version NOT IN (SELECT version {uploads} LIMIT ?)",
        *(placement, version - KEPT_FILES, row.model, placement, KEPT_FILES),
    )
    return version


def forget(db: Transaction, placement: str, before_us: int) -> None:
    """Delete the old versions that are no longer listed."""
    own = "WHERE placement = ?"
    db.run(
        f"DELETE FROM models {own} AND created_us < ? "
        f"AND version <= (SELECT max(version) FROM models {own}) - ? "
        f"AND version NOT IN (SELECT version FROM model_files {own})",
        *(placement, before_us, placement, _LISTED, placement),
    )


def make_live(db: Transaction, placement: str, version: int, pinned: bool) -> None:
    """While a version is pinned, training does not replace it."""
    goal = items.placement(db, placement).settings.goal
    chosen = find(db, placement, version)
    if not chosen.kept:
        raise Conflict(f"Version {version} is too old: its file is no longer kept.", "version")
    if chosen.report.goal != goal:
        predicted = "clicks" if chosen.report.predicts_clicks else "amounts"
        raise Conflict(
            f"This model predicts {predicted}, and the placement's goal is {goal!r}. "
            f"Set its goal to {chosen.report.goal!r} first."
        )
    values = (version, int(pinned), placement)
    items.revise(db, "placements", "model = ?, pinned = ?", "id = ?", *values)


def roll_back(db: Transaction, placement: str, version: int | None = None) -> None:
    """Pin a version, by default the last accepted one before the live one that has its goal."""
    if version is None:
        row = items.placement(db, placement)
        usable = (
            old.version
            for old in _select(db, placement, "models.version < ?", row.model)
            if old.kept and old.report.accepted and old.report.goal == row.settings.goal
        )
        version = next(usable, None)
        if version is None:
            raise Conflict("There is no earlier version to roll back to.")
    make_live(db, placement, version, pinned=True)


def unpin(db: Transaction, placement: str) -> None:
    items.placement(db, placement)
    items.revise(db, "placements", "pinned = 0", "id = ?", placement)


def find(db: Transaction, placement: str, version: int) -> Version:
    if found := _select(db, placement, "models.version = ?", version):
        return found[0]
    raise NotFound(f"Placement {placement!r} has no model version {version}.", "version")


def newest(db: Transaction, placement: str) -> list[Version]:
    """Older versions are listed too, while one can roll back to them."""
    latest = _select(db, placement, "models.version > ?", 0)
    kept = "model_files.version < ?"
    return latest and latest + _select(db, placement, kept, latest[-1].version)


def file_of(db: Transaction, placement: str, version: int) -> bytes:
    sql = "SELECT file FROM model_files WHERE placement = ? AND version = ?"
    return bytes(db.one(sql, placement, version)[0])


def training(db: Transaction, placement: str) -> Training:
    sql = f"SELECT {', '.join(Training._fields)} FROM trainings WHERE placement = ?"
    return Training(*(db.one(sql, placement) or ()))


def note_training(db: Transaction, placement: str, state: Training) -> None:
    db.run("DELETE FROM trainings WHERE placement = ?", placement)
    db.insert("trainings", [(placement, *state._replace(outcome=storable(state.outcome)))])


def request_training(db: Transaction, placement: str) -> None:
    items.placement(db, placement)
    note_training(db, placement, training(db, placement)._replace(requested=ASKED))


def _select(db: Transaction, placement: str, where: str, value: int) -> list[Version]:
    sql = (
        "SELECT models.version, created_us, source, report, model_files.version IS NOT NULL "
        "FROM models LEFT JOIN model_files USING (placement, version) "
        f"WHERE models.placement = ? AND {where} ORDER BY models.version DESC LIMIT ?"
    )
    return [
        Version(version, created_us, source, msgspec.json.decode(report, type=Report), bool(kept))
        for version, created_us, source, report, kept in db.rows(sql, placement, value, _LISTED)
    ]
