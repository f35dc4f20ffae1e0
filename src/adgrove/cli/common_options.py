"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object alone on stdout.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Threads = Annotated[int, typer.Option(help="Threads to use, or -1 for every core.")]
Logs = Annotated[
    list[Path],
    typer.Argument(
        metavar="LOG", help="The offers shown and their rewards: files, a folder or a glob."
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="A Dask scheduler, whose workers can read the same files."
    ),
]
