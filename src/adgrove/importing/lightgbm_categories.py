"""Which features LightGBM's lists of pandas categories belong to.

The file has the lists in order, with no names. They usually belong to the categorical features. But
a category that is ordered, or left out of `categorical_feature`, is split as a number, and plain
codes can be declared categorical. The evidence is what training saw of each feature: `[low:high]`
of a number, `-1:0:2` of a categorical one, or `none` if it was of no use.
"""

import re
from collections.abc import Sequence


def owners_of(
    lists: Sequence[Sequence[object]], seen: Sequence[str], declared: Sequence[str]
) -> list[int]:
    """Return the feature of each list, or nothing if that is unclear."""
    is_categorical = [
        str(at) in declared or not own.startswith(("[", "none")) for at, own in enumerate(seen)
    ]
    fits = [[_fits(len(values), own) for values in lists] for own in seen]
    matches = _matches(fits, is_categorical) or _matches(fits, [False] * len(fits))
    if len(matches) != 1:
        return []
    owners = matches[0]
    bounds = [-1, *owners, len(seen)]
    for values, before, owner, after in zip(lists, bounds, owners, bounds[2:], strict=False):
        rivals = [seen[at] for at in range(before + 1, after) if at != owner]
        last = len(values) - 1
        if not is_categorical[owner]:  # Its list may hold categories that training never saw.
            is_unclear = any(_are_codes(own) and _highest(own) <= last for own in rivals)
        else:  # Any Boolean fits a list of two, so prefer an owner that saw the last code.
            is_sure = _highest(seen[owner]) == last and all(isinstance(v, str) for v in values)
            is_unclear = f"[0:{last}]" in rivals and not is_sure
        if is_unclear:
            return []
    return owners


def _fits(size: int, seen: str) -> bool:
    """Whether the values that training saw can be the codes of this many categories."""
    return seen == f"[0:{size - 1}]" if seen.startswith("[") else _highest(seen) < size


def _are_codes(seen: str) -> bool:
    return re.fullmatch(r"\[\d+:\d+\]", seen) is not None


def _highest(seen: str) -> float:
    return -1 if seen == "none" else max(map(float, seen.strip("[]").split(":")))


def _matches(fits: list[list[bool]], needs_list: list[bool]) -> list[list[int]]:
    """Return up to two ways to give the lists, in order, to features that they fit."""
    ways: list[list[list[int]]] = [[[]], *([] for _ in fits[0])]  # Index: lists matched so far.
    for feature, (own, is_needed) in enumerate(zip(fits, needs_list, strict=True)):
        for given in reversed(range(len(ways))):
            taking = (
                [[*way, feature] for way in ways[given - 1]] if given and own[given - 1] else []
            )
            ways[given] = taking if is_needed else (ways[given] + taking)[:2]
    return ways[-1]
