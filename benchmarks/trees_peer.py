"""Time lleaves on a LightGBM model, and print its CPU seconds a row: one at a time, and in a batch.

python benchmarks/trees_peer.py MODEL.txt ROWS.npy SINGLE_ROWS

lleaves needs an environment of its own: pip install lleaves "llvmlite==0.44.*"
"""

import sys
import time

import lleaves
import numpy as np
from sections import best_time


def seconds_a_row(model, parts):
    taken = best_time(lambda: [model.predict(p, n_jobs=1) for p in parts], 5, time.process_time)
    return taken / sum(map(len, parts))


if __name__ == "__main__":
    model, rows = lleaves.Model(sys.argv[1]), np.load(sys.argv[2])
    model.compile(use_fp64=False, fcodemodel="small")
    singles = [rows[at : at + 1] for at in range(int(sys.argv[3]))]
    print(seconds_a_row(model, singles), seconds_a_row(model, [rows]))
