"""Time the reader beside Polars' own, and measure its memory. All data here is simulated.

    python benchmarks/reading.py [SECTION]...

`memory` writes logs of the paper's size to a temporary folder (up to 1.3 GB).
"""

import gzip
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sections import best_time, print_table, run_sections

from adgrove.tables import read_table

PAPER_ROWS, PAPER_COLUMNS, PAPER_PIECES = 820_311, 800, 41
# VmHWM, unlike ru_maxrss, starts afresh in a child process.
READ_AND_REPORT = """
import sys, time
from pathlib import Path
from adgrove.tables import read_log
start = time.perf_counter()
read_log(sys.argv[1])
peak_kib = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(time.perf_counter() - start, peak_kib)
"""


def best_seconds(*jobs, repeats=5):
    """Take turns, so that a busy moment harms every job alike."""
    turns = [[best_time(job, 1) for job in jobs] for _ in range(repeats)]
    return np.min(turns, axis=0)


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


def write_logs(folder):
    log = shop_log(500_000)
    log.head(50_000).write_csv(folder / "small.csv")
    log.write_csv(folder / "log.csv")
    pl.concat([log] * 10).write_csv(folder / "large.csv")
    (folder / "log.csv.gz").write_bytes(gzip.compress((folder / "log.csv").read_bytes(), 1))
    log.write_parquet(folder / "log.parquet")
    log.head(100_000).write_ndjson(folder / "log.jsonl")
    flag_log(50_000, 800, pl.Int8).write_csv(folder / "wide.csv")


def files(_):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_logs(Path(folder))
        for label, name, peer in [
            ("CSV, 50,000 x 12", "small.csv", pl.read_csv),
            ("CSV, 500,000 x 12", "log.csv", pl.read_csv),
            ("CSV, 5,000,000 x 12", "large.csv", pl.read_csv),
            ("CSV, 50,000 x 802", "wide.csv", pl.read_csv),
            ("Gzipped CSV, 500,000 x 12", "log.csv.gz", pl.read_csv),
            ("Parquet, 500,000 x 12", "log.parquet", pl.read_parquet),
            ("JSON Lines, 100,000 x 12", "log.jsonl", read_every_key),
        ]:
            path = Path(folder, name)
            ours, theirs = best_seconds(partial(read_table, path), partial(peer, path))
            rows.append([label, f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{ours / theirs:.2f}"])
    print_table(["File", "adgrove, ms", "Polars, ms", "Ratio"], rows)


def read_every_key(path):
    return pl.read_ndjson(path, infer_schema_length=None)


def small(_):
    frame, rows = shop_log(10), []
    records, in_pandas = frame.to_dicts(), pd.DataFrame(frame.to_dicts())
    for label, source in [("Polars", frame), ("List of dicts", records), ("pandas", in_pandas)]:
        rows.append([label, f"{best_time(partial(read_table, source), 200) * 1e6:.0f}"])
    print_table(["10 rows x 12 columns", "`read_table`, µs"], rows)


def write_parquet(path):
    piece = flag_log(PAPER_ROWS // PAPER_PIECES + 1, PAPER_COLUMNS, pl.Float64).lazy()
    pl.concat([piece] * PAPER_PIECES).head(PAPER_ROWS).sink_parquet(path)


def write_csv(path):
    piece = flag_log(PAPER_ROWS // PAPER_PIECES + 1, PAPER_COLUMNS, pl.Int8)
    with path.open("wb") as file:
        for start in range(0, PAPER_ROWS, piece.height):
            piece.head(PAPER_ROWS - start).write_csv(file, include_header=start == 0)


def memory(_):
    rows = []
    for label, name, write in [
        ("Parquet of 64-bit floats", "log.parquet", write_parquet),
        ("CSV", "log.csv", write_csv),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name))
            printed = subprocess.check_output([sys.executable, "-c", READ_AND_REPORT, path])
        seconds, peak_kib = map(float, printed.split())
        rows.append([label, f"{seconds:.1f}", f"{peak_kib / 1024:.0f}"])
    print_table(["Log", "Seconds", "Peak memory, MiB"], rows)


if __name__ == "__main__":
    run_sections(__doc__, files, small, memory)
