"""Creating, editing and pausing placements, offers and advertisers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import NODEFAULT, structs
from starlette.responses import Response

from adgrove.errors import AdgroveError
from adgrove.service.dashboard import fields, forms
from adgrove.service.dashboard.visit import Visit, done
from adgrove.store.backend import StoreUnavailable, Transaction
from adgrove.store.catalog import changes, items
from adgrove.store.catalog.settings import AdvertiserSettings, OfferSettings, PlacementSettings
from adgrove.store.refusals import Conflict, NotFound


@dataclass(frozen=True)
class _Editor:
    noun: str
    kind: Any  # The class of its settings.
    fields: Sequence[forms.Field]
    find: Callable[[Transaction, str], Any]
    put: Callable[[Transaction, str, Any], None]
    page_of: Callable[[str | None], tuple[str, ...]]  # Where saving, or canceling, leads.


class _BadFields(Exception):
    def __init__(self, errors: dict[str, str]) -> None:
        self.errors = errors  # By field.


async def edit_placement(visit: Visit, placement: str | None = None) -> Response:
    editor = _Editor(
        "placement",
        PlacementSettings,
        fields.PLACEMENT,
        items.placement,
        changes.put_placement,
        lambda name: ("placements", name) if name else (),
    )
    return await _edit(visit, editor, placement)


async def edit_advertiser(visit: Visit, advertiser: str | None = None) -> Response:
    editor = _Editor(
        "advertiser",
        AdvertiserSettings,
        fields.ADVERTISER,
        items.advertiser,
        lambda db, name, settings: changes.put_advertiser(db, name, settings, visit.worker.clock()),
        lambda name: ("advertisers", name) if name else ("advertisers",),
    )
    return await _edit(visit, editor, advertiser)


async def edit_offer(visit: Visit, placement: str, offer: str | None = None) -> Response:
    def options(db: Transaction) -> tuple[list[str], int]:
        items.placement(db, placement)
        settings = items.offer(db, placement, offer).settings if offer else OfferSettings()
        keywords = len(settings.bids or ()) + len(settings.negative or ())
        return [row.id for row in items.advertisers(db)], keywords

    advertisers, keywords = await visit.worker.read(options)
    editor = _Editor(
        "offer",
        OfferSettings,
        fields.of_offer(advertisers, keywords),
        lambda db, name: items.offer(db, placement, name),
        lambda db, name, settings: changes.put_offer(db, placement, name, settings),
        lambda _: ("placements", placement),
    )
    note = f"Its {keywords:,} keywords are too many for a form. They stay, and the API edits them."
    return await _edit(visit, editor, offer, note * (keywords > fields.MOST_KEYWORDS_IN_A_FORM))


async def pause_placement(visit: Visit, placement: str) -> Response:
    return done(await _pause(visit, changes.pause_placement, placement), "placements", placement)


async def pause_advertiser(visit: Visit, advertiser: str) -> Response:
    what = await _pause(visit, changes.pause_advertiser, advertiser)
    return done(what, "advertisers", advertiser)


async def pause_offer(visit: Visit, placement: str, offer: str) -> Response:
    return done(await _pause(visit, changes.pause_offer, placement, offer), "placements", placement)


async def _pause(visit: Visit, change: Callable[..., None], *names: str) -> str:
    paused = visit.form.get("paused") == "True"
    await visit.worker.change(change, *names, paused)
    return "paused" if paused else "resumed"


async def _edit(visit: Visit, editor: _Editor, name: str | None, note: str = "") -> Response:
    asked = editor.fields if name else [fields.ID, *editor.fields]
    texts = forms.written(asked, await visit.worker.read(_values, editor, name))
    errors, fingerprints = dict[str, str](), forms.fingerprints(texts)
    if visit.request.method == "POST":
        texts |= (edited := forms.edited(visit.form))
        try:
            await visit.worker.change(_save, editor, name, asked, edited)
            return done("saved", *editor.page_of(name or visit.form["id"].strip()))
        except _BadFields as bad:
            errors = bad.errors
        except StoreUnavailable:
            errors = {"": "The store cannot be written, so nothing was saved. Try again."}
        except AdgroveError as error:
            errors = forms.blame(asked, error)
    return await visit.show(
        "edit.html",
        400 if errors else 200,
        noun=editor.noun,
        name=name,
        note=note,
        back=editor.page_of(name),
        fields=asked,
        texts=texts,
        fingerprints=fingerprints,
        errors=errors,
    )


def _values(db: Transaction, editor: _Editor, name: str | None) -> dict[str, Any]:
    if name:
        return structs.asdict(editor.find(db, name).settings)
    return {f.name: f.default for f in structs.fields(editor.kind) if f.default is not NODEFAULT}


def _save(
    db: Transaction,
    editor: _Editor,
    name: str | None,
    asked: Sequence[forms.Field],
    form: dict[str, str],
) -> None:
    values, errors = forms.read(asked, form, _values(db, editor, name))
    if errors:
        raise _BadFields(errors)
    if name is None:
        changes.check_id(name := values.pop("id"))
        _require_new(db, editor, name)
    editor.put(db, name, changes.from_form(editor.kind, values))


def _require_new(db: Transaction, editor: _Editor, name: str) -> None:
    try:
        editor.find(db, name)
    except NotFound:
        return
    raise Conflict(f"The {editor.noun} {name!r} already exists. Choose another name.", "id")
