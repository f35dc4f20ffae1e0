"""What the benchmarks share: named sections that print Markdown tables."""

import argparse
from pathlib import Path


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
