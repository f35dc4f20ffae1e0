"""Refusing, at the start, a database on which decisions would fail later."""

from typing import Any

import psycopg

from adgrove.errors import AdgroveError
from adgrove.store.backends.postgres.address import Address
from adgrove.store.backends.postgres.session import SCHEMA, Session

_PROBES = 8
_UNOWNED = (
    "SELECT CAST(tablename AS TEXT), CAST(tableowner AS TEXT) FROM pg_tables "
    f"WHERE schemaname = '{SCHEMA}' AND NOT pg_has_role(tableowner, 'USAGE') ORDER BY 1"
)
_CLOSED_SCHEMA = (
    f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}' "
    "AND NOT (has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE'))"
)


def check_pooler(address: Address) -> None:
    """Each connection must keep a server process to itself, for its settings and its locks.

    This sets nothing, since a setting would reach the pooler's other clients.
    """
    try:
        with address.connect() as first:
            if _process_id(first) == first.info.backend_pid:  # A pooler makes up the second.
                return
            with address.connect() as second:
                ids = [{_process_id(own) for _ in range(_PROBES)} for own in (first, second)]
    except psycopg.Error as error:
        raise address.failure(error) from None
    if ids[0] == ids[1] or any(len(own) > 1 for own in ids):
        raise AdgroveError(
            f"{address.name} is a pooler that shares sessions, such as PgBouncer in transaction "
            "mode. Connect directly, or use session mode."
        )


def check_encoding(db: Session, name: str) -> None:
    if (encoding := db.one("SHOW server_encoding")[0]) != "UTF8":
        raise AdgroveError(
            f"{name} has the encoding {encoding}. Make a database with ENCODING 'UTF8'."
        )


def check_ownership(db: Session, name: str) -> None:
    """Only a table's owner may add and drop its partitions, whatever others are granted."""
    (role,) = db.one("SELECT CAST(current_user AS TEXT)")
    if unowned := db.one(_UNOWNED):
        table, owner = unowned
        raise AdgroveError(
            f"The role {role} does not own the table {table} in {name}, so it could not add and "
            f"drop the log's days. Connect as {owner}, or make {role} the owner of every table."
        )
    if db.one(_CLOSED_SCHEMA):
        raise AdgroveError(
            f"The role {role} cannot make tables in {name}, and each day needs one. "
            f"Run: GRANT USAGE, CREATE ON SCHEMA {SCHEMA} TO {role}"
        )


def _process_id(connection: psycopg.Connection[Any]) -> int:
    return int(connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])
