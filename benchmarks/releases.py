"""Where the library's users wait, on simulated logs, beside an older release if one is given."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sections import print_table

ROWS, VARIABLES, FIRST_ROWS = 200_000, 105, 10_000


def single_rows():
    """Print the CPU time of single calls. This runs in a process that imports the given source."""
    from adgrove import Policy
    from adgrove.simulation.campaign import Campaign

    campaign, taught = Campaign(4, 10), 10_000
    log = campaign.log(taught + 1_060, seed=1)
    contexts = log.drop("offer", "click")
    policy = Policy(campaign.offer_names, seed=1, threads=1)
    policy.learn(contexts[:taught], log["offer"][:taught], log["click"][:taught])
    rows = list(zip(contexts.to_dicts(), log["offer"], log["click"], strict=True))[taught:]
    choosing = []
    for _ in range(10):
        start = time.process_time()
        for context, _, _ in rows:
            policy.choose_one(context)
        choosing.append((time.process_time() - start) / len(rows))
    calls, between_fits = [], []
    for context, offer, click in rows:
        model, start = policy.model, time.process_time()
        policy.learn([context], [offer], [click])
        calls.append(time.process_time() - start)
        between_fits += calls[-1:] * (policy.model is model)
    figures = {
        "`learn`, one row, ms": 1e3 * sum(between_fits) / len(between_fits),
        "The same with its refits, ms": 1e3 * sum(calls) / len(calls),
        "`choose_one`, 4 offers, µs": 1e6 * min(choosing),
    }
    print(json.dumps(figures))


def figures_of(source, folder):
    env = os.environ | {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    figures = {}

    def run(name, command):
        before = os.times()
        python(folder, "-m", "adgrove", *command.split(), "--reward", "click", env=env)
        after = os.times()
        figures[f"{name}, s"] = after.elapsed - before.elapsed
        figures[f"{name}, CPU s"] = sum(after[2:4]) - sum(before[2:4])

    run("The first `evaluate`", "evaluate small.csv")
    run(f"`evaluate`, {ROWS:,} x {VARIABLES}", "evaluate large.csv")
    run(f"`train`, {ROWS:,} x {VARIABLES}", "train large.csv --output model")
    script = "import releases; releases.single_rows()"
    return figures | json.loads(python(Path(__file__).parent, "-c", script, env=env))


def python(folder, *arguments, env=None):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("older", nargs="?", type=Path, help="The `src` folder of another release.")
    older = parser.parse_args().older
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in (("small", FIRST_ROWS), ("large", ROWS)):
            command = f"simulate --rows {rows} --variables {VARIABLES} --output {name}.csv"
            python(folder, "-m", "adgrove", *command.split())
        now = figures_of(Path(__file__).resolve().parents[1] / "src", folder)
        then = older and figures_of(older.resolve(), folder)
    rows = [[name, f"{figure:.3g}"] for name, figure in now.items()]
    for row, name in zip(rows, then or (), strict=False):
        row += [f"{then[name]:.3g}", f"{then[name] / now[name]:.2f}x"]
    print_table(["Work", "Now", *(["Older", "Speedup"] if then else [])], rows)


if __name__ == "__main__":
    main()
