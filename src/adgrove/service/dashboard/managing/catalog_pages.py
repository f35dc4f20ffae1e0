"""Uploading a catalog file, first as a dry run, and downloading one."""

import asyncio
import base64
import zlib

from starlette.responses import Response

from adgrove.service.dashboard.editing.forms import Field, Form
from adgrove.service.dashboard.editing.notations import CHOICE, FILE, YES_OR_NO
from adgrove.service.dashboard.visit import PageVisit
from adgrove.service.http.api.catalog_messages import Whose
from adgrove.service.selling import upload_routes
from adgrove.service.selling.upload_routes import MAX_FILE_BYTES, UploadQuery
from adgrove.store.catalog.conversions import from_form
from adgrove.store.refusals import Refusal

_MOST_CARRIED_BYTES = 8 << 20
_FOLD = "If the file leaves something open"
_FIELDS = [
    Field("file", "File", FILE, "A CSV or Excel file, with the names of its columns on top."),
    Field(
        "decimal",
        "Decimal mark",
        CHOICE,
        choices={"": "As the file shows", "point": "Point: 1,000.50", "comma": "Comma: 1.000,50"},
        fold=_FOLD,
    ),
    Field(
        "day_first",
        "Dates",
        YES_OR_NO,
        choices={"": "As the file shows", "True": "Day first", "False": "Month first"},
        fold=_FOLD,
    ),
    Field("sheet", "Sheet", help="Its name, in a workbook with several.", fold=_FOLD),
    Field(
        "pad_short_rows",
        "Rows with too few cells",
        YES_OR_NO,
        choices={"": "Refuse the file", "True": "Take the rest as empty"},
        fold=_FOLD,
    ),
]


async def upload(visit: PageVisit) -> Response:
    """A page cannot fill in a file field, so the dry run's page carries the file in a hidden one.

    Any worker can then apply exactly what was checked, and nothing is stored in between.
    """
    form = Form(UploadQuery, _FIELDS, visit.form)

    async def act() -> Response:
        file = visit.file or await asyncio.to_thread(_unpacked, visit.form.get("carried", ""))
        if not file:
            raise Refusal("Choose a file that is not empty.", "file")
        given = form.values()
        name, dry_run = given.pop("file", "The file")[:300], "apply" not in visit.form
        query = from_form(UploadQuery, given | {"name": name, "dry_run": dry_run})
        result = await upload_routes.upload_catalog(visit.worker, file, query)
        carried = await asyncio.to_thread(_packed, file) if dry_run else ""
        return await form.show(
            visit, "managing/upload.html", result=result, name=name, carried=carried
        )

    return await form.submit(visit, act) or await form.show(visit, "managing/catalog.html")


async def download(visit: PageVisit) -> Response:
    whose = Whose(visit.option("advertiser") or None)
    return await upload_routes.download_catalog(visit.worker, whose, visit.seller)


def _packed(file: bytes) -> str:
    """Return nothing for a file that is too large to carry."""
    packed = zlib.compress(file, 1)
    return base64.b64encode(packed).decode() if len(packed) <= _MOST_CARRIED_BYTES else ""


def _unpacked(carried: str) -> bytes:
    stream = zlib.decompressobj()
    try:
        file = stream.decompress(base64.b64decode(carried), MAX_FILE_BYTES)
    except (ValueError, zlib.error):
        raise Refusal("The file came back damaged. Choose it again.", "file") from None
    return file if stream.eof else b""
