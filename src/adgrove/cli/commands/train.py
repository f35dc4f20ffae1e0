"""`adgrove train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adgrove.cli.common_options import AsJson, Cluster, Logs, Threads
from adgrove.cli.judging import Cost, Keep, Value, costs_of, input_files
from adgrove.cli.output import print_json, print_table, print_text
from adgrove.cli.reading import reads_files
from adgrove.runtime.files import require_writable

if TYPE_CHECKING:
    from adgrove.tables import LogColumns, ReadOptions

_VARIABLES_SHOWN = 10


@reads_files
def train(
    log: Logs,
    output: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    columns: "LogColumns",
    reading: "ReadOptions",
    keep: Keep = None,
    cost: Cost = None,
    value: Value = 1.0,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="auto, rates, logistic, forest or boosted.")
    ] = "auto",
    trees: Annotated[
        int | None,
        typer.Option(metavar="N", help="Trees in each offer's forest, or rounds of boosting."),
    ] = None,
    attributes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table that describes each offer in one row."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Fixes the fit, and the loaded model's draws.")
    ] = None,
    threads: Threads = -1,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Fit a model file on a log. The file holds no visitor rows."""
    from adgrove.engine.precompiling import compiling_ahead
    from adgrove.training import train_from

    require_writable(output, reading=[*input_files(log, columns), attributes])
    settings: dict[str, Any] = {"model": model, "trees": trees, "seed": seed, "threads": threads}
    settings |= {"cost": costs_of(cost), "value": value}
    with compiling_ahead(threads):
        policy = train_from(log, columns, reading, keep or (), cluster, attributes, **settings)
    policy.save(output)
    rows, importance = int(policy.model.rates.rows.sum()), policy.importance
    if as_json:
        fitted = {"rows": rows, "offers": policy.offers, "model": model}
        trees = policy.model.trees_in_forest
        print_json({**fitted, "trees": trees, "importance": importance, "output": str(output)})
        return
    shares = [[name, f"{share:.1%}"] for name, share in importance.items() if share > 0]
    if shares:
        title = "The variables that matter most"
        print_table(title, ["Variable", "Importance"], shares[:_VARIABLES_SHOWN])
    noun = "showings" if columns.impressions else "rows"
    sizes = f"{rows:,} {noun}, {len(policy.offers):,} offers and {len(importance):,} variables"
    print_text(f"\nWrote {output}: the {model} model, from {sizes}.")
