"""Giving a credit, and the list of those given."""

import secrets

from starlette.responses import Response

from adgrove.service.dashboard.editing.fields import plain
from adgrove.service.dashboard.editing.forms import Field, Form
from adgrove.service.dashboard.editing.notations import CHOICE, MONEY
from adgrove.service.dashboard.visit import Paged, PageVisit
from adgrove.service.http.api.credit_routes import CreditRequest, give_credit
from adgrove.store.backend import Transaction
from adgrove.store.billing import credit_notes
from adgrove.store.catalog import browsing
from adgrove.store.catalog.conversions import from_form


async def overview(visit: PageVisit) -> Response:
    return await visit.show("managing/credits.html", paged=await visit.worker.read(_listed, visit))


async def give(visit: PageVisit) -> Response:
    """The form carries the credit's id, so sending it twice gives one credit."""
    asked = _fields(await visit.worker.read(browsing.advertiser_ids))
    form = Form(CreditRequest, asked, visit.form or {"advertiser": visit.option("advertiser")})
    name = visit.form.get("id") or f"credit-{secrets.token_hex(8)}"

    async def act() -> Response:
        await give_credit(visit.worker, from_form(CreditRequest, form.values() | {"id": name}))
        return visit.done("credited", "/credits")

    return await form.submit(visit, act) or await form.show(
        visit,
        "editing/ask.html",
        title="New credit",
        note="It lowers what is due on the statement, and frees no budget. It cannot be undone.",
        button="Give credit",
        cancel="/credits",
        hidden={"id": name},
    )


def _listed(db: Transaction, visit: PageVisit) -> Paged[credit_notes.CreditRow]:
    query = browsing.Query("SELECT id, revision FROM credits", order="revision DESC")
    if advertiser := visit.option("advertiser"):
        sql = f"{query.sql} WHERE advertiser = ?"
        query = query._replace(sql=sql, values=(advertiser if advertiser.isprintable() else "",))
    paged = visit.paged_rows(db, query)
    return paged._replace(
        items=[credit_notes.where(db, "id = ?", name)[0] for name, _ in paged.items]
    )


def _fields(advertisers: list[str]) -> list[Field]:
    owners = {"": "Whoever paid for the token below", **plain(advertisers)}
    token = "To give back one charge: the token of the offer that was clicked or shown."
    return [
        Field("advertiser", "Advertiser", CHOICE, choices=owners),
        Field("amount", "Amount", MONEY, "With a token, leave it empty for the whole charge."),
        Field("reason", "Reason", help="The advertiser sees it.", required=True),
        Field("campaign", "Campaign", help="If the credit is for one."),
        Field("token", "Token", help=token),
    ]
