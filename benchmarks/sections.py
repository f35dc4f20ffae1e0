"""What the benchmarks share: named sections that print Markdown tables."""

import argparse
import time
from pathlib import Path


def best_time(work, repeats=2):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def run_sections(description, *sections):
    """Run the sections named on the command line, or all. Each gets the folder of public data."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(by_name))
    parser.add_argument("--data", type=Path, help="The folder of public data sets.")
    arguments = parser.parse_args()
    for name in arguments.sections or by_name:
        by_name[name](arguments.data)
