"""Users' files, frames and records in; typed columns out."""

from adgrove.tables.cells import offer_name
from adgrove.tables.large.stack import Stack
from adgrove.tables.logs.checked_columns import as_offer_names, as_propensities, as_rewards
from adgrove.tables.logs.log import Log, LogColumns, read_log
from adgrove.tables.options import ReadOptions, fold_name
from adgrove.tables.reader import Source, read_lines, read_table
from adgrove.tables.table import Table
from adgrove.tables.types.convert import to_booleans, to_decimals, to_lists, to_numbers
from adgrove.tables.types.times import to_times
from adgrove.tables.writer import write_csv, write_table

__all__ = [
    "Log",
    "LogColumns",
    "ReadOptions",
    "Source",
    "Stack",
    "Table",
    "as_offer_names",
    "as_propensities",
    "as_rewards",
    "fold_name",
    "offer_name",
    "read_lines",
    "read_log",
    "read_table",
    "to_booleans",
    "to_decimals",
    "to_lists",
    "to_numbers",
    "to_times",
    "write_csv",
    "write_table",
]
