"""Choosing offers, and learning from what they earned."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from adgrove.engine.learning import Learned, attribute_rows, learn_from
from adgrove.engine.memory import Memory
from adgrove.engine.offer_list import Label, OfferList
from adgrove.engine.refits import is_due
from adgrove.engine.saved import Saved, portable, restore
from adgrove.engine.serving import Serving
from adgrove.errors import AdgroveError
from adgrove.explore import Explorer, draw, draw_one
from adgrove.features import AnyRows, Schema
from adgrove.features.request import Drift
from adgrove.models import Model, ModelSettings
from adgrove.models.model_file import pack, read_bytes
from adgrove.runtime.arrays import Array, Bools, Floats
from adgrove.runtime.files import written_whole
from adgrove.runtime.forks import Draws, Lock, require_polars
from adgrove.runtime.threads import thread_count
from adgrove.tables import (
    Log,
    Source,
    Stack,
    as_offer_names,
    as_propensities,
    as_rewards,
    offer_name,
    read_table,
)

DEFAULT_WINDOW = 250_000
_ROWS_TO_GAUGE_CHANGE = 500


class Choice(NamedTuple):
    offer: Label
    probability: float


@dataclass(frozen=True, eq=False)
class Choices:
    offer: Array
    probability: Floats

    def __len__(self) -> int:
        return len(self.offer)


class Policy:
    """Chooses among offers, with the exact probability of each choice.

    `epsilon`, `temperature` and `floor` are described in `Explorer`. `attributes` maps an offer to
    a dict that describes it, so that similar offers learn from each other. `learn` keeps the last
    `window` rows, and forgets those from before a clear change in taste. `window=None` keeps all.

    >>> policy = Policy(["shoes", "hats"], seed=1)
    >>> policy.choose_one({"country": "FR"}).probability
    0.5
    """

    _serving: Serving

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
        described = (attributes or {}).items()
        self._attributes = {
            listed.names[listed.place(key)]: portable(own) for key, own in described
        }
        learned, memory = learn_from(Memory(), listed.names, self._attributes, self._settings)
        self._memory: Memory | None = memory
        self._serving = Serving(listed, learned, Explorer(explore, epsilon, temperature, floor))

    @classmethod
    def from_log(
        cls, log: Log, features: tuple[Schema, AnyRows] | None = None, **settings: Any
    ) -> Self:
        """Fit on every row of a log, whose `features` may be at hand already."""
        policy = cls(log.offer_names, **settings)
        known = np.full(len(log.rewards), np.nan) if log.propensities is None else log.propensities
        periods = np.zeros(len(log.rewards), bool)
        contexts = pl.DataFrame() if isinstance(log.contexts, Stack) else log.contexts
        memory = Memory(contexts, log.offer_names, log.offers, log.rewards, known, periods)
        policy._fit(memory, features)
        if isinstance(log.contexts, Stack):
            policy._memory = None
        return policy

    def __repr__(self) -> str:
        model, explore = self._settings.name, self.explorer.name
        return f"Policy({self.offers!r}, model={model!r}, explore={explore!r})"

    @property
    def offers(self) -> list[Label]:
        return list(self._serving.offers.labels)

    @property
    def schema(self) -> Schema:
        return self._serving.learned.schema

    @property
    def model(self) -> Model:
        return self._serving.learned.model

    @property
    def explorer(self) -> Explorer:
        return self._serving.explorer

    @property
    def untried(self) -> Bools:
        """Which offers the model has no rows for."""
        return self._serving.untried

    @property
    def importance(self) -> dict[str, float]:
        """Each variable's share of the model's gain, the largest first."""
        shares = zip(self.schema.names, self.model.importance.tolist(), strict=True)
        return dict(sorted(shares, key=lambda pair: -pair[1]))

    def choose_one(
        self, context: Mapping[str, Any], eligible: Iterable[Any] | None = None
    ) -> Choice:
        serving = self._serving
        mask = None if eligible is None else serving.offers.mask(eligible)
        mean, spread = serving.estimate_one(context, None)
        probabilities = serving.explorer.probabilities(mean, spread, None, mask, serving.untried)
        picked = draw_one(probabilities, self._draws.rng)
        return Choice(serving.offers.labels[picked], probabilities.item(picked))

    def choose(self, contexts: Source, eligible: Iterable[Any] | None = None) -> Choices:
        """Choose for each row. `eligible` is one list of offers, or one list for each row."""
        serving, picks, chances = self._serving, [], []
        for probabilities in serving.probabilities(contexts, eligible, self._threads):
            picks.append(draw(probabilities, self._draws.rng))
            chances.append(probabilities[np.arange(len(probabilities)), picks[-1]])
        labels = np.array(serving.offers.labels, object)
        return Choices(labels[np.concatenate(picks)], np.concatenate(chances))

    def probabilities(self, contexts: Source, eligible: Iterable[Any] | None = None) -> Floats:
        """Return the chance that `choose` gives each offer, as rows x offers."""
        return np.vstack(list(self._serving.probabilities(contexts, eligible, self._threads)))

    def predict(self, contexts: Source) -> Floats:
        """Return the expected reward of each offer, as rows x offers."""
        serving = self._serving
        return serving.predict(serving.learned.schema.encode(contexts), self._threads)

    def estimate_one(
        self, context: Mapping[str, Any], drift: Drift | None = None
    ) -> tuple[Floats, Floats]:
        """Return each offer's expected reward and its uncertainty. `drift` is the encoder's."""
        return self._serving.estimate_one(context, drift)

    def estimate_each(
        self, contexts: Sequence[Mapping[str, Any]], drift: Drift | None = None
    ) -> tuple[Floats, Floats]:
        """Like `estimate_one`, for a few requests that wait together, as rows x offers."""
        serving = self._serving
        encoded = serving.learned.schema.request_encoder.encode_each(contexts, drift)
        mean, spread = serving.learned.model.estimate_each(*encoded)
        return mean.take(serving.outputs, axis=1), spread.take(serving.outputs, axis=1)

    def learn(
        self,
        contexts: Source,
        offers: Iterable[Any],
        rewards: Iterable[Any],
        propensities: Iterable[Any] | None = None,
        *,
        in_order: bool = False,
    ) -> None:
        """Add rows and refit, once the new rows are 5% of all, surprise, or double some offer's.

        A change in taste is looked for between calls, and also within this one if its rows are
        `in_order` of time. After an error the policy is as it was.
        """
        if self.model.is_imported:
            raise AdgroveError(
                "This policy was imported, so learning would replace all that it knows. Import a "
                "newer model, or train a new policy on the whole log."
            )
        if self._memory is None:
            raise AdgroveError(
                "This policy was saved without its rows, or trained on a large log or a cluster, "
                "so learning would replace all that it knows. Save it with include_rows=True, or "
                "train a new one on the whole log."
            )
        table, names = read_table(contexts, text=self.schema.text_columns), as_offer_names(offers)
        earned = as_rewards(rewards)
        chances = None if propensities is None else as_propensities(propensities)
        for noun, values in (("offers", names), ("rewards", earned), ("propensities", chances)):
            if values is not None and len(values) != table.frame.height:
                counts = f"{table.frame.height:,} contexts but {len(values):,} {noun}"
                raise AdgroveError(f"There are {counts}.")
        with self._learning:
            serving = self._serving
            # An offer that was just removed may still report outcomes.
            for name in sorted(set(names).difference(serving.learned.outputs)):
                serving.offers.place(name)
            if not names:
                return
            memory = self._memory.extended(table, names, earned, chances, in_order)
            if not is_due(memory):
                self._memory = memory
                return
            self._fit(self._windowed(replace(memory, contexts=memory.contexts.rechunk())))
            if serving.explorer.name == "adaptive-softmax":
                recent = table.frame.tail(_ROWS_TO_GAUGE_CHANGE).to_dicts()
                self._adapt(serving.learned, recent or [{}])

    def add_offer(self, offer: Any, attributes: Mapping[str, Any] | None = None) -> None:
        """Add an offer. It starts from what the others suggest, and gets its share of traffic."""
        described = portable(attributes) if attributes else None
        if described and self._memory:  # Refuse what the fit could not read, before any change.
            attribute_rows([name := offer_name(offer)], {name: described})
        with self._swapping:
            serving = self._serving
            listed = OfferList([*serving.offers.labels, offer])
            if described:
                self._attributes = self._attributes | {listed.names[-1]: described}
            self._serving = Serving(listed, serving.learned, serving.explorer)
        if described:
            with self._learning:
                if self._memory:
                    self._fit(self._memory)

    def remove_offer(self, offer: Any) -> None:
        """Stop choosing an offer. What was learned stays, in case it is added again."""
        with self._swapping:
            serving, labels = self._serving, self.offers
            del labels[serving.offers.place(offer)]
            self._serving = Serving(OfferList(labels), serving.learned, serving.explorer)

    def with_offers(self, offers: Iterable[Any], explorer: Explorer | None = None) -> Self:
        """Return a cheap copy that shares the model and chooses among `offers`, new ones too."""
        with self._swapping:
            serving, other = self._serving, copy.copy(self)
        other._draws = copy.copy(self._draws)
        other._make_locks()
        other._serving = Serving(OfferList(offers), serving.learned, explorer or serving.explorer)
        return other

    def with_learned(self, learned: Learned) -> Self:
        """Return a copy that serves a model made elsewhere, and so has no rows to learn on."""
        other = self.with_offers(self.offers)
        other._serving, other._memory = Serving(self._serving.offers, learned, self.explorer), None
        return other

    def save(self, path: str | PathLike[str], include_rows: bool = False) -> None:
        """Write a model file. Only with `include_rows` does it hold visitors' rows, to learn on."""
        data = self.to_bytes(include_rows)
        with written_whole(path) as file:
            file.write(data)

    def to_bytes(self, include_rows: bool = False) -> bytes:
        if include_rows and self._memory is None:
            raise AdgroveError("This policy is without its rows, so it has none to save.")
        if include_rows:
            require_polars()
        with self._swapping:
            serving, memory, attributes = self._serving, self._memory, self._attributes
        saved = Saved(
            serving.offers.labels,
            attributes,
            replace(self._settings, threads=-1),
            serving.explorer,
            self._window,
            self._draws.state,
            serving.learned,
            memory if include_rows or not memory else None,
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
        policy._draws, policy._window, policy._memory = draws, saved.window, saved.memory
        policy._attributes = saved.attributes
        policy._serving = Serving(OfferList(saved.offers), saved.learned, saved.explorer)
        return policy

    @property
    def _threads(self) -> int:
        return thread_count(self._settings.threads)

    def _make_locks(self) -> None:
        """Choosing takes neither lock, and a change of offers does not wait for a fit."""
        self._learning = Lock()  # Held from reading the memory to replacing it.
        self._swapping = Lock()  # Held for the moment in which `_serving` is replaced.

    def _windowed(self, memory: Memory) -> Memory:
        if self._window is None or len(memory) <= self._window:
            return memory
        if memory.unfitted > self._window:
            logging.getLogger("adgrove").warning(
                f"Learning from the last {self._window:,} rows only. Pass window=None to keep all."
            )
        return memory.kept(np.arange(len(memory)) >= len(memory) - self._window)

    def _fit(self, memory: Memory, features: tuple[Schema, AnyRows] | None = None) -> None:
        forgetful = self._window is not None
        said = self.schema.notes if self._memory else ()
        names = self._serving.offers.names
        learned, memory = learn_from(
            memory, names, self._attributes, self._settings, forgetful, features
        )
        with self._swapping:  # Other threads may have changed the offers meanwhile.
            now = self._serving
            self._serving, self._memory = Serving(now.offers, learned, now.explorer), memory
        for note in learned.schema.notes:
            if note not in said and features is None:
                logging.getLogger("adgrove").info(note)

    def _adapt(self, earlier: Learned, contexts: list[dict[str, Any]]) -> None:
        after = self._serving
        before = Serving(after.offers, earlier, after.explorer)
        old, new = (s.predict(s.learned.schema.encode(contexts), 1) for s in (before, after))
        with self._swapping:
            explorer = after.explorer.adapted(old, new)
            self._serving = Serving(self._serving.offers, after.learned, explorer)


def _whole(name: str, value: Any, least: int) -> int | None:
    if value is None or (isinstance(value, Integral) and least <= int(value) < 2**63):
        return None if value is None else int(value)
    raise AdgroveError(f"{name} must be None or a whole number from {least}, not {value!r}.")
