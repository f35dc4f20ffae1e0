"""Answering with CSV."""

import io
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import quote

import polars as pl
from starlette.responses import Response

from adgrove.tables import write_csv


def csv_answer(
    name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], amounts: Collection[str] = ()
) -> Response:
    """`amounts` are the columns of money, as text. A minus sign there is no formula."""
    frame = pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row", strict=False)
    write_csv(frame, text := io.BytesIO(), numbers=amounts)
    saved_as = f"attachment; filename*=UTF-8''{quote(name, safe='')}.csv"
    return Response(text.getvalue(), 200, {"content-disposition": saved_as}, "text/csv")
