"""The part of the third migration that keeps stored keyword bids exact.

Formats 1 and 2 matched the whole query, whatever a keyword's marks. `"red shoes"`, `+red +shoes`
and `-free` now mean something else, so they go in brackets.
"""

from msgspec import json

from adgrove.budgets.keywords.words import spelling_of, tidied
from adgrove.store.backend import Transaction, json_text


def bracket_marked_keywords(db: Transaction) -> None:
    one = "placement = ? AND id = ?"
    for key in db.rows("SELECT placement, id FROM offers WHERE settings LIKE ?", '%"bids":{%'):
        settings = json.decode(db.one(f"SELECT settings FROM offers WHERE {one}", *key)[0])
        old = settings["bids"] or {}
        if (bids := {_exact(keyword): bid for keyword, bid in old.items()}) != old:
            text = json_text(settings | {"bids": bids})
            db.run(f"UPDATE offers SET settings = ? WHERE {one}", text, *key)


def _exact(keyword: str) -> str:
    text = tidied(keyword)
    is_bare = text[0].isalnum() and " +" not in text
    is_bracketed = len(text) > 2 and text[0] + text[-1] == "[]"
    return keyword if is_bare or is_bracketed else f"[{spelling_of(keyword)}]"
