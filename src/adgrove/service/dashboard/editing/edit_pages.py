"""Creating, editing, pausing and deleting any kind of item in the catalog."""

from typing import Any

from msgspec import NODEFAULT, structs
from starlette.responses import Response

from adgrove.service.dashboard.editing import fields
from adgrove.service.dashboard.editing.editors import Editor
from adgrove.service.dashboard.editing.forms import WHOLE_FORM, BadFields, Form
from adgrove.service.dashboard.visit import PageVisit
from adgrove.store.backend import Transaction
from adgrove.store.catalog import conversions, items, validation
from adgrove.store.counters import counter
from adgrove.store.refusals import NotFound

MOST_KEYWORDS_IN_A_FORM = 2_000
_KEYWORD_FIELDS = ("bids", "negative")
_OPENED = "opened"  # A hidden field: the catalog's revision when the form was made.


async def create(kind: type[Editor], visit: PageVisit, **parts: str) -> Response:
    editor, _ = _editor(kind, visit, parts)
    form, revision = await visit.worker.read(_new_form, editor, visit.form)
    if not visit.form and visit.option("advertiser"):
        form.texts["advertiser"] = visit.option("advertiser")

    async def act() -> Response:
        name = await visit.worker.change(_create, editor, form, visit.form.get(_OPENED))
        return visit.done("saved", editor.page_after_saving(name))

    return await form.submit(visit, act) or await _show_new(visit, editor, form, revision)


async def edit(kind: type[Editor], visit: PageVisit, **parts: str) -> Response:
    editor, name = _editor(kind, visit, parts)
    if visit.form and not await visit.worker.read(editor.find, name):
        form, revision = await visit.worker.read(_new_form, editor, visit.form | {"id": name})
        form.errors = {WHOLE_FORM: f"Someone deleted this {editor.noun}. You may create it again."}
        return await _show_new(visit, editor, form, revision)
    form, left_out = await visit.worker.read(_edit_form, editor, name, visit.form)

    async def act() -> Response:
        await visit.worker.change(_save, editor, name, form)
        return visit.done("saved", editor.page_after_saving(name))

    return await form.submit(visit, act) or await form.show(
        visit, "editing/edit.html", editor=editor, name=name, left_out=left_out, hidden={}
    )


async def pause(kind: type[Editor], visit: PageVisit, **parts: str) -> Response:
    editor, name = _editor(kind, visit, parts)
    paused = visit.form.get("paused") == "True"
    await visit.worker.change(editor.pause, name, paused)
    return visit.done("paused" if paused else "resumed", editor.page_after_saving(name))


async def delete(kind: type[Editor], visit: PageVisit, **parts: str) -> Response:
    editor, name = _editor(kind, visit, parts)

    def remove(db: Transaction) -> None:
        if editor.find(db, name):  # The second of a double click finds it gone.
            editor.delete(db, name)

    if visit.request.method == "POST":
        await visit.worker.change(remove)
        return visit.done("deleted", editor.list_page, gone=editor.address(name))
    await visit.worker.read(_stored, editor, name)
    return await visit.show(
        "editing/confirm.html",
        verb="Delete",
        what=f"{editor.noun} {name}",
        effect=await visit.worker.read(editor.what_deleting_does, name),
        cancel=editor.page_after_saving(name),
    )


def _editor(kind: type[Editor], visit: PageVisit, parts: dict[str, str]) -> tuple[Editor, str]:
    """Return the editor and the item's name, from the parts of the path."""
    parents = [value for part, value in parts.items() if part != kind.noun]
    return kind(visit.worker.clock(), *parents), parts.get(kind.noun, "")


def _stored(db: Transaction, editor: Editor, name: str) -> dict[str, Any]:
    if (settings := editor.find(db, name)) is None:
        raise NotFound(f"There is no {editor.noun} {name!r} here. It may have been deleted.")
    return structs.asdict(settings)


def _defaults(editor: Editor) -> dict[str, Any]:
    every = structs.fields(editor.kind)
    return {own.name: own.default for own in every if own.default is not NODEFAULT}


def _new_form(db: Transaction, editor: Editor, sent: dict[str, str]) -> tuple[Form, str]:
    form = Form(editor.kind, [fields.ID, *editor.ask(db, is_new=True)], sent)
    form.was.clear()  # They may be those of an item that has been deleted.
    form.catch_up(_defaults(editor))
    return form, str(counter(db, items.REVISION))


def _edit_form(
    db: Transaction, editor: Editor, name: str, sent: dict[str, str]
) -> tuple[Form, int]:
    """Also return how many keywords are left out, for being too many."""
    stored, asked = _stored(db, editor, name), editor.ask(db, is_new=False)
    keywords = sum(len(stored.get(own) or ()) for own in _KEYWORD_FIELDS)
    is_too_long = keywords > MOST_KEYWORDS_IN_A_FORM and not sent.keys() & _KEYWORD_FIELDS
    if is_too_long:
        asked = [field for field in asked if field.name not in _KEYWORD_FIELDS]
    form = Form(editor.kind, asked, sent)
    form.catch_up(stored)
    return form, keywords * is_too_long


async def _show_new(visit: PageVisit, editor: Editor, form: Form, revision: str) -> Response:
    return await form.show(
        visit, "editing/edit.html", editor=editor, name="", left_out=0, hidden={_OPENED: revision}
    )


def _save(db: Transaction, editor: Editor, name: str, form: Form) -> None:
    stored = _stored(db, editor, name)
    form.catch_up(stored)  # Again, now that nobody else can write.
    editor.put(db, name, conversions.from_form(editor.kind, editor.blank | form.values(stored)))


def _create(db: Transaction, editor: Editor, form: Form, opened: str | None) -> str:
    """A double click sends the form twice. The second succeeds if it makes the very same item."""
    name = form.texts["id"]
    taken = {"id": f"The {editor.noun} {name!r} already exists. Choose another name."}
    existing = editor.find(db, name) if validation.could_be_id(name) else None
    if existing and opened in (None, str(counter(db, items.REVISION))):  # So it is no repeat.
        form.errors |= taken
    values = editor.blank | form.values(_defaults(editor))
    del values["id"]
    editor.put(db, name, conversions.from_form(editor.kind, values))
    if existing and editor.find(db, name) != existing:
        form.errors |= taken
        raise BadFields  # It undoes the transaction.
    return name
