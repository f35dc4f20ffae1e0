"""The checks that a log passes before anything is learned from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np
import polars as pl

from adgrove.engine.offer_list import MOST_OFFERS
from adgrove.errors import AdgroveError, suggest
from adgrove.evaluation.candidate_values import CandidateValues
from adgrove.evaluation.guards.clocks import notes_on_blocks
from adgrove.evaluation.guards.even_split import ToFit, with_even_split
from adgrove.evaluation.guards.leaks import check_leaks
from adgrove.evaluation.guards.propensities import check_propensities, needs_propensities
from adgrove.evaluation.guards.regions import Regions
from adgrove.evaluation.guards.repeats import twins_of, without_copies
from adgrove.evaluation.guards.shapes import check_shape
from adgrove.evaluation.guards.visitor_ids import find_visitor_id, visitor_codes
from adgrove.evaluation.totals.weighing import weigh
from adgrove.evaluation.traffic import MOST_OFFERS_APART, Traffic, strays_of
from adgrove.features import AnyRows, Schema
from adgrove.features.streaming import encode_stack
from adgrove.models import Observations
from adgrove.runtime.arrays import Ints
from adgrove.runtime.notes import noted
from adgrove.tables import Log, Stack, Table, fold_name
from adgrove.tables.cells import listed

_PROPENSITY_NAMES = ("propensity", "propensity_score", "pscore", "probability", "prob")


@dataclass(frozen=True)
class CheckedLog:
    """A log with its contexts encoded, free of leaks, and with sound propensities."""

    log: Log
    schema: Schema
    rows: AnyRows
    traffic: Traffic
    notes: tuple[str, ...]  # Already said on the `adgrove` logger.
    to_fit: ToFit = field(default_factory=ToFit)
    values: CandidateValues | None = None

    def observations(self, index: Ints, traffic: Traffic | None = None) -> Observations:
        """Return some rows for a model. `traffic` replaces what the log says that they earned."""
        own = self.traffic.take(index) if traffic is None else traffic
        rewards, exposures = own.rewards, None
        if own.weighing and (whole := self.traffic.weighing):
            # Trees take each row as one. So a typical row is the unit, and its rate an amount.
            # It is the whole log's, since most of the rows that replay has thinned are slivers.
            exposures = own.weighing.exposures / np.median(whole.exposures)
            rewards = rewards * exposures
        shown = own.offers, rewards, own.offer_count, own.propensities
        values = self.values.listed.take(self.values.shown[index]) if self.values else None
        return Observations(self.rows.take(index), *shown, exposures=exposures, values=values)


def check_log(log: Log, keep: Sequence[str] = (), seed: int = 0, threads: int = 1) -> CheckedLog:
    """Encode a log and run the guards. Columns to `keep` are never called leaks."""
    keep = [keep] if isinstance(keep, str) else keep
    labels = [] if log.labels is None else [log.labels.name]
    known = set(map(fold_name, [*log.contexts.columns, *labels]))
    for name in keep:
        if fold_name(name) not in known:
            hint = suggest(name, log.contexts.columns)
            raise AdgroveError(f"{log.name} has no context column {name!r} to keep. {hint}")
    _refuse_unnamed_propensities(log, keep)
    if log.totals:
        own = weigh(log, log.totals, keep, seed)
        return CheckedLog(
            own.log, own.schema, own.rows, own.traffic, (*log.notes, *noted(own.notes))
        )
    check_shape(log, keep)
    log, visitor_id = _with_visitors(log, keep)
    schema, rows = _encoded(log, visitor_id, threads)
    said = noted([*_visitor_notes(log, visitor_id), *schema.notes])
    regions = Regions(schema, rows, log.rewards, threads)
    doubts = check_leaks(log, regions, keep)
    doubts += notes_on_blocks(log)
    may_have_twins = log.visitors is None and not needs_propensities(log)
    if may_have_twins and (twins := twins_of(log, schema, rows)) is not None:
        log = replace(log, visitors=twins.astype(int))
        doubts.append(
            f"{len(twins) - twins.max() - 1:,} rows repeat another's context, with the same offer "
            "more often than by chance, so each such group is judged as one visitor."
        )
    traffic, findings = check_propensities(log, schema, rows, regions, seed, threads)
    if (originals := without_copies(traffic, rows, seed)) is not None:
        doubts.append(
            f"Models are fitted on {originals.sum():,} of the {len(originals):,} rows. The others "
            "repeat a visitor's context and offer, and tell little or nothing more."
        )
    to_fit = with_even_split(log, schema, traffic, originals, seed, doubts)
    notes = (*log.notes, *said, *noted([*doubts, *findings]))
    # The encoded rows stand for the contexts from here on, so a cluster is not sent both.
    bare = replace(log, contexts=pl.DataFrame(), ignored=pl.DataFrame())
    return CheckedLog(bare, schema, rows, traffic, notes, to_fit)


def check_for_comparison(log: Log, keep: Sequence[str], seed: int, threads: int) -> CheckedLog:
    """Like `check_log`, for a log on which policies are to be compared."""
    _require_comparable(log)
    if not isinstance(seed, Integral) or seed < 0:
        raise AdgroveError(f"The seed must be a whole number from 0, not {seed!r}.")
    checked = check_log(log, keep, seed, threads)
    return _without_strays(replace(checked, values=CandidateValues.of(checked.log)))


def _with_visitors(log: Log, keep: Sequence[str]) -> tuple[Log, str | None]:
    """Also return the column that proved to be the visitor's id, in a log that named none."""
    name = find_visitor_id(log, keep) if log.visitors is None else None
    if name is None:
        return log, None
    return replace(log, visitors=visitor_codes(log, name).astype(int)), name


