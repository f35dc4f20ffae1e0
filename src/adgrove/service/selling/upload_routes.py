"""Uploading and downloading the catalog as a spreadsheet."""

from dataclasses import fields
from typing import Annotated, Any, Literal

from msgspec import Meta, defstruct
from starlette.responses import Response

from adgrove.service.access.authors import AUTHOR
from adgrove.service.http.api.catalog_messages import Whose
from adgrove.service.http.endpoints import Route
from adgrove.service.selling import upload_process
from adgrove.service.selling.sheets import csv_answer
from adgrove.service.worker import Worker
from adgrove.store.bulk import downloading, uploading
from adgrove.store.bulk.sheet_columns import COLUMNS
from adgrove.tables import ReadOptions

MAX_FILE_BYTES = 128 << 20
_SMALL_BYTES = 16 << 10  # A file up to this size takes less time than starting a process.


_Reading: Any = defstruct(
    "_Reading", [(own.name, own.type, own.default) for own in fields(ReadOptions)], kw_only=True
)


class UploadQuery(_Reading):  # type: ignore[misc]
    """`name` is the file's, for messages. It also has the fields of `ReadOptions`."""

    dry_run: bool = False
    name: Annotated[str, Meta(max_length=300)] = "The file"
    decimal: Literal[".", ",", "point", "comma"] | None = None


async def upload_catalog(worker: Worker, body: bytes, query: UploadQuery) -> uploading.Upload:
    """Add and change advertisers, campaigns, offers and keywords from a CSV or Excel file, whole
    or not at all."""
    given = {own.name: getattr(query, own.name) for own in fields(ReadOptions)}
    given["decimal"] = {"point": ".", "comma": ","}.get(given["decimal"], given["decimal"])
    reading = ReadOptions(**given)
    order = uploading.Order(body, query.name, reading, query.dry_run, AUTHOR.get(), worker.clock())
    if len(body) <= _SMALL_BYTES:
        done = await worker.run_long(uploading.upload, worker.store, order)
    else:
        done = await worker.run_long(upload_process.upload, worker.store, order)
    await worker.catalog.sync()  # Decisions go on meanwhile, and the next one sees all of it.
    return done


async def download_catalog(worker: Worker, query: Whose, seller: str | None) -> Response:
    """Read the catalog, or one advertiser's, as a CSV file that can be uploaded again."""
    owner = await worker.read(query.owner, seller)

    def answer() -> Response:
        with worker.store.read() as db:
            rows = downloading.rows(db, owner)
        return csv_answer("catalog", COLUMNS, rows)

    return await worker.run_long(answer)


ROUTES = [
    Route("POST", "/v1/catalog", upload_catalog, max_body_bytes=MAX_FILE_BYTES),
    Route("GET", "/v1/catalog", download_catalog, media_type="text/csv", sellers="by_handler"),
]
