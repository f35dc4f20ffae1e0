"""Excel workbooks. A sheet becomes CSV, so that titles and totals are found in one way."""

from dataclasses import replace

import fastexcel
import polars as pl

from adgrove.errors import AdgroveError, suggest
from adgrove.tables.csv.delimited import read_delimited
from adgrove.tables.options import ReadOptions, Wanted, fold_name
from adgrove.tables.table import Table

_HEAD_ROWS = 100
_EXCEL_DIGITS = 15


def read_workbook(data: bytes, name: str, wanted: Wanted, options: ReadOptions) -> Table:
    try:
        book = fastexcel.read_excel(data)
        sheet = options.sheet or max(book.sheet_names, key=lambda s: _merit(book, s, wanted))
        if sheet not in book.sheet_names:
            raise AdgroveError(f"{name} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
        cells = _cells(book, sheet)
    except fastexcel.FastExcelError:
        raise AdgroveError(
            f"{name} is a damaged or protected workbook, or an archive of another kind."
        ) from None
    text = cells.write_csv(include_header=False).encode() if cells.width else b""
    table = read_delimited([text], name, wanted, options, separator=",")
    if len(book.sheet_names) == 1 or options.sheet:
        return table
    hidden = "" if book.load_sheet(sheet, n_rows=1).visible == "visible" else "hidden "
    note = f"{name}: read the {hidden}sheet {sheet!r}. Give --sheet for another."
    return replace(table, notes=(note, *table.notes))


def _merit(book: fastexcel.ExcelReader, sheet: str, wanted: Wanted) -> tuple[int, bool, bool]:
    """Prefer a sheet with the expected names, then one that holds a table, then a visible one."""
    if len(book.sheet_names) == 1:
        return 0, True, True
    loaded = book.load_sheet(sheet, header_row=None, n_rows=_HEAD_ROWS, dtypes="string")
    head = loaded.to_polars()
    names = {fold_name(cell) for row in head.rows() for cell in row if cell}
    found, is_table = len(names & wanted.expected), min(head.shape) > 1
    return found, is_table, loaded.visible == "visible"


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Return the sheet as text. fastexcel's own text for a number stops at nine decimals."""
    text = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for written, exact in zip(text, numbers, strict=True):
        rounded = (written.cast(pl.Float64, strict=False) != exact).fill_null(False)
        full = exact.round_sig_figs(_EXCEL_DIGITS).cast(pl.String)
        columns.append(full.zip_with(rounded, written))
    return pl.DataFrame(columns)
