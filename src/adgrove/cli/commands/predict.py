"""`adgrove predict`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adgrove.cli.common_options import AsJson, Cluster, Threads
from adgrove.cli.output import print_json, print_table, print_text, say
from adgrove.cli.reading import reads_files
from adgrove.errors import AdgroveError
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    import polars as pl

    from adgrove.tables import ReadOptions

_ROWS_SHOWN = 20
_COLUMNS_SHOWN = 8


@reads_files
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from adgrove train.")],
    contexts: Annotated[
        list[Path],
        typer.Argument(metavar="CONTEXTS", help="One visitor a row: files, a folder or a glob."),
    ],
    reading: "ReadOptions",
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file.")
    ] = None,
    eligible: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Each row's candidates. Gives the best, and its score."),
    ] = None,
    threads: Threads = -1,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Give the best offer, and every offer's score, for each row. Piped output is CSV."""
    from adgrove.engine.policy import Policy
    from adgrove.engine.ranking import best_offers, score_tables
    from adgrove.predicting import best_candidates, predict_files
    from adgrove.tables.formats.folders import each_file

    if output:
        require_writable(output, reading=[model, *each_file(contexts)])
    policy = Policy.load(model, threads)
    if eligible:
        if cluster:
            raise AdgroveError("--eligible runs on this machine only, so leave out --cluster.")
        best = best_candidates(policy, contexts, reading, eligible)
        _give([best], best.height, output, as_json)
        if as_json:
            print_json({"rows": best.height, **({} if output else best.to_dict(as_series=False))})
        return
    if values := policy.shelf().learned.value_schema.names:
        say(
            f"This model reads candidates' values, such as {values[0]!r}. These scores are for "
            "candidates that have none. To use them, name their column with --eligible."
        )
    scores = predict_files(policy, contexts, reading, cluster)
    names, costs = [str(offer) for offer in policy.offers], policy.costs
    _give(score_tables(names, scores, costs), len(scores), output, as_json)
    if as_json:
        result: dict[str, object] = {"rows": len(scores), "offers": names}
        if not output:
            result.update(
                best_offer=best_offers(names, scores, costs).to_list(), scores=scores.tolist()
            )
        print_json(result)


def _give(parts: "Iterable[pl.DataFrame]", height: int, output: Path | None, as_json: bool) -> None:
    """Write the table to the file if there is one, or else to stdout unless JSON goes there."""
    from adgrove.tables import write_csv, write_table

    if output:
        write_table(parts, output)
        say(f"Wrote {height:,} rows to {output}.")
    elif not as_json and sys.stdout.isatty():
        _print_start(next(iter(parts)).head(_ROWS_SHOWN), height)
    elif not as_json:
        write_csv(parts, sys.stdout.buffer)


def _print_start(table: "pl.DataFrame", height: int) -> None:
    start = table[:, :_COLUMNS_SHOWN]
    rows = [[best, *(f"{score:.4g}" for score in scores)] for best, *scores in start.iter_rows()]
    print_table("Expected rewards", start.columns, rows)
    if start.shape != (height, table.width):
        print_text(f"This is the start of {height:,} rows. Use --output FILE for all.")
