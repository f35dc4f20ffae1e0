"""Erasing a visitor. The id travels in the form's body, so it reaches no log of addresses."""

from msgspec import Struct
from starlette.responses import RedirectResponse, Response

from adgrove.service.dashboard.editing.forms import Field, Form
from adgrove.service.dashboard.visit import PageVisit
from adgrove.service.http.api.serving_routes import erase_visitor
from adgrove.service.messages import Text

_FIELDS = [Field("visitor", "Visitor id", help="Exactly as your site sends it.", required=True)]


class _Erasure(Struct):
    visitor: Text


async def erase(visit: PageVisit) -> Response:
    form = Form(_Erasure, _FIELDS, visit.form)

    async def act() -> Response:
        erased = await erase_visitor(visit.worker, form.values()["visitor"])
        return RedirectResponse(f"/visitors?decisions={erased.decisions}", 303)

    return await form.submit(visit, act) or await form.show(visit, "managing/visitors.html")
