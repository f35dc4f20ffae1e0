"""Each library call on awkward simulated input, at a usual size and at ten times that."""

import threading
import time
from contextlib import contextmanager
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import psutil
from sections import print_table, run_sections

import adgrove
from adgrove.evaluation.replaying import replay_log
from adgrove.tables import read_log


@cache
def log_of(rows, offers=5, values=20, amounts=False, tags=False):
    """Eight numbers, and three categories whose values follow Zipf's law."""
    rng = np.random.default_rng(rows)
    numbers, shown = rng.normal(size=(8, rows)), rng.integers(offers, size=rows)
    codes = (values ** rng.random((3, rows))).astype(int)
    margins = numbers[0] * (shown % 3 - 1) + (codes[0] % 2) * numbers[1] - 3
    rewards = (rng.random(rows) < 1 / (1 + np.exp(-margins))).astype(float)
    frame = pl.DataFrame(
        {"offer": shown.astype(str), "reward": rewards * rng.lognormal(3, 1, rows) ** amounts}
        | {f"x{at}": own for at, own in enumerate(numbers)}
        | {f"c{at}": np.char.add("v", own.astype(str)) for at, own in enumerate(codes)}
    )
    return frame.with_columns(tags=pl.concat_list("c0", "c1", "c2")) if tags else frame


SHAPES = {
    "plain": log_of,
    "wide categories": lambda rows: log_of(rows, values=rows),
    "tags": lambda rows: log_of(rows, values=2_000, tags=True),
    "1,000 offers": lambda rows: log_of(rows, offers=1_000),
    "amounts": lambda rows: log_of(rows, amounts=True),
    "pandas": lambda rows: pd.DataFrame(log_of(rows).to_dict(as_series=False)),
    "dicts": lambda rows: log_of(rows).to_dicts(),
}


@contextmanager
def watched():
    """Yield a list that gets the seconds, and the most that resident memory rose, in MiB."""
    process, done, figures = psutil.Process(), threading.Event(), []
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    yield figures
    figures += [time.perf_counter() - start, (max(sizes) - sizes[0]) / 2**20]
    done.set()


def growth(call, cases, size):
    """Each case takes a size, prepares, and returns the work to time."""

    def row(name, prepare):
        prepare(size // 10)()  # Loads the kernels.
        figures = []
        for work in map(prepare, (size, 10 * size)):
            with watched() as own:
                work()
            figures.append(own)
        (small, _), (large, memory) = figures
        return [name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}x", f"{memory:,.0f}"]

    header = [call, f"{size:,} rows, s", f"{10 * size:,} rows, s", "Growth", "Added MiB"]
    print_table(header, (row(*case) for case in cases.items()))


def on_shapes(call):
    def case(shape):
        return lambda rows: (log := shape(rows), lambda: call(log))[1]

    return {name: case(shape) for name, shape in SHAPES.items()}


def train(_):
    growth("`train`", on_shapes(adgrove.train), 50_000)


def evaluate(_):
    cases = on_shapes(adgrove.evaluate)
    del cases["pandas"], cases["dicts"]  # They differ only in reading, which `train` shows.
    cases["plain, `replay`"] = lambda rows: lambda: replay_log(read_log(log_of(rows)), runs=1)
    growth("`evaluate`", cases, 20_000)


def choose(_):
    def case(shape, eligible=None):
        policy = adgrove.train(shape(50_000))

        def prepare(rows):
            contexts, allowed = shape(rows), eligible and [eligible] * rows
            return lambda: policy.choose(contexts, allowed)

        return prepare

    cases = {name: case(shape) for name, shape in SHAPES.items()}
    cases["1,000 offers, 20 eligible"] = case(SHAPES["1,000 offers"], [*map(str, range(20))])
    growth("`choose`", cases, 10_000)


def learn(_):
    def case(batch, offers=5):
        def prepare(rows):
            log = log_of(rows, offers)
            calls = [
                (part.drop("offer", "reward").to_dicts(), part["offer"], part["reward"])
                for part in log.iter_slices(batch)
            ]
            policy = adgrove.Policy(map(str, range(offers)))
            return lambda: [policy.learn(*call) for call in calls]

        return prepare

    cases = {"1 row a call": case(1), "100 rows a call": case(100)}
    growth("`learn`", cases | {"100 rows a call, 1,000 offers": case(100, 1_000)}, 1_000)


if __name__ == "__main__":
    run_sections(__doc__, train, evaluate, choose, learn)
