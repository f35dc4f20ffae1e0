"""Finding the columns of a table of bids, under the names that people and ad platforms use."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from adgrove.allocation.readers.column_values import first_present, spellings
from adgrove.allocation.readers.headers import rereadable
from adgrove.errors import AdgroveError
from adgrove.runtime.notes import note
from adgrove.tables import ReadOptions, Source, Table, fold_name, read_table

ROLES = {
    "advertiser": spellings("advertiser", "advertiser id", "advertiser name", "bidder", "campaign"),
    "keyword": spellings("keyword", "keywords", "search keyword", "keyword text", "query"),
    "bid": spellings("bid", "bid value", "bid amount", "max. cpc", "max cpc"),
    "budget": spellings("budget", "daily budget", "total budget"),
    "click_rate": spellings("click rate", "ctr", "click through rate", "click probability", "pctr"),
    "match_type": spellings(
        "match type", "keyword match type", "search keyword match type", "criterion type"
    ),
}
# Columns that may say that a row is not running, each as a role that no option names.
STATUSES = {
    name: spellings(name, name.replace("status", "state"))
    for name in ("keyword status", "ad group status", "campaign status", "status", "status reasons")
}
_UNHEADED = ("advertiser", "keyword", "bid", "budget", "click_rate")  # In a file with no header.
# A currency or a sign in brackets, or anything that is neither a letter nor a digit.
_DRESSING = re.compile(r"\((?:[a-z]{3}|\W)\)$|[ _](?:usd|eur|gbp)$|[\W_]")


def read_bid_table(
    source: Source, named: Mapping[str, str | None], optional: Collection[str], reading: ReadOptions
) -> tuple[Table, dict[str, str]]:
    """Return the table and the column of each role. `named` has those that the caller chose."""
    with rereadable(source) as source:
        table, columns = read_roles(source, _candidates(named, reading), reading)
        if table.options.header is False and reading.header is None:
            note(f"{table.name} has no header, so its columns count as: {', '.join(_UNHEADED)}.")
            reading = replace(reading, header=False)
            table, columns = read_roles(source, _candidates(named, reading), reading)
    for role in ROLES:
        if role not in columns and (role not in optional or named[role]):
            missing, option = table.no_column(named[role] or role), role.replace("_", "-")
            raise AdgroveError(f"{missing} Name the {option} column with --{option}.")
    if len(table.header) > len(columns):
        used = (f"{role.replace('_', ' ')} {name!r}" for role, name in columns.items())
        note(f"{table.name}: using only these columns: {', '.join(used)}.")
    return table, columns


def read_budget_table(
    source: Source, advertiser: str | None, reading: ReadOptions
) -> tuple[Table, dict[str, str]]:
    """Like `read_bid_table`, for a table of advertisers and their budgets."""
    names = {
        "advertiser": (*filter(None, [advertiser]), *ROLES["advertiser"]),
        "budget": ROLES["budget"],
    }
    with rereadable(source) as source:
        table, columns = read_roles(source, names, ReadOptions(decimal=reading.decimal))
        if table.options.header is False and len(table.header) == len(names):
            table, columns = read_roles(
                source, {"advertiser": ("1",), "budget": ("2",)}, table.options
            )
    for role in names:
        if role not in columns:
            raise table.no_column(role)
    return table, columns


def _candidates(
    named: Mapping[str, str | None], reading: ReadOptions
) -> dict[str, tuple[str, ...]]:
    names = dict(STATUSES)
    for place, (role, usual) in enumerate(ROLES.items(), 1):
        name = named[role]
        # With no header, a column that is named for one role is not counted for another.
        is_counted = reading.header is False and role in _UNHEADED
        if not name and is_counted and str(place) not in named.values():
            name = str(place)
        names[role] = (name,) if name else usual
    return names


def read_roles(
    source: Source, names: Mapping[str, tuple[str, ...]], reading: ReadOptions
) -> tuple[Table, dict[str, str]]:
    """Read as text the columns that have one of each role's names, and say which they are."""
    every = [name for candidates in names.values() for name in candidates]
    table = read_table(source, expect=every, text=every, only=every, options=reading)
    found = {role: first_present(table, candidates) for role, candidates in names.items()}
    # Such as `Bid (USD)` and `CTR %`, which were left unread.
    dressed = {
        role: (name,)
        for name in reversed(table.header)
        for role, candidates in names.items()
        if not found[role] and name not in every and _bare(name) in map(_bare, candidates)
    }
    if dressed:
        return read_roles(source, {**names, **dressed}, reading)
    return table, {role: name for role, name in found.items() if name}


def _bare(name: str) -> str:
    return _DRESSING.sub("", fold_name(name))
