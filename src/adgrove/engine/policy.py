"""A policy: making one, changing its offers, teaching it and saving it."""

import copy
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import polars as pl

from adgrove.engine.chooser import Chooser
from adgrove.engine.costs import Costs
from adgrove.engine.learning.batch import NewRows
from adgrove.engine.learning.history import Familiarity
from adgrove.engine.learning.intake import Intake
from adgrove.engine.learning.learned import Learned, history_of, learn_from
from adgrove.engine.learning.memory import Memory
from adgrove.engine.learning.plain_rows import NotPlain
from adgrove.engine.offer_list import OfferList
from adgrove.engine.saved import Saved, portable, restore
from adgrove.engine.serving import Serving
from adgrove.engine.shelf import Shelf
from adgrove.errors import AdgroveError
from adgrove.explore import Explorer
from adgrove.explore.explorer import ROWS_TO_ADAPT
from adgrove.features import AnyRows, Schema
from adgrove.models import ModelSettings
from adgrove.models.model_file import pack, read_bytes
from adgrove.runtime.arrays import Floats
from adgrove.runtime.files import written_whole
from adgrove.runtime.forks import Draws, Lock, require_polars
from adgrove.runtime.notes import noted
from adgrove.tables import Log, Source, Stack, offer_name, read_table

DEFAULT_WINDOW = 250_000
_OFFERS_TO_ADAPT = 2_000
_MOST_REMOVED = 100_000  # Offers whose attributes are kept, and whose late outcomes are accepted.
_OFFERS_IN_REPR = 20


