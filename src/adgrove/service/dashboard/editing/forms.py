"""A form: its fields, what was typed in them, and each one's error."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec import Struct, defstruct, structs
from starlette.responses import Response

from adgrove.errors import AdgroveError
from adgrove.service.dashboard.editing.merging_edits import merged
from adgrove.service.dashboard.editing.notations import DURATION, TEXT, Notation
from adgrove.service.dashboard.visit import PageVisit
from adgrove.store.backend import StoreUnavailable
from adgrove.store.catalog.conversions import from_form

WHOLE_FORM = ""  # In `Form.errors`, in place of a field's name.
_BOUND = re.compile(r"Expected `(?:int|float)` ([<>]=?) (\S+?)(?:\.0)? - at")
_LONGEST = re.compile(r"Expected `\w+` of length <= (\d+)")
_RELATIONS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least"}


class Field(NamedTuple):
    name: str
    label: str
    notation: Notation = TEXT
    help: str = ""
    choices: Mapping[str, str] = {}
    required: bool = False
    fold: str = ""  # The title of the folded part of the form that it is in, if any.
    check: Callable[[Any], object] | None = None  # It raises for a value that is bad in itself.


class BadFields(Exception):
    """The form's `errors` say which."""


class Form:
    """`kind` is the struct that the fields fill, and gives their limits.

    A form that edits an item also sends back what each field first showed, as `was`.
    """

    def __init__(self, kind: type[Struct], fields: Sequence[Field], sent: Mapping[str, str]):
        self.fields, self.errors = fields, dict[str, str]()
        self._types = {own.name: own.type for own in structs.fields(kind)}
        names = [field.name for field in fields]
        self.texts = {name: _tidy(sent[name]) for name in names if name in sent}
        self.was = {name: _tidy(sent[f"was_{name}"]) for name in names if f"was_{name}" in sent}

    @property
    def hidden(self) -> dict[str, str]:
        return {f"was_{name}": text for name, text in self.was.items()}

    def needs_a_look(self, folded: Sequence[Field]) -> bool:
        return any(field.name in self.errors or self._is_edited(field) for field in folded)

    def catch_up(self, stored: Mapping[str, Any]) -> None:
        """Take in what others saved meanwhile. A clash is an error once, so saving again wins."""
        for field in self.fields:
            name, value = field.name, stored.get(field.name)
            theirs = "" if value is None else _tidy(field.notation.write(value))
            was = self.was.get(name, theirs)
            try:
                text, clash = merged(field.notation, was, self.texts.get(name, was), theirs)
            except AdgroveError as error:
                self.errors[name] = str(error)
                continue
            self.texts[name], self.was[name] = text, theirs
            if clash:
                self.errors[name] = (
                    f"While this form was open, someone else saved {clash} here. "
                    "Save again to replace that with yours."
                )

    def values(self, stored: Mapping[str, Any] = {}) -> dict[str, Any]:
        """Check every field, and raise if any is bad. An emptied field returns to its default.

        What was not edited keeps its exact stored value, even where text cannot carry it.
        """
        values = dict(stored)
        for field in self.fields:
            if not (text := self.texts.get(field.name)):
                values.pop(field.name, None)
                if field.required:
                    self.errors.setdefault(field.name, "Fill this in.")
            elif self._is_edited(field):
                try:
                    values[field.name] = self._checked(field, text)
                except AdgroveError as error:
                    said = (self.errors.get(field.name), _reworded(field, str(error)))
                    self.errors[field.name] = " ".join(dict.fromkeys(filter(None, said)))
        if self.errors:
            raise BadFields
        return values

    async def submit(
        self, visit: PageVisit, act: Callable[[], Awaitable[Response]]
    ) -> Response | None:
        """Act on a form that was posted. None means that it must be shown, with any errors."""
        return await self.attempt(act) if visit.request.method == "POST" else None

    async def attempt(self, act: Callable[[], Awaitable[Response]]) -> Response | None:
        try:
            return await act()
        except BadFields:
            return None
        except StoreUnavailable:
            self.errors[WHOLE_FORM] = "The store cannot be written, so nothing was done. Try again."
        except AdgroveError as error:
            self._blame(error)
        return None

    async def show(self, visit: PageVisit, template: str, /, **values: Any) -> Response:
        page = await visit.show(template, 400 if self.errors else 200, form=self, **values)
        if visit.request.method == "POST":  # Back cannot return to such a page unless it is kept.
            page.headers["cache-control"] = "private, no-cache"
        return page

    def _is_edited(self, field: Field) -> bool:
        return self.texts.get(field.name, "") != self.was.get(field.name, "")

    def _checked(self, field: Field, text: str) -> Any:
        value = field.notation.parse(text)
        if field.name in self._types:
            alone = defstruct("Alone", [(field.name, self._types[field.name])])
            value = getattr(from_form(alone, {field.name: value}), field.name)
        if field.check:
            field.check(value)
        return value

    def _blame(self, error: AdgroveError) -> None:
        name = getattr(error, "field", None)
        if field := next((own for own in self.fields if own.name == name), None):
            self.errors[field.name] = _reworded(field, str(error))
        else:
            self.errors[WHOLE_FORM] = str(error)


def _reworded(field: Field, message: str) -> str:
    """Put a refusal of the API in the form's words."""
    if bound := _BOUND.match(message):
        limit = f"{Decimal(bound[2]):,}"
        if field.notation == DURATION and limit != "0":
            limit = DURATION.write(float(bound[2]))
        return f"This must be {_RELATIONS[bound[1]]} {limit}."
    if longest := _LONGEST.match(message):
        return f"This is too long: the limit is {int(longest[1]):,}."
    if message.startswith("Expected `object"):
        return 'This must be a JSON object, such as {"country": "FR"}.'
    if message.startswith("Expected `int"):
        return "This must be a whole number."
    return re.sub(f"^{field.name} ", "This ", message)


def _tidy(text: str) -> str:
    return re.sub("\r\n?", "\n", text).strip()
