"""What a model file says of a policy. A change here needs a new format version and a migration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from adgrove.engine.learning.learned import Learned
from adgrove.engine.learning.memory import Memory
from adgrove.engine.offer_list import Label, OfferList
from adgrove.errors import AdgroveError
from adgrove.explore import Explorer
from adgrove.models import ModelSettings
from adgrove.models.model_file import Damaged, unpack
from adgrove.runtime.forks import Draws


@dataclass(frozen=True)
class Saved:
    offers: tuple[Label, ...]
    attributes: dict[str, dict[str, Any]]
    settings: ModelSettings
    explorer: Explorer
    window: int | None
    draws: dict[str, Any] | None  # The generator's state, if the policy was seeded.
    learned: Learned
    memory: Memory | None


def portable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Copy an offer's attributes as the plain values that a model file can hold."""
    try:
        text = msgspec.json.encode(dict(attributes), enc_hook=lambda value: value.tolist())
    except (TypeError, ValueError, AttributeError) as error:
        raise AdgroveError(
            f"An offer's attributes must be a dict of plain values, not {attributes!r}."
        ) from error
    return msgspec.json.decode(text, type=dict[str, Any])


def restore(data: bytes, name: str) -> tuple[Saved, Draws]:
    """Read a model file, and refuse it unless all its parts agree."""
    saved = unpack(data, Saved, name)
    learned = saved.learned
    try:
        OfferList(saved.offers)
        schemas = learned.schema, learned.attribute_schema, learned.value_schema
        learned.model.check(*(schema.encode([]) for schema in schemas))
        if len(learned.model.rates.mean) != len(set(learned.outputs)) + 1:
            raise AdgroveError("its offers do not match its model")
        if saved.memory is not None and not saved.memory.is_sound():
            raise AdgroveError("its rows are malformed")
        draws = Draws(None if saved.draws is None else saved.settings.seed, saved.draws)
    except (ValueError, TypeError, IndexError, KeyError, OverflowError) as error:
        raise Damaged(name, str(error).rstrip(".")) from error
    return saved, draws
