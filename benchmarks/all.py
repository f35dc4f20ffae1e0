"""Run every benchmark, one at a time, and print its tables. docs/benchmarks.md keeps some."""

import argparse
import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    *("learning", "catalogs", "offline_catalog", "trees", "commands", "corners", "scale"),
    *("importing", "intervals", "campaign", "reaction", "lift", "budgets", "sponsored"),
    *("service", "service_catalog", "service_selling", "service_stores", "rules", "dashboard"),
    *("reading", "long_run"),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="The folder of public data sets.")
    parser.parse_args()
    failed = []
    for name in SCRIPTS:
        print(f"## benchmarks/{name}.py\n", flush=True)
        script = Path(__file__).with_name(f"{name}.py")
        if subprocess.call([sys.executable, script, *sys.argv[1:]]):
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)
