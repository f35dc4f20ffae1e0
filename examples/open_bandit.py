"""Would personalizing have paid on the Open Bandit sample?

The data is ZOZO's Open Bandit Dataset (Saito, Aihara, Matsutani and Narita, 2020,
https://arxiv.org/abs/2008.07146). Its sample holds 10,000 fashion items that were shown at random.

    curl -LO https://raw.githubusercontent.com/st-tech/zr-obp/master/obd/random/men/men.csv
    python examples/open_bandit.py men.csv

Fewer than 50 clicks over 34 items cannot rank the items, and the verdict says how many rows would.
The full data set is at https://research.zozo.com/data.html.
"""

import argparse
from pathlib import Path

import adgrove

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("log", type=Path)
parser.add_argument("--report", default="open-bandit.html")
options = parser.parse_args()

result = adgrove.evaluate(
    options.log,
    offer="item_id",
    reward="click",
    propensity="propensity_score",
    ignore=["timestamp"],
)
adgrove.write_report(result, options.report, source=options.log.name)
print(result.summary)
print(f"The report is in {options.report}.")
