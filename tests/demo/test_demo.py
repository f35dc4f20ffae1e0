import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import httpx
import pytest

from adgrove.demo import shop

PATIENCE_S = 480  # Cold kernels on a busy machine take minutes.


@contextmanager
def demo(folder, *options, stdout=subprocess.PIPE):
    """Whatever happens, the demo and its service end, and with them any read of their output."""

    def kill():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    with subprocess.Popen(
        [sys.executable, "-m", "adgrove", "demo", *options],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(folder), "ADGROVE_ADMIN_KEY": "a-real-secret"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        watchdog = threading.Timer(PATIENCE_S, kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            kill()


def test_it_learns_fills_a_budget_and_exits(tmp_path):
    with demo(tmp_path, "--json") as process:
        output, notes = process.communicate()
    assert process.returncode == 0, notes
    result, people = json.loads(output), list(shop.visitors(12_000, 0))
    assert result["decisions"] == 12_000 + sum(bool(person.query) for person in people)
    assert result["simulated"] is True
    assert result["lift_over_control"]["low"] > 0
    assert result["lift_over_baseline"]["low"] > 0
    assert result["baseline_rate"] == pytest.approx(0.068, abs=0.02)
    left = [
        Decimal(a["daily_budget"]) - Decimal(a["billed"]) for a in result["advertisers"].values()
    ]
    assert min(left) == 0
    assert "a-real-secret" not in notes
    assert not list(tmp_path.glob("adgrove-*"))


def test_in_a_terminal_it_serves_until_ctrl_c(tmp_path):
    ours, terminal = pty.openpty()
    with (
        os.fdopen(ours, "rb") as screen,
        os.fdopen(terminal, "wb") as stdout,
        demo(tmp_path, "--visitors", "20", stdout=stdout) as process,
    ):
        stdout.close()
        assert any("Ctrl-C" in line for line in process.stderr)
        link = process.stderr.readline().strip()
        with httpx.Client(follow_redirects=True, timeout=PATIENCE_S, trust_env=False) as browser:
            assert "20 decisions and" in browser.get(link).text
        assert any(b"(simulated)" in line for line in screen)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 0
    assert not list(tmp_path.glob("adgrove-*"))


@pytest.mark.parametrize("hour", range(24))
def test_no_budget_starts_a_new_day_during_the_demo(hour):
    now_s = 1_800_000_000 + 3600 * hour
    zone = next(shop.catalog(1000, now_s))[1]["timezone"]
    assert datetime.fromtimestamp(now_s, ZoneInfo(zone)).hour == 12
