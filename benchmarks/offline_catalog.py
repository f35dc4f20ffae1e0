"""What `evaluate`, `replay` and `train` cost on 50 candidates, as the catalog and the log grow.

The searches are simulated. Each cell is a process of its own, after one that compiles the kernels.
Usage: offline_catalog.py [ROWS]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

CANDIDATES = 50
COMMANDS = {"evaluate": [], "replay": ["--runs", "1"], "train": ["--output", "model"]}


def write_log(path, offers, rows):
    rng = np.random.default_rng(0)
    steps = np.arange(CANDIDATES) * (offers // CANDIDATES)
    listed = (rng.integers(offers, size=(rows, 1)) + steps) % offers
    relevance = rng.random(listed.shape).round(4)
    shown = np.arange(rows), rng.integers(CANDIDATES, size=rows)
    eligible = [
        json.dumps([{"offer": f"p{n}", "relevance": own} for n, own in zip(*row, strict=True)])
        for row in zip(
            map(np.ndarray.tolist, listed), map(np.ndarray.tolist, relevance), strict=True
        )
    ]
    log = {
        "age": rng.integers(18, 80, rows),
        "offer": [f"p{number}" for number in listed[shown]],
        "reward": (rng.random(rows) < 0.02 + 0.3 * relevance[shown] ** 2).astype(int),
        "propensity": np.full(rows, 1 / CANDIDATES),
        "eligible": eligible,
    }
    pl.DataFrame(log).write_parquet(path)


def cost(command, path):
    roles = ["--propensity", "propensity", "--eligible", "eligible", "--threads", "1"]
    line = [sys.executable, "-m", "adgrove", command, path, *roles, *COMMANDS[command]]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(subprocess.Popen(line, cwd=path.parent, **quiet).pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:,.0f} MiB"


def main(rows):
    print("| Offers | Rows |", " | ".join(COMMANDS), "|\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.parquet"
        write_log(path, 5_000, 1_000)
        cost("evaluate", path)
        for offers, size in ((5_000, rows // 10), (200_000, rows // 10), (200_000, rows)):
            write_log(path, offers, size)
            cells = " | ".join(cost(command, path) for command in COMMANDS)
            print(f"| {offers:,} | {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