def _visitor_notes(log: Log, name: str | None) -> list[str]:
    if name is None or log.visitors is None:
        return []
    way_out = f" If that column is context, give --keep {name!r}." * (name not in log.ignored)
    return [
        f"Rows with the same {name!r} tend to get the same offer, so they are judged as one "
        f"visitor ({log.visitors.max() + 1:,} in all), as with --visitor {name!r}.{way_out}"
    ]


def _encoded(log: Log, visitor_id: str | None, threads: int) -> tuple[Schema, AnyRows]:
    names = [name for name in log.contexts.columns if name != visitor_id]
    if isinstance(log.contexts, Stack):
        return encode_stack(log.contexts.renamed({name: name for name in names}), threads)
    schema = Schema.fit(
        log.contexts.drop(visitor_id) if visitor_id in log.contexts.columns else log.contexts
    )
    return schema, schema.encode(Table(log.contexts, log.name))


def _refuse_unnamed_propensities(log: Log, keep: Sequence[str]) -> None:
    """Read as context, propensities would give the logged offer away."""
    suspects = set(map(fold_name, _PROPENSITY_NAMES)) - set(map(fold_name, keep))
    named_so = [name for name in log.contexts.columns if fold_name(name) in suspects]
    for column in map(log.contexts.get_column, named_so if log.propensities is None else ()):
        if column.dtype.is_float() and column.n_unique() > 1 and column.is_between(0, 1).all():
            raise AdgroveError(
                f"{log.name}: column {column.name!r} looks like the propensity of the offer. Pass "
                f"--propensity {column.name!r} if it is, and otherwise --keep or --ignore it."
            )


def _require_comparable(log: Log) -> None:
    count = len(log.offer_names)
    if count == 1:
        raise AdgroveError(
            f"{log.name} shows only one offer, {log.offer_names[0]!r}, so there is nothing to "
            "compare it with."
        )
    if log.eligible is not None and log.eligible.sizes.max() == 1:
        raise AdgroveError(
            f"{log.name} has one eligible offer in every row, so there is no choice."
        )
    if count > (MOST_OFFERS_APART if log.eligible is None else MOST_OFFERS):
        raise AdgroveError(
            f"{log.name} has {count:,} offers, and at most {MOST_OFFERS_APART:,} can be compared, "
            f"or {MOST_OFFERS:,} where --eligible names each row's. Is the offer column an id?"
        )
    if needs_propensities(log):
        raise AdgroveError(
            f"{log.name} has {count:,} offers, too many for the chances of their being shown to be "
            "estimated from it. Pass --propensity."
        )


def _without_strays(checked: CheckedLog) -> CheckedLog:
    if not (strays := strays_of(checked.traffic)):
        return checked
    names = listed(repr(checked.log.offer_names[offer]) for offer in strays)
    notes = noted([f"Too few rows show {names} to judge, so no policy here picks such an offer."])
    traffic = replace(checked.traffic, strays=strays)
    return replace(checked, traffic=traffic, notes=(*checked.notes, *notes))
