import json
import os
import random
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from adgrove.cli.app import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def global_seeds():
    """Estimators with no `random_state`, and the manual's examples, draw from these."""
    random.seed(0)
    np.random.seed(0)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the `adgrove` program in this process."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["adgrove", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Run(stop.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which the repository does not ship."""
    folder = Path(os.environ.get("ADGROVE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("The public data sets are absent. Set ADGROVE_DATA to their folder.")
    return folder


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("There is no chromium on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def small_memory(monkeypatch):
    """Make a few thousand cells count as too many for memory."""
    for name, size in {
        "tables.large.batches.LARGEST_WHOLE_TEXT": 2_000,
        "tables.large.batches.LARGEST_WHOLE_PARQUET": 2_000,
        "tables.large.batches.FEWEST_ROWS_IN_PLACE": 100,
        "tables.large.batches._TEXT_CELLS_AT_ONCE": 2_000,
        "tables.large.pieces.LARGE_CELLS": 5_000,
        "tables.large.pieces.CELLS_AT_ONCE": 4_000,
        "tables.large.stack.CELLS_AT_ONCE": 4_000,
        "features.compact._CELLS_AT_ONCE": 9_000,
        "features.compact._CELLS_BETWEEN_RELEASES": 9_000,
        "runtime.scratch.LARGEST_IN_MEMORY": 8_000,
    }.items():
        monkeypatch.setattr(f"adgrove.{name}", size)


@pytest.fixture
def eventually():
    def wait_for(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return result

    return wait_for
