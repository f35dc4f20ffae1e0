"""What an advertiser's key may see. The API and the dashboard both ask here.

A route or a page is closed to sellers unless it says how it is limited to one:

- `by_path`: the `{advertiser}` in its path must be the seller.
- `by_handler`: its handler is told the seller, and answers with nothing of any other.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from adgrove.store.key_hashes import NamedKey
from adgrove.store.refusals import Forbidden, NotFound

Sellers: TypeAlias = Literal["closed", "by_path", "by_handler"]


def admit_seller(key: NamedKey, sellers: Sellers, method: str, path: Mapping[str, str]) -> None:
    is_own = sellers == "by_path" and path.get("advertiser") == key.advertiser
    if method not in ("GET", "HEAD") or not (is_own or sellers == "by_handler"):
        raise Forbidden(f"This key may only read what belongs to {key.advertiser!r}.")


def as_told_to(key: NamedKey | None, error: Exception) -> Exception:
    """A missing item's message suggests the names of others, which only the site may learn."""
    if key and isinstance(error, NotFound):
        if key.role == "advertiser":  # The same words, whether it is missing or another seller's.
            return NotFound(f"{key.advertiser!r} has no such item.")
        if key.role == "browser":
            return NotFound(f"There is no such {error.field or 'item'}.")
    return error
