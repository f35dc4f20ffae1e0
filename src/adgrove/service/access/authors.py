"""Who is behind the request in progress, for the log of changes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from adgrove.store.change_log import Author
from adgrove.store.key_hashes import NamedKey

AUTHOR: ContextVar[Author | None] = ContextVar("author", default=None)


@contextmanager
def acting(key: NamedKey, method: str, path: str, parts: Mapping[str, str]) -> Iterator[None]:
    """Log this key as the author of every `Worker.change` in the block.

    `path` has blanks for its `parts`. A visitor's stays blank, or erasing them would log their id.
    """
    named = {**parts, "visitor": "{visitor}"}
    filled = re.sub(r"{(\w+).*?}", lambda blank: named[blank[1]], path)
    earlier = AUTHOR.set(Author(key, f"{method} {filled}"))
    try:
        yield
    finally:
        AUTHOR.reset(earlier)
