"""`adgrove match`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.common_options import AsJson, Seed
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files

if TYPE_CHECKING:
    from adgrove.tables import ReadOptions


@reads_files
def match(
    edges: Annotated[
        Path, typer.Argument(metavar="EDGES", help="One 'arriving waiting' pair on each line.")
    ],
    reading: "ReadOptions",
    runs: Annotated[int, typer.Option(help="Random orders to average RANKING over.")] = 1,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Compare online matching with the maximum matching."""
    from adgrove.allocation.readers.edge_file import match

    result = match(edges, runs=runs, seed=seed, reading=reading)
    if as_json:
        print_json(result.to_dict())
        return
    rows = [
        [name, f"{round(found.size, 1):,}", f"{found.ratio:.3f}"]
        for name, found in result.algorithms.items()
    ]
    print_table(
        f"{result.arriving:,} arriving and {result.waiting:,} waiting vertices",
        ["Algorithm", "Matched", "Ratio"],
        [*rows, ["maximum", f"{result.maximum:,}", "1.000"]],
    )
    if runs > 1:
        print_text(f"\nThe figure for ranking is the mean of {runs:,} runs.")
