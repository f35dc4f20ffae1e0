"""The program without the parts that Windows lacks. It is an imitation, and not Windows."""

import subprocess
import sys

PROGRAM = """
import multiprocessing, os, pkgutil, sys
for name in ("fcntl", "resource", "uvloop", "pwd", "grp", "termios", "multiprocessing.forkserver"):
    sys.modules[name] = None
del multiprocessing.context._concrete_contexts["forkserver"]
del os.fork, os.nice, os.fchmod, os.register_at_fork
"""


def run_imitation(code, *arguments):
    command = [sys.executable, "-c", PROGRAM + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_everything_but_the_service_imports():
    result = run_imitation("""
import adgrove, importlib
for module in pkgutil.walk_packages(adgrove.__path__, "adgrove."):
    if module.name.split(".")[1] not in ("service", "store", "demo", "cluster", "__main__"):
        importlib.import_module(module.name)
""")
    assert result.returncode == 0, result.stderr


def test_the_service_s_commands_say_what_they_need(run, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("adgrove.cli.service_options._IS_WINDOWS", True)
    for command in [
        "serve",
        "demo",
        "export --placement p --output log.csv",
        "backup --output a.db",
        "restore a.db",
        "move",
    ]:
        result = run(*command.split())
        assert (result.status, "needs Linux or macOS" in result.err) == (2, True)
    assert not list(tmp_path.iterdir())
