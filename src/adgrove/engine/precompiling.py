"""Shortening a first run: while it compiles the kernels that fit, a second process compiles those
that score and choose, and leaves them in the cache. Numba compiles only one at a time in a process.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from adgrove.engine.policy import Policy
from adgrove.runtime.threads import thread_count
from adgrove.trees.binning import Binning
from adgrove.trees.ensemble import Ensemble
from adgrove.trees.scoring import FEWEST_BATCH_ROWS, Scorer


class _Starter(event.Listener):  # type: ignore[misc]
    process: subprocess.Popen[bytes] | None = None

    def on_start(self, compiling: Any) -> None:
        if self.process is None:
            # With -P, the user's folder is not searched for modules.
            command = [sys.executable, "-P", "-m", __name__]
            self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

    def on_end(self, compiling: Any) -> None:
        """Numba requires both hooks."""


@contextmanager
def compiling_ahead(threads: int) -> Iterator[None]:
    """Start the second process if the block compiles anything, and may use a second core."""
    if thread_count(threads) == 1:
        yield
        return
    with event.install_listener("numba:compile", starter := _Starter()):
        try:
            yield
        finally:
            if process := starter.process:
                if (process.poll() or 0) > 0:
                    logging.getLogger("adgrove").info("Compiling on a second core failed.")
                process.kill()  # Numba's cache takes a file only once it is whole.
                process.wait()


def _compile() -> None:
    """Call the kernels in the order in which a fit will want them."""
    policy, contexts = Policy(["a", "b"], threads=1), [{"unused": 0}] * FEWEST_BATCH_ROWS
    policy.predict(contexts)
    rows = policy.schema.encode(contexts)
    Scorer(Ensemble.assemble([], Binning.fit(rows, min_leaf_rows=2), 0.0, 1.0)).score(rows)
    policy.choose(contexts)


if __name__ == "__main__":
    _compile()
