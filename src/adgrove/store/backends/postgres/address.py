"""A database's URL, which may hold a password and so is never shown."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from adgrove.errors import AdgroveError
from adgrove.store.backend import StoreUnavailable

# With a stray @ or /, libpq takes part of a password for a host or a name, and prints it.
_PLAIN_URL = re.compile(r"(?!.*password=.*@)\w+://([^@/]*@)?[^@]*")
_BAD_URL = (
    "The database URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with any @, / or % in its parts as %40, %2F or %25."
)
_DEFAULTS = {
    "connect_timeout": "3",
    "fallback_application_name": "adgrove",
    "target_session_attrs": "read-write",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "tcp_user_timeout": "20000",
}


class Address:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise AdgroveError(_BAD_URL) from None  # Its message quotes the URL.
        # A mistyped option, such as DATABASE&password=..., becomes part of what errors print.
        has_stray_option = any("=" in str(given.get(part)) for part in ("host", "dbname", "user"))
        has_plain_port = re.fullmatch(r"[\d,]*", str(given.get("port", "")))
        if has_stray_option or not (_PLAIN_URL.fullmatch(url) and has_plain_port):
            raise AdgroveError(_BAD_URL)
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        host = given.get("host") or os.environ.get("PGHOST", "localhost")
        port, database = given.get("port"), given.get("dbname")
        self.name = (
            f"PostgreSQL at {host}{f':{port}' * bool(port)}{f'/{database}' * bool(database)}"
        )

    def connect(self) -> psycopg.Connection[Any]:
        try:
            return psycopg.connect(autocommit=True, **self._parameters)
        except UnicodeError:  # The host's name cannot be looked up, such as a..b.
            raise AdgroveError(_BAD_URL) from None

    def failure(self, error: Exception) -> StoreUnavailable:
        """Only a message's first line is kept, since its details may quote rows."""
        cause = str(error).partition("\n")[0].rpartition("failed: ")[2]
        cause = re.sub(r"^(FATAL|ERROR):\s+", "", cause).rstrip(".")
        return StoreUnavailable(f"{self.name} failed: {cause}.")
