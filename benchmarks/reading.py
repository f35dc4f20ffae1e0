"""Time the reader beside Polars' own, and measure its memory. All data here is simulated.

Usage: python benchmarks/reading.py [files] [small] [parquet] [csv]

`parquet` and `csv` write a log of the paper's size to a temporary folder (up to 1.3 GB).
"""

import gzip
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from adgrove.tables import read_table

PAPER_ROWS, PAPER_COLUMNS, PAPER_PIECES = 820_311, 800, 41
# VmHWM, unlike ru_maxrss, starts afresh in a child process.
READ_AND_REPORT = """
import sys, time
from pathlib import Path
from adgrove.tables import read_log
start = time.perf_counter()
log = read_log(sys.argv[1])
peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(*log.contexts.shape, time.perf_counter() - start, peak_kib)
"""


def best_seconds(*jobs, repeats=5):
    """Take turns, so that a busy moment harms every job alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for position, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def shop_log(rows):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "offer": random.choice(["red shoes", "hats", "winter coats"], rows),
            "reward": random.binomial(1, 0.05, rows),
            "propensity": random.uniform(0.1, 0.9, rows).round(6),
            "country": random.choice(["FR", "DE", "US", "NA"], rows),
            "page": np.char.add("page/", random.integers(0, 50_000, rows).astype(str)),
            "spend": random.exponential(40, rows).round(2),
            **{f"visits_{day}": random.poisson(3, rows) for day in range(6)},
        }
    )


def flag_log(rows, columns, dtype):
    random = np.random.default_rng(0)
    flags = pl.DataFrame(random.random((rows, columns - 10)) < 0.03).cast(dtype)
    amounts = {f"amount_{n}": random.exponential(9, rows).round(2) for n in range(10)}
    outcomes = {"offer": random.integers(0, 4, rows), "reward": random.binomial(1, 0.03, rows)}
    return flags.hstack(pl.DataFrame(amounts | outcomes))


def files(folder):
    log = shop_log(500_000)
    log.head(50_000).write_csv(folder / "small.csv")
    log.write_csv(folder / "log.csv")
    pl.concat([log] * 10).write_csv(folder / "large.csv")
    (folder / "log.csv.gz").write_bytes(gzip.compress((folder / "log.csv").read_bytes(), 1))
    log.write_parquet(folder / "log.parquet")
    log.head(100_000).write_ndjson(folder / "log.jsonl")
    flag_log(50_000, 800, pl.Int8).write_csv(folder / "wide.csv")
    every_key = partial(pl.read_ndjson, infer_schema_length=None)
    print("| File | adgrove, ms | Polars, ms | Ratio |\n|---|---|---|---|")
    for label, name, peer in [
        ("CSV, 50,000 x 12", "small.csv", pl.read_csv),
        ("CSV, 500,000 x 12", "log.csv", pl.read_csv),
        ("CSV, 5,000,000 x 12", "large.csv", pl.read_csv),
        ("CSV, 50,000 x 802", "wide.csv", pl.read_csv),
        ("Gzipped CSV, 500,000 x 12", "log.csv.gz", pl.read_csv),
        ("Parquet, 500,000 x 12", "log.parquet", pl.read_parquet),
        ("JSON Lines, 100,000 x 12", "log.jsonl", every_key),
    ]:
        path = folder / name
        ours, theirs = best_seconds(partial(read_table, path), partial(peer, path), repeats=5)
        print(f"| {label} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / theirs:.2f} |")


def small(_folder):
    frame = shop_log(10)
    records, in_pandas = frame.to_dicts(), pd.DataFrame(frame.to_dicts())
    print("| 10 rows x 12 columns | read_table, µs | polars.DataFrame, µs |\n|---|---|---|")
    for label, source in [("Polars", frame), ("List of dicts", records), ("pandas", in_pandas)]:
        jobs = partial(read_table, source), partial(pl.DataFrame, source)
        ours, theirs = best_seconds(*jobs, repeats=200)
        print(f"| {label} | {ours * 1e6:.0f} | {theirs * 1e6:.0f} |")


def paper_log(dtype):
    piece = flag_log(PAPER_ROWS // PAPER_PIECES + 1, PAPER_COLUMNS, dtype).lazy()
    return pl.concat([piece] * PAPER_PIECES).head(PAPER_ROWS)


def report_memory(label, path):
    command = [sys.executable, "-c", READ_AND_REPORT, str(path)]
    rows, columns, seconds, peak_kib = map(float, subprocess.check_output(command).split())
    print("| Log | Seconds | Peak memory, MiB |\n|---|---|---|")
    print(f"| {label}, {rows:,.0f} x {columns:.0f} | {seconds:.1f} | {peak_kib / 1024:.0f} |")


def parquet(folder):
    paper_log(pl.Float64).sink_parquet(folder / "paper.parquet")
    report_memory("Parquet of 64-bit floats", folder / "paper.parquet")


def csv(folder):
    piece = flag_log(PAPER_ROWS // PAPER_PIECES + 1, PAPER_COLUMNS, pl.Int8)
    with (folder / "paper.csv").open("wb") as file:
        for start in range(0, PAPER_ROWS, piece.height):
            piece.head(PAPER_ROWS - start).write_csv(file, include_header=start == 0)
    report_memory("CSV", folder / "paper.csv")


SECTIONS = {section.__name__: section for section in (files, small, parquet, csv)}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as temporary:
            SECTIONS[section](Path(temporary))
        print()
