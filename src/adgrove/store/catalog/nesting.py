"""The limits of the JSON that is stored as it was sent: contexts, payloads and attributes."""

from typing import Any

from adgrove.store.refusals import Refusal

MAX_FIELDS = 5_000
MAX_DEPTH = 16


def check_nesting(value: Any, field: str) -> None:
    """Refuse objects and lists that are too deep, or that hold too many fields in all."""
    level, fields = [value], 0
    for _ in range(MAX_DEPTH + 1):
        objects = [item for item in level if type(item) is dict]
        lists = [item for item in level if type(item) is list]
        if (fields := fields + sum(map(len, objects))) > MAX_FIELDS:
            raise Refusal(f"{field} may have at most {MAX_FIELDS:,} fields.", field)
        if not objects and not lists:
            return
        level = [item for part in (*map(dict.values, objects), *lists) for item in part]
    raise Refusal(f"{field} may be nested at most {MAX_DEPTH} deep.", field)