class Policy(Chooser):
    """Chooses among offers, with the exact probability of each choice.

    `epsilon`, `temperature` and `floor` are described in `Explorer`. `attributes` maps an offer to
    a dict that describes it, so that similar offers learn from each other. `learn` keeps the last
    `window` rows, and forgets those from before a clear change in taste. `window=None` keeps all.
    With a `cost` for each showing of some offers, choices seek `value` x reward - cost.

    >>> policy = Policy(["shoes", "hats"], seed=1)
    >>> policy.choose_one({"country": "FR"}).probability
    0.5
    """

    _attributes: dict[str, dict[str, Any]]

    def __init__(
        self,
        offers: Iterable[Any],
        model: str = "auto",
        explore: str = "auto",
        seed: int | None = None,
        *,
        epsilon: float | None = None,
        temperature: float | None = None,
        floor: float | None = None,
        trees: int | None = None,
        attributes: Mapping[Any, Mapping[str, Any]] | None = None,
        cost: Mapping[Any, float] | None = None,
        value: float = 1.0,
        window: int | None = DEFAULT_WINDOW,
        threads: int = -1,
    ) -> None:
        listed = OfferList(offers)
        self._draws, self._window = Draws(_whole("seed", seed, 0)), _whole("window", window, 1)
        self._settings = ModelSettings(model, trees, threads, self._draws.seed or 0)
        self._make_locks()
        if not isinstance(attributes, Mapping | None):
            raise AdgroveError(
                f"attributes must map each offer to a dict, not be a {type(attributes).__name__}."
            )
        self._attributes, self._removed = {}, OrderedDict[str, None]()
        for offer, own in (attributes or {}).items():
            listed.place(offer)
            self._attributes[offer_name(offer)] = portable(own)
        costs = Costs.of(cost, value)
        for offer in costs.by_offer:
            listed.place(offer)
        fit = learn_from(Memory(), listed, self._attributes, self._settings)
        self._intake: Intake | None = Intake.of(fit.memory, fit.learned.schema)
        explorer = Explorer(explore, epsilon, temperature, floor)
        self._serve(listed, replace(fit.learned, costs=costs), explorer, None)

    @classmethod
    def from_log(
        cls,
        log: Log,
        features: tuple[Schema, AnyRows] | None = None,
        exposures: Floats | None = None,
        **settings: Any,
    ) -> Self:
        """Fit on every row of a log, whose `features` may be at hand already."""
        policy = cls(log.offer_names, **settings)
        policy._fit(Memory.of_log(log, exposures), features)
        if isinstance(log.contexts, Stack) or log.totals:
            policy._intake = None
        return policy

    def __repr__(self) -> str:
        model, explore = self._settings.name, self.explorer.name
        count = len(self._serving.offers)
        offers = repr(self.offers) if count <= _OFFERS_IN_REPR else f"<{count:,} offers>"
        return f"Policy({offers}, model={model!r}, explore={explore!r})"

    @property
    def attributes(self) -> Mapping[str, Mapping[str, Any]]:
        return MappingProxyType(self._attributes)

    def learn(
        self,
        contexts: Source,
        offers: Iterable[Any],
        rewards: Iterable[Any],
        propensities: Iterable[Any] | None = None,
        *,
        in_order: bool = False,
        exposures: Iterable[float] | None = None,
    ) -> None:
        """Add rows and refit, once the new rows are 5% of all, surprise, or double some offer's.

        `offers` are the candidates that were shown, with any values. A row with an exposure below 1
        is that part of a showing, as in a low slot or while its outcome may be still to come.

        A change in taste is looked for between calls, and also within this one if its rows are
        `in_order` of time. After an error the policy is as it was.
        """
        if self.model.is_imported:
            raise AdgroveError(
                "This policy was imported, so learning would replace all that it knows. Import a "
                "newer model, or train a new policy on the whole log."
            )
        if self._intake is None:
            raise AdgroveError(
                "This policy was saved without its rows, or trained on totals, a large log or a "
                "cluster, so learning would replace all that it knows. Save it with "
                "include_rows=True, or train a new one on the whole log."
            )
        require_polars()
        with self._learning:
            given = contexts, offers, rewards, propensities, exposures, bool(in_order)
            if self._take_plain(self._intake, *given):
                return
        table = read_table(contexts, text=self.schema.text_columns)
        batch = NewRows.read(table, offers, rewards, propensities, exposures)
        with self._learning:
            learned = self._serving.shelf.learned
            for name in sorted(set(batch.offers)):
                if not self._accepts(name):
                    with self._swapping:
                        self._serving.offers.place(name)
            if not batch.offers:
                return
            memory = self._intake.whole().extended(batch, in_order)
            if not (intake := Intake.of(memory, learned.schema)).is_due:
                self._intake = intake
                return
            self._fit(replace(memory, contexts=memory.contexts.rechunk()).within(self._window))
            self._adapt(learned, table.frame.tail(ROWS_TO_ADAPT))

    def add_offer(self, offer: Any, attributes: Mapping[str, Any] | None = None) -> None:
        """Add an offer. It starts from what the others, and its attributes, suggest."""
        described = portable(attributes) if attributes else None
        with self._swapping:
            offers, shelf = self._serving.offers, self._serving.shelf
            name = offers.check_new(offer)
            if described:
                self._attributes[name] = described
            self._removed.pop(name, None)
            shelf.put(len(offers.label_at), name, self._attributes.get(name))
            offers.add(offer)

    def remove_offer(self, offer: Any) -> None:
        """Stop choosing an offer. What was learned stays, in case it is added again."""
        with self._swapping:
            offers, shelf, explorer, history = self._serving
            offers.remove(offer)
            self._removed[offer_name(offer)] = None
            if len(self._removed) > _MOST_REMOVED:
                self._attributes.pop(self._removed.popitem(last=False)[0], None)
            if len(offers.label_at) > 2 * len(offers):  # Most places are empty, so close them up.
                self._serve(OfferList(offers.labels), shelf.learned, explorer, history)

    def with_offers(self, offers: Iterable[Any], explorer: Explorer | None = None) -> Self:
        """Return a copy that shares the model and chooses among `offers`, new ones too."""
        with self._swapping:
            serving, other = self._serving, copy.copy(self)
            other._attributes, other._removed = dict(self._attributes), self._removed.copy()
        other._draws = copy.copy(self._draws)
        other._make_locks()
        explorer = explorer or serving.explorer
        other._serve(OfferList(offers), serving.shelf.learned, explorer, serving.history)
        return other

    def with_learned(self, learned: Learned) -> Self:
        """Return a copy that serves a model made elsewhere, and so has no rows to learn on."""
        other = self.with_offers(self.offers)
        other._intake = None
        other._serve(other._serving.offers, learned, self.explorer, None)
        return other

    def save(self, path: str | PathLike[str], include_rows: bool = False) -> None:
        """Write a model file. Only with `include_rows` does it hold visitors' rows, to learn on."""
        data = self.to_bytes(include_rows)
        with written_whole(path) as file:
            file.write(data)

    def to_bytes(self, include_rows: bool = False) -> bytes:
        if include_rows and self._intake is None:
            raise AdgroveError("This policy is without its rows, so it has none to save.")
        if include_rows:
            require_polars()
        with self._swapping:
            serving, intake, attributes = self._serving, self._intake, dict(self._attributes)
        memory = intake.whole() if intake and (include_rows or not intake.memory) else None
        saved = Saved(
            serving.offers.labels,
            attributes,
            replace(self._settings, threads=-1),
            serving.explorer,
            self._window,
            self._draws.state,
            serving.shelf.learned,
            memory,
        )
        return pack(saved)

    @classmethod
    def load(cls, path: str | PathLike[str], threads: int = -1) -> Self:
        return cls.from_bytes(read_bytes(path), threads, name=str(path))

    @classmethod
    def from_bytes(cls, data: bytes, threads: int = -1, name: str = "The model") -> Self:
        saved, draws = restore(data, name)
        policy = cls.__new__(cls)
        policy._make_locks()
        policy._settings = replace(saved.settings, threads=threads)
        policy._draws, policy._window, memory = draws, saved.window, saved.memory
        policy._intake = None if memory is None else Intake.of(memory, saved.learned.schema)
        offers, history = OfferList(saved.offers), history_of(saved.learned, saved.memory)
        policy._attributes = saved.attributes
        policy._removed = OrderedDict((own, None) for own in saved.attributes if own not in offers)
        policy._serve(offers, saved.learned, saved.explorer, history)
        return policy

    def _make_locks(self) -> None:
        """Choosing takes neither lock, and a change of offers does not wait for a fit."""
        self._learning = Lock()  # Held from reading the memory to replacing it.
        self._swapping = Lock()  # Held for the moment in which `_serving` is replaced.

    def _serve(
        self, offers: OfferList, learned: Learned, explorer: Explorer, history: Familiarity | None
    ) -> None:
        """Start on a new list of offers."""
        shelf, names = Shelf(learned), offers.names
        shelf.put_all(range(len(names)), names, map(self._attributes.get, names))
        self._serving = Serving(offers, shelf, explorer, history)

    def _take_plain(self, intake: Intake, *given: Any) -> bool:
        """Put a few plain rows aside, unless they call for a refit. Return whether it did."""
        try:
            rows = intake.checks.reader.read(*given)
        except NotPlain:
            return False
        intake = intake.with_rows(rows)
        if intake.is_due or not all(self._accepts(row.offer) for row in rows):
            return False
        self._intake = Intake.of(intake.whole(), self.schema) if intake.is_full else intake
        return True

    def _accepts(self, name: str) -> bool:
        """An offer that was removed may still report outcomes."""
        with self._swapping:
            offers, learned = self._serving.offers, self._serving.shelf.learned
            return name in offers or name in learned.output_numbers or name in self._removed

    def _fit(self, memory: Memory, features: tuple[Schema, AnyRows] | None = None) -> None:
        forgetful = self._window is not None
        said = self.schema.notes if self._intake and self._intake.memory else ()
        learned, memory, history = learn_from(
            memory, self._serving.offers, self._attributes, self._settings, forgetful, features
        )
        learned = replace(learned, costs=self.costs)
        with self._swapping:  # Other threads may have changed the offers meanwhile.
            now, self._intake = self._serving, Intake.of(memory, learned.schema)
            self._serving = now._replace(shelf=Shelf(learned, now.shelf), history=history)
        if features is None:
            noted(note for note in learned.schema.notes if note not in said)

    def _adapt(self, before: Learned, recent: pl.DataFrame) -> None:
        def estimate(learned: Learned) -> Floats:
            with self._swapping:
                shelf = Shelf(learned, self._serving.shelf)
                places = self._serving.offers.places[:_OFFERS_TO_ADAPT]
            contexts = recent.to_dicts() or [{}]
            return np.array(
                [mean for mean, _ in shelf.estimate(contexts, [places] * len(contexts))]
            )

        explorer = self.explorer.adapted(before, self._serving.shelf.learned, estimate)
        with self._swapping:
            self._serving = self._serving._replace(explorer=explorer)


def _whole(name: str, value: Any, least: int) -> int | None:
    if value is None or (isinstance(value, Integral) and least <= int(value) < 2**63):
        return None if value is None else int(value)
    raise AdgroveError(f"{name} must be None or a whole number from {least}, not {value!r}.")
