"""From other libraries' models to a policy.

The trees that never split on the offer are one output, which all offers share. Each offer has its
own copy of the others, without the splits on the offer.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from adgrove.engine.learning.learned import Learned
from adgrove.engine.offer_list import OfferList
from adgrove.engine.policy import Policy
from adgrove.errors import AdgroveError
from adgrove.importing import offer_features as offer_features
from adgrove.importing.feature_columns import Columns
from adgrove.importing.foreign import Foreign, Unconvertible
from adgrove.importing.offer_features import Attributes, Fixed
from adgrove.importing.sources import Supplied, load
from adgrove.importing.tree_layout import OPEN, Output, Tests, lay_out
from adgrove.models.model import PARTS, Model
from adgrove.models.rates import Rates
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import noted
from adgrove.tables import offer_name
from adgrove.tables.cells import listed
from adgrove.trees.ensemble import Ensemble


class _Part(NamedTuple):
    """A model, and what it takes to score the offers that are its own."""

    name: str
    model: Foreign
    fixed: Fixed
    offer_count: int
    own_trees: Ints


def import_model(
    model: Any,
    offer: str = "offer",
    offers: Iterable[Any] | None = None,
    *,
    attributes: Mapping[Any, Mapping[str, Any]] | None = None,
    features: Iterable[str] | None = None,
    categories: Mapping[str, Iterable[Any]] | None = None,
    missing: float | None = None,
    rounds: int | None = None,
    explore: str = "auto",
    seed: int | None = None,
    epsilon: float | None = None,
    temperature: float | None = None,
    floor: float | None = None,
    threads: int = -1,
) -> Policy:
    """Return a policy that predicts what an XGBoost or LightGBM model does.

    `model` is a path, a Booster or a scikit-learn estimator, whose feature `offer` holds the offer.
    Or it is a dict with one of them for each offer. `attributes` gives each offer's values of other
    features that describe it. The rest are read from contexts, by name.

    Where the model does not say, `offers` lists the offers, `features` names the columns in order,
    and `categories` names a feature's codes in order. `missing` is XGBoost's setting of that name,
    and `rounds` keeps only the first rounds of boosting. The other settings are those of `Policy`.
    """
    supplied, described = _supplied(features, categories, missing, rounds), _described(attributes)
    if isinstance(model, Mapping):
        if offers is not None:
            raise AdgroveError("With a model for each offer, the dict's keys are the offers.")
        known, parts = _one_for_each(model, str(offer), supplied, described)
    else:
        known, parts = _one_for_all(model, str(offer), offers, supplied, described)
    with _refusing(parts[0].name if len(parts) == 1 else "The models"):
        learned = _learned(parts, known.names)
    policy = Policy(
        known.labels,
        "boosted",
        explore,
        seed,
        epsilon=epsilon,
        temperature=temperature,
        floor=floor,
        threads=threads,
    )
    noted(dict.fromkeys(note for part in parts for note in _notes(part, described)))
    return policy.with_learned(learned)


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except Unconvertible as cause:
        end = "" if str(cause).endswith((".", "?")) else "."
        raise AdgroveError(f"{name} cannot be imported: {cause}{end}") from None


def _one_for_all(
    source: Any,
    column: str,
    offers: Iterable[Any] | None,
    supplied: Supplied,
    attributes: Attributes,
) -> tuple[OfferList, list[_Part]]:
    name = str(source) if isinstance(source, str | PathLike) else "The model"
    with _refusing(name):
        model = load(source, name, supplied)
        known = OfferList(
            offer_features.own_offers(model, column, attributes) if offers is None else offers
        )
        fixed = offer_features.attribute_values(model, known.names, attributes)
        fixed |= offer_features.offer_values(model, column, known.names, fixed)
    own_trees = np.unique(model.node_trees[offer_features.splits_on(model, fixed)])
    return known, [_Part(name, model, fixed, len(known.names), own_trees)]


def _one_for_each(
    sources: Mapping[Any, Any], column: str, supplied: Supplied, attributes: Attributes
) -> tuple[OfferList, list[_Part]]:
    known, parts = OfferList(sources), []
    for offer, source in zip(known.names, sources.values(), strict=True):
        name = str(source) if isinstance(source, str | PathLike) else f"The model of {offer!r}"
        with _refusing(name):
            model = load(source, name, supplied)
            fixed = offer_features.attribute_values(model, [offer], attributes)
            fixed |= offer_features.own_value(model, column, offer)
        parts.append(_Part(name, model, fixed, 1, np.arange(model.tree_count)))
    return known, parts


def _learned(parts: Sequence[_Part], offers: tuple[str, ...]) -> Learned:
    models = [part.model for part in parts]
    if len({model.are_clicks for model in models}) > 1:
        raise Unconvertible("some predict clicks, and others amounts")
    decided = [offer_features.splits_on(part.model, part.fixed) for part in parts]
    columns = Columns(models, [*map(np.setdiff1d, (model.splits for model in models), decided)])
    trees = Ensemble.join([*_ensembles(parts, columns)])
    are_clicks = models[0].are_clicks
    typical = np.mean([model.base + model.tree_means.sum() for model in models])
    means = np.full(len(offers) + 1, expit(typical) if are_clicks else typical)
    model = Model(
        are_clicks=are_clicks,
        column_variables=np.arange(columns.number_count),
        number_count=columns.number_count,
        # Only the last output, for offers that are added later, counts as untried.
        rates=Rates(means, np.zeros(len(means)), means, np.append(np.ones(len(offers), int), 0)),
        weights=np.array([part == "boosted" for part in PARTS], float),
        boosted=replace(trees, column_gains=columns.by_column(trees.column_gains)),
        is_imported=True,
        sets=columns.sets,
    )
    return Learned(columns.schema, model, offers)


def _ensembles(parts: Sequence[_Part], columns: Columns) -> Iterator[Ensemble]:
    """Yield the shared output, each offer's, and last a typical one for offers added later."""
    first, sizes = parts[0], (columns.number_count, columns.flag_count)
    ways = np.full(len(first.model.nodes.lefts), OPEN, np.int8)
    shared = np.setdiff1d(np.arange(first.model.tree_count), first.own_trees)
    for part, tests in zip(parts, columns.tests, strict=True):
        outputs = offer_features.outputs_of(
            part.model, part.fixed, part.own_trees, part.offer_count
        )
        leading = [Output(shared, ways, 0.0)] if part is first else []
        yield lay_out(part.model, tests, chain(leading, outputs), *sizes)
    typical = np.mean([p.model.base + p.model.tree_means[p.own_trees].sum() for p in parts])
    newcomer = Output(shared[:0], ways, float(typical))
    yield lay_out(first.model, Tests.none(len(ways)), [newcomer], *sizes)


