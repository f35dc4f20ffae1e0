"""The columns of a log that `adgrove export` wrote, which DSJSON logs are given too."""

from collections.abc import Sequence

from adgrove.tables.options import Wanted, fold_name, literal_name

ROLES = ("offer", "reward", "propensity", "eligible", "visitor", "time")
# Never context: they tell what came of a decision, and a request cannot have them.
DETAILS = ("id", "group", "advertiser", "charge", "amount")
CONTEXT = "context."


def is_export(header: Sequence[str]) -> bool:
    own = {name for name in map(fold_name, header) if not name.startswith(CONTEXT)}
    return own == set(ROLES) or own >= {*ROLES, "slot"}


def without_prefix(names: Sequence[str]) -> dict[str, str]:
    """Give contexts the names that they were served with, where those are free."""
    taken, plain = set(names), {name: literal_name(name.removeprefix(CONTEXT)) for name in names}
    return {name: name if own in taken else own for name, own in plain.items()}


def context_names(names: Sequence[str], header: Sequence[str], wanted: Wanted) -> dict[str, str]:
    """Pick and rename columns, so that a model can score the export that it was trained on."""
    renamed = {name: name for name in names}
    if is_export(header):
        folded = set(map(fold_name, names))
        shadowed = {own for own in (*ROLES, *DETAILS) if CONTEXT + own in folded}
        renamed = without_prefix([name for name in names if name not in shadowed])
    return {name: own for name, own in renamed.items() if wanted.keeps(own)}
