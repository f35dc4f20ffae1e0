import gc
import subprocess

import numba
import pytest

from adgrove.engine.precompiling import compiling_ahead


def test_a_second_process_runs_only_if_something_is_compiled(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    with compiling_ahead(2):
        pass
    with compiling_ahead(1):
        numba.njit(lambda: 1)()
    assert not started
    with compiling_ahead(2):
        numba.njit(lambda: 2)(), numba.njit(lambda: 3)()
    assert len(started) == 1
    assert started[0].returncode is not None  # It does not outlive the command.
    with compiling_ahead(2):
        numba.njit(lambda: 4)()
        assert started[1].wait() == 0


def test_the_garbage_collector_is_left_as_it_was():
    numba.njit(lambda: 1)()
    assert gc.isenabled()
    with pytest.raises(numba.TypingError):
        numba.njit(lambda: object())()
    assert gc.isenabled()
