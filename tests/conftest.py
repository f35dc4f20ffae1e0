import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from adgrove.cli.app import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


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
