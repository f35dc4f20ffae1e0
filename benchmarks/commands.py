"""Whole commands, from start-up to the last line of output, on simulated files."""

import os
import tempfile
from pathlib import Path

from budgets import edges, write_instance
from sections import measured, print_table, run_sections

USUAL_ROWS = 100_000
COMMANDS = {
    "simulate": "simulate --rows {rows} --output log.csv",
    "evaluate": "evaluate log.csv --reward click --report report.html",
    "replay": "replay log.csv --reward click --runs 1",
    "train": "train log.csv --reward click --output model",
    "predict": "predict model log.csv --output scores.csv",
    "allocate": "allocate bids.csv queries.txt",
    "match": "match edges.txt",
    "simulate-market": "simulate-market --days 1 --visitors {rows}",
}


def adgrove(folder, command, **options):
    return measured("-m", "adgrove", *command.split(), cwd=folder, **options)


def each_command(rows, is_cold=False):
    with tempfile.TemporaryDirectory() as folder:
        write_instance(Path(folder), max(rows // 100, 10), rows)
        edges("random", rows // 3).write_csv(
            Path(folder, "edges.txt"), include_header=False, separator=" "
        )
        cache = {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))} if is_cold else {}
        return [
            adgrove(folder, command.format(rows=rows), env=os.environ | cache)
            for command in COMMANDS.values()
        ]


def sizes(_):
    """The first runs share one cache of kernels, which starts empty."""
    first = each_command(USUAL_ROWS // 10, is_cold=True)
    each_command(USUAL_ROWS // 10)
    counts = [USUAL_ROWS // 10, USUAL_ROWS, 10 * USUAL_ROWS]
    rows = []
    for name, *runs in zip(COMMANDS, first, *map(each_command, counts), strict=True):
        (usual, _), (large, peak) = runs[-2:]
        times = (f"{seconds:.1f}" for seconds, _ in runs)
        rows.append([f"`{name}`", *times, f"{large / usual:.1f}x", f"{peak:,.0f}"])
    header = ["Seconds", "First run", *(f"{count:,} rows" for count in counts)]
    print_table([*header, "Growth", "Peak MiB"], rows)


def paper(_):
    """Koh and Gupta's size: 820,311 rows, 4 offers and 800 variables."""
    train = "train log.parquet --reward click --output model --model"
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = min(adgrove(folder, "--help") for _ in range(5))
        rows = [["`adgrove --help`", f"{seconds:.2f}", ""]]
        adgrove(folder, "simulate --rows 820311 --variables 800 --output log.parquet")
        adgrove(folder, f"{train} auto --trees 1")  # Compiles the kernels.
        for model in ("forest", "auto"):
            seconds, peak = adgrove(folder, f"{train} {model}")
            rows.append([f"`adgrove train --model {model}`", f"{seconds:.1f}", f"{peak:,.0f}"])
    print_table(["Command", "Seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    run_sections(__doc__, sizes, paper)
