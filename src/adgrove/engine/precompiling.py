"""Shortening a first run: while it compiles the kernels that fit, a second process compiles those
that score and choose, and leaves them in the cache. Numba compiles only one at a time in a process.
"""

import logging
import os
import subprocess
import sys
import threading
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
        # With no cache, the second process could hand nothing over.
        if self.process is None and compiling.data["dispatcher"].stats.cache_path:
            # With -P, the user's folder is not searched for modules.
            command = [sys.executable, "-P", "-m", __name__]
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
            )

    def on_end(self, compiling: Any) -> None:
        """Numba requires both hooks."""


@contextmanager
def compiling_ahead(threads: int) -> Iterator[None]:
    """Start the second process if the block compiles a kernel, and may use a second core."""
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
                process.communicate()


def _compile() -> None:
    """Call the kernels in the order in which a fit will want them."""
    policy, contexts = Policy(["a", "b"], threads=1), [{"unused": 0}] * FEWEST_BATCH_ROWS
    policy.predict(contexts)
    rows = policy.schema.encode(contexts)
    Scorer(Ensemble.assemble([], Binning.fit(rows, min_leaf_rows=2), 0.0, 1.0)).score(rows)
    policy.choose(contexts)


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, even if it had no time to end this process."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _compile()
