"""`adgrove simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from adgrove.cli.common_options import AsJson, Seed
from adgrove.cli.output import print_json, print_text


def simulate(
    output: Annotated[Path, typer.Option(help="The log to write: .csv, .tsv, .jsonl or .parquet.")],
    rows: Annotated[int, typer.Option(help="Visitors in the log.")] = 100_000,
    offers: Annotated[int, typer.Option(help="Offers, each served equally often.")] = 4,
    variables: Annotated[int, typer.Option(help="Variables that describe a visitor.")] = 30,
    click_rate: Annotated[float, typer.Option(help="The mean click rate.")] = 0.03,
    personal: Annotated[
        float, typer.Option(min=0, max=5, help="How much tastes differ. At 0, one offer suits all.")
    ] = 1.0,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Write a simulated log of randomly served offers."""
    from adgrove.runtime.files import require_writable
    from adgrove.simulation.campaign import Campaign, write_log

    require_writable(output)
    campaign = Campaign(offers, variables, click_rate=click_rate, personal=personal, seed=seed)
    log = campaign.log(rows)
    write_log(log, output)
    clicks = int(log["click"].sum())
    if as_json:
        print_json({"rows": rows, "offers": offers, "variables": variables, "clicks": clicks})
    else:
        print_text(f"Wrote {rows:,} simulated visitors, with {clicks:,} clicks, to {output}.")
