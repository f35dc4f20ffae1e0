"""The variables that imported models read from a context, and each of their splits as a test."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adgrove.features import Schema
from adgrove.features.variables import LARGEST_NUMBER, Coded, Dense, Number, Ranked
from adgrove.importing.foreign import Foreign, Span, Unconvertible
from adgrove.importing.tree_layout import Tests, float32_cuts
from adgrove.models.sets import Sets
from adgrove.runtime.arrays import Array, Floats, Ints
from adgrove.tables.cells import spell
from adgrove.tables.options import underscored

_LARGEST = np.finfo(float).max


class _Use(NamedTuple):
    """One model's splits on one variable."""

    model: Foreign
    feature: int
    on_cuts: Ints
    on_sets: Ints
    tests: Tests


class Columns:
    """Takes each model with the splits that the context decides, and fills in their `tests`."""

    def __init__(self, models: Sequence[Foreign], splits: Sequence[Ints]) -> None:
        self.tests = [Tests.none(len(model.nodes.lefts)) for model in models]
        self.flag_count = 0
        uses: defaultdict[tuple[str, Span | None], list[_Use]] = defaultdict(list)
        for model, own, tests in zip(models, splits, self.tests, strict=True):
            for blank, use in _uses(model, own, tests):
                uses[underscored(model.names[use.feature]), blank].append(use)
        self.number_count = len(uses)
        # By column: its number of entries, and which of them each of its sets holds.
        self._members: dict[int, tuple[int, list[Ints]]] = {}
        names = _spellings(models)
        variables = [
            self._add(column, names[name], blank, own)
            for column, ((name, blank), own) in enumerate(uses.items())
        ]
        self.schema = Schema(tuple(variables))

    @property
    def sets(self) -> Sets | None:
        if not self._members:
            return None
        starts = np.cumsum([0, *(size for size, _ in self._members.values())])
        by_column = zip(starts, self._members.values(), strict=False)
        members = [start + own for start, (_, sets) in by_column for own in sets]
        entries = np.concatenate(members)
        flags = np.repeat(np.arange(len(members), dtype=np.int32), [*map(len, members)])
        entry_starts = np.cumsum(np.append(0, np.bincount(entries, minlength=starts[-1])))
        order = np.argsort(entries, kind="stable")
        return Sets(np.array(list(self._members)), starts, entry_starts, flags[order])

    def by_column(self, gains: Floats) -> Floats:
        """Add each set's gain to that of the column that the set tests."""
        counts = [len(sets) for _, sets in self._members.values()]
        owners = np.repeat(np.array(list(self._members), int), counts)
        return np.bincount(np.append(np.arange(self.number_count), owners), gains, len(gains)) + 0.0

    def _add(self, column: int, name: str, blank: Span | None, uses: list[_Use]) -> Dense:
        are_named = {use.feature in use.model.categories for use in uses}
        if len(are_named) > 1:
            raise Unconvertible(
                f"{name!r} has named categories in some models, and numbers in others"
            )
        if are_named == {True}:
            return self._add_named(column, name, uses)
        cuts = np.unique(np.concatenate([*map(_cuts, uses)]))
        is_plain = all(use.model.reads_float32 and not len(use.on_sets) for use in uses)
        if is_plain and not blank and np.abs(cuts).max() < LARGEST_NUMBER / 2:
            for use in uses:
                _test_numbers(column, use, float32_cuts(use.model.nodes.cuts[use.on_cuts]))
            return Number(name)
        cuts = np.unique(cuts[cuts < np.inf].clip(-_LARGEST))
        for use in uses:
            _test_numbers(column, use, np.searchsorted(cuts, use.model.nodes.cuts[use.on_cuts]))
        by_rank = np.concatenate([[np.nan], cuts, [np.inf]])  # One example for each rank.
        self._add_sets(column, [(use, use.on_sets, by_rank) for use in uses])
        return Ranked(name, tuple(cuts.tolist()), blank)

    def _add_named(self, column: int, name: str, uses: list[_Use]) -> Coded:
        """Each model has its own codes, so any split is a set of the names that they share."""
        own_codes = [_codes(name, use.model.categories[use.feature]) for use in uses]
        values = tuple(dict.fromkeys(value for codes in own_codes for value in codes))
        splits = []
        for use, codes in zip(uses, own_codes, strict=True):
            nodes = np.append(use.on_cuts, use.on_sets)
            seen = np.array([np.nan, *(codes.get(value, np.nan) for value in values)])
            has_blank = use.model.nodes.has_blank[nodes]
            splits.append((use, nodes[~has_blank], seen))
            splits.append((use, nodes[has_blank], use.model.blanked(seen)))
        self._add_sets(column, splits)
        return Coded(name, values)

    def _add_sets(self, column: int, splits: list[tuple[_Use, Ints, Floats]]) -> None:
        """Turn splits into sets. Each split comes with its model's value for every entry."""
        flags: dict[bytes, int] = {}
        for use, nodes, values in splits:
            for node in nodes.tolist():
                right = use.model.goes_right(node, values)
                # The smaller side makes the set, so that rows get few flags.
                use.tests.passes_left[node] = is_left = 2 * np.count_nonzero(right) > len(right)
                flag = flags.setdefault(np.flatnonzero(right != is_left).tobytes(), len(flags))
                use.tests.columns[node] = self.number_count + self.flag_count + flag
        if flags:
            self._members[column] = len(values), [np.frombuffer(own, np.int64) for own in flags]
            self.flag_count += len(flags)


def _uses(model: Foreign, splits: Ints, tests: Tests) -> Iterator[tuple[Span | None, _Use]]:
    """A feature is two variables if only some of its splits count some numbers as missing."""
    features = model.nodes.features[splits]
    has_blank = model.nodes.has_blank[splits] & ~np.isin(features, list(model.categories))
    keys = 2 * features + (has_blank & bool(model.blank))
    on_sets = np.isin(splits, list(model.sets))
    for key in np.unique(keys).tolist():
        own = keys == key
        use = _Use(model, key // 2, splits[own & ~on_sets], splits[own & on_sets], tests)
        yield (model.blank if key % 2 else None), use


def _spellings(models: Sequence[Foreign]) -> dict[str, str]:
    """If models spell a name differently, use underscores: that form also matches spaces."""
    names = sorted(
        {name for model in models for name in model.names}, key=lambda n: (n.count("_"), n)
    )
    return {underscored(name): name for name in names}


def _codes(name: str, categories: Sequence[object]) -> dict[str, int]:
    """Categories match as text, and libraries spell 1e-07, or 0.1 as float32, in several ways."""
    for value in categories:
        if isinstance(value, float) and spell(value) != f"{value:.6f}".rstrip("0").rstrip("."):
            raise Unconvertible(
                f"{name!r} has the category {value}, which contexts may spell in another way. "
                "Give its categories as the text that contexts hold, as `categories`"
            )
    return {str(spell(value)): code for code, value in enumerate(categories)}


def _cuts(use: _Use) -> Floats:
    """Return the thresholds, and cuts that give each code in a set a rank of its own."""
    sets = [use.model.sets[node] for node in use.on_sets.tolist()]
    codes = np.unique(np.concatenate([np.empty(0), *sets]))
    edges = np.nextafter(np.append(codes, codes + 1), -np.inf)
    return np.append(use.model.nodes.cuts[use.on_cuts], edges)


def _test_numbers(column: int, use: _Use, thresholds: Array) -> None:
    use.tests.columns[use.on_cuts] = column
    use.tests.thresholds[use.on_cuts] = thresholds
    use.tests.missing[use.on_cuts] = use.model.nodes.missing_right[use.on_cuts]
