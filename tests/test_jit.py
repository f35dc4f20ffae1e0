import os
import subprocess
import sys

from adgrove.runtime import jit


def test_having_nowhere_to_cache_kernels_is_said_once(tmp_path):
    (file := tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_DIR": str(file / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    script = (
        "import logging, numpy; logging.basicConfig(level='INFO'); "
        "from adgrove.budgets.delivery import LIVE_ACCOUNT, fade_holds; "
        "fade_holds(numpy.zeros(1, LIVE_ACCOUNT), 0.5)"
    )
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, env=os.environ | nowhere, capture_output=True, text=True)
    assert run.returncode == 0
    assert run.stderr.count("NUMBA_CACHE_DIR") == 1
    assert "the result is cached" not in run.stderr


def test_a_changed_constant_gets_a_new_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_SOURCE", tmp_path)
    (tmp_path / "budgets").mkdir()
    digests = set()
    for value in (1, 2):
        (tmp_path / "budgets" / "limits.py").write_text(f"LIMIT = {value}")
        digests.add(jit._source_digest.__wrapped__("engine"))
    assert len(digests) == 2
