"""Making and revoking keys, and the log of what they changed."""

import hmac
import re
import secrets

from starlette.responses import Response

from adgrove.service.access import key_routes
from adgrove.service.dashboard.editing import notations
from adgrove.service.dashboard.editing.fields import plain
from adgrove.service.dashboard.editing.forms import Field, Form
from adgrove.service.dashboard.visit import PAGE_SIZE, PageVisit, whole_number
from adgrove.store import key_hashes
from adgrove.store.backend import Transaction
from adgrove.store.catalog import browsing
from adgrove.store.catalog.conversions import from_form
from adgrove.store.key_hashes import BUILT_IN, KeySettings, NamedKey
from adgrove.store.log.records import US
from adgrove.store.refusals import Conflict, NotFound

_ROLES = {
    "decide": "Decide: your servers",
    "browser": "Browser: a page of your site",
    "advertiser": "Advertiser: reads only its own results",
    "admin": "Admin: may do everything",
}
_DOUBLE_CLICK_S = 5
_SEED = "seed"  # A hidden field.
# By a route's path, what the items of its entry in the log of changes would not tell.
_DEEDS = {
    r"/visitors.*": "Erased a visitor",
    r"/catalog": "Uploaded a catalog file",
    r"/placements/([^/]+)/model": "Uploaded a model for {}",
    r"/placements/([^/]+)/train": "Asked to train {}",
    r"/placements/([^/]+)/rollback": "Chose the live model of {}",
    r"/placements/([^/]+)/unpin": "Unpinned the model of {}",
}


async def overview(visit: PageVisit) -> Response:
    paged = visit.paged(await visit.worker.read(key_hashes.keys), lambda key: key.name)
    return await visit.show("managing/keys.html", paged=paged, built_in=BUILT_IN)


async def create(visit: PageVisit) -> Response:
    """The key follows from the form's seed and the session, so a double click makes only one."""
    form = Form(KeySettings, _fields(await visit.worker.read(browsing.advertiser_ids)), visit.form)

    def make(db: Transaction, settings: KeySettings, secret: str) -> NamedKey:
        now_s = visit.worker.clock()
        for made in key_hashes.keys(db, "hash = ?", key_hashes.hash_of(secret.encode())):
            if made.revoked or now_s - made.created_us / US > _DOUBLE_CLICK_S:
                raise Conflict(f"This form has made {made.name!r}, and a key is shown only once.")
            return made
        return key_routes.add_key(db, settings, secret, now_s)

    async def act() -> Response:
        settings = from_form(KeySettings, form.values())
        seed = repr((visit.form.get(_SEED) or secrets.token_hex(), settings))
        drawn = hmac.digest(visit.form_token.encode(), seed.encode(), "sha256")
        secret = key_routes.secret_of(settings.role, drawn)
        key = await visit.worker.change(make, settings, secret)
        return await visit.show("managing/new_key.html", key=key, secret=secret)

    return await form.submit(visit, act) or await form.show(
        visit,
        "editing/ask.html",
        title="New key",
        note="The next page shows the key, once.",
        button="Create key",
        cancel="/keys",
        hidden={_SEED: secrets.token_hex()},
    )


async def revoke(visit: PageVisit, key_id: str) -> Response:
    if not (found := await visit.worker.read(key_hashes.keys, "id = ?", key_id)):
        raise NotFound("There is no such key.")
    if visit.request.method == "POST":
        if not found[0].revoked:
            await key_routes.revoke_key(visit.worker, key_id)
        return visit.done("revoked", "/keys")
    own = " You are signed in with it." * (visit.key == found[0])
    return await visit.show(
        "editing/confirm.html",
        verb="Revoke",
        what=f"key {found[0].name}",
        effect=f"Whoever uses it is refused within a second, and signed out.{own}",
        cancel="/keys",
    )


async def changes(visit: PageVisit) -> Response:
    asked = {"before": whole_number(visit.option("before")), "key_id": visit.option("key_id")}
    given = {name: value for name, value in asked.items() if value}
    query = from_form(key_routes.ChangesQuery, given | {"limit": PAGE_SIZE})
    page = await key_routes.list_changes(visit.worker, query)
    return await visit.show("managing/changes.html", page=page, in_words=_in_words)


def _in_words(action: str) -> str:
    path = action.partition(" ")[2]
    where = "through the API" if path.startswith("/v1/") else "in the dashboard"
    for pattern, deed in _DEEDS.items():
        if found := re.fullmatch(f"(?:/v1)?{pattern}", path):
            return f"{deed.format(*found.groups())} {where}"
    return where


def _fields(advertisers: list[str]) -> list[Field]:
    owners, browser = {"": "None", **plain(advertisers)}, "For a browser key"
    origins = "One a line, such as https://shop.example. The key works only from these."
    rate = "Requests a second, from all visitors together. Empty for the default."
    return [
        Field("name", "Name", help="Who or what will use it.", required=True),
        Field("role", "Role", notations.CHOICE, choices=_ROLES, required=True),
        Field("advertiser", "Advertiser", notations.CHOICE, "For an advertiser's key.", owners),
        Field("origins", "Origins", notations.NAMES, origins, fold=browser),
        Field("rate", "Rate limit", notations.NUMBER, rate, fold=browser),
    ]
