"""The bodies of PUT and PATCH, which are made from a catalog item's settings."""

from collections.abc import Collection
from typing import Annotated, Any, Generic

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct, field, structs

from adgrove.store.catalog.conversions import Settings
from adgrove.store.refusals import Refusal

_READ_ONLY = Annotated[Any, Meta(extra_json_schema={"readOnly": True})]


class Edits(Generic[Settings]):
    """`answer` is what GET returns. Both bodies take its other fields too, so it can be sent back.

    A field that PUT leaves out goes back to its default, unless it is one of those `kept`.
    """

    def __init__(
        self, settings: type[Settings], answer: type[Struct], kept: Collection[str] = ()
    ) -> None:
        self._settings, self._names = settings, settings.__struct_fields__
        self._read_only = [name for name in answer.__struct_fields__ if name not in self._names]
        self.put = self._body(f"{answer.__name__}Put", kept)
        self.patch = self._body(f"{answer.__name__}Patch", self._names)

    def applied(self, body: Struct, name: str, old: Settings | None) -> Settings:
        """Return the settings that a body gives to the item with this name."""
        given = {key: value for key, value in structs.asdict(body).items() if value is not UNSET}
        if given.get("id", name) != name:
            raise Refusal(f"The body's id is not {name!r}, as in the path. Leave it out.", "id")
        is_sent_back = "id" in given  # As a GET's answer is, with its read-only fields.
        if isinstance(body, self.patch) and not is_sent_back:
            for key in self._read_only:
                if key in given:
                    raise Refusal(f"{key} is not a setting, so it cannot be changed here.", key)
        values = (structs.asdict(old) if old else {}) | given
        return self._settings(**{key: values[key] for key in self._names if key in values})

    def _body(self, name: str, optional: Collection[str]) -> type[Struct]:
        fields = [
            (own.name, own.type | UnsetType, UNSET)
            if own.name in optional
            else (own.name, own.type, field(default=own.default))
            for own in structs.fields(self._settings)
        ]
        fields += [(key, _READ_ONLY, UNSET) for key in self._read_only]
        return defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
