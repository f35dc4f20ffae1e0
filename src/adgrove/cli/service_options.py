"""What the commands that run the service, or open its store, share."""

import re
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from adgrove.errors import AdgroveError

_IS_WINDOWS = sys.platform == "win32"


def refuse_windows() -> None:
    """Call it before importing the service or its store, which use modules that Windows lacks."""
    if _IS_WINDOWS:
        raise AdgroveError(
            "This command needs Linux or macOS, as the service does. On Windows, run it in WSL."
        )


def _refuse_stray_urls(db: str | None) -> str | None:
    """A URL in any other place would be quoted in an error, password and all."""
    for before, word in pairwise(sys.argv):
        if before != "--db" and re.match(r"(?!--db=).*postgres(ql)?://", word):
            raise AdgroveError("Give a database's URL to --db, or set ADGROVE_DB.")
    return db


DEFAULT_DATA = Path("adgrove-data")
Data = Annotated[Path, typer.Option(help="The folder of the store and the keys.")]
Database = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="ADGROVE_DB",
        metavar="URL",
        callback=_refuse_stray_urls,
        is_eager=True,
        help="A database outside that folder, such as postgresql://USER@HOST/NAME.",
    ),
]


def wait_for_ctrl_c() -> None:
    with suppress(KeyboardInterrupt):
        while True:  # One endless wait would sleep through a signal that another thread took.
            time.sleep(0.1)
