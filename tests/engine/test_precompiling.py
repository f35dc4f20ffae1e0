import gc
import os
import subprocess
import sys

import numba
import pytest

from adgrove.engine.precompiling import compiling_ahead


@pytest.fixture
def started(monkeypatch, tmp_path):
    """The processes that were started. Kernels that a test declares go to an empty cache."""
    processes, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[-1]
    )
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return processes


def test_a_second_process_runs_only_if_something_is_compiled(started):
    with compiling_ahead(2):
        pass
    with compiling_ahead(1):
        numba.njit(lambda: 1, cache=True)()
    assert not started
    with compiling_ahead(2):
        numba.njit(lambda: 2, cache=True)()
        numba.njit(lambda: 3, cache=True)()
    assert len(started) == 1
    assert started[0].returncode is not None  # It does not outlive the command.
    with compiling_ahead(2):
        numba.njit(lambda: 4, cache=True)()
        assert started[1].wait() == 0


def test_none_runs_where_nothing_can_be_cached(started):
    with compiling_ahead(2):
        numba.njit(lambda: 1)()
    assert not started


def test_the_second_process_ends_when_a_killed_command_drops_its_pipe(tmp_path):
    command = [sys.executable, "-m", "adgrove.engine.precompiling"]
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, input=b"", env=cold, check=True)
    assert not list(tmp_path.rglob("*.nbc"))


def test_the_garbage_collector_is_left_as_it_was():
    numba.njit(lambda: 1)()
    assert gc.isenabled()
    with pytest.raises(numba.TypingError):
        numba.njit(lambda: object())()
    assert gc.isenabled()