def _notes(part: _Part, attributes: Attributes) -> Iterator[str]:
    model = part.model
    yield from (f"{part.name} {note}." for note in model.notes)
    yield from offer_features.unused_attributes(model, part.fixed, attributes)
    if part.offer_count > 1 and not len(part.own_trees):
        yield f"{part.name} never splits on the offer, so all offers get the same prediction."
    coded = set(model.nodes.features[list(model.sets)].tolist()) - model.categories.keys()
    if names := [repr(model.names[feature]) for feature in sorted(coded - part.fixed.keys())]:
        yield (
            f"The categories of {listed(names)} have no names, so contexts must hold their codes. "
            "To send names, give them as `categories`."
        )


def _supplied(features: Any, categories: Any, missing: Any, rounds: Any) -> Supplied:
    if not isinstance(missing, Real | None):
        raise AdgroveError(f"missing must be a number, not {missing!r}.")
    if rounds is not None and not (isinstance(rounds, Integral) and 1 <= int(rounds) < 2**31):
        raise AdgroveError(f"rounds must be a whole number from 1, not {rounds!r}.")
    if not isinstance(categories, Mapping | None):
        raise AdgroveError("categories must map a feature to the names of its codes, in order.")
    return Supplied(
        None if features is None else [*map(str, _in_order("features", features))],
        {
            str(name): _in_order(f"The categories of {name!r}", values)
            for name, values in (categories or {}).items()
        },
        None if missing is None else float(missing),
        None if rounds is None else int(rounds),
    )


def _in_order(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(
        values, Iterable
    ):
        raise AdgroveError(f"{name} must be a list, not a {type(values).__name__}.")
    return list(values)


def _described(attributes: Any) -> Attributes:
    given = {} if attributes is None else attributes
    if not isinstance(given, Mapping) or not all(
        isinstance(own, Mapping) for own in given.values()
    ):
        raise AdgroveError("attributes must map each offer to a dict.")
    if attributes is not None and not given:
        raise AdgroveError("attributes describes no offer. Its table may have no rows.")
    return {offer_name(offer): own for offer, own in given.items()}
