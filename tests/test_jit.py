import os
import subprocess
import sys


def test_having_nowhere_to_cache_kernels_is_said_once(tmp_path):
    (file := tmp_path / "file").touch()
    nowhere = {
        "NUMBA_CACHE_DIR": str(file / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    command = [sys.executable, "-c", "import adgrove.budgets.keywords.index"]
    run = subprocess.run(command, env=os.environ | nowhere, capture_output=True, text=True)
    assert run.returncode == 0
    assert run.stderr.count("NUMBA_CACHE_DIR") == 1
