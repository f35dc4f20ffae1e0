"""What the benchmarks share: named sections that print Markdown tables."""

import argparse
import json
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

# A child inherits its parent's peak memory, so a small process starts the one that is measured.
_MEASURE = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([time.perf_counter() - start, peak / 1024 ** (1 + (sys.platform == "darwin"))]))
"""


def measured(*arguments, **options):
    """Run Python, and return the seconds and the peak resident MiB."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, **options))


def best_time(work, repeats=2, clock=time.perf_counter):
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def needs_data(section):
    section.needs_data = True
    return section


def run_sections(description, *sections):
    """Run the sections named on the command line, or all. Each gets the folder of public data."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(by_name))
    parser.add_argument("--data", type=Path, help="The folder of public data sets.")
    arguments = parser.parse_args()
    for name in arguments.sections or by_name:
        if arguments.data or not getattr(by_name[name], "needs_data", False):
            by_name[name](arguments.data and arguments.data.resolve())
        else:
            print(f"`{name}` needs public data: give --data.\n")
