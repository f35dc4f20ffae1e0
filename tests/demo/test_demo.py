import json
import os
import pty
import re
import signal
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import httpx
import pytest

from adgrove.demo import shop

DEMO = [sys.executable, "-m", "adgrove", "demo"]


def test_it_learns_fills_a_budget_and_exits(tmp_path):
    command = [*DEMO, "--json"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "ADGROVE_ADMIN_KEY": "a-real-secret"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    result, people = json.loads(done.stdout), list(shop.visitors(12_000, 0))
    assert result["decisions"] == 12_000 + sum(bool(person.query) for person in people)
    assert result["simulated"] is True
    assert result["lift_over_control"]["low"] > 0
    left = [
        Decimal(a["daily_budget"]) - Decimal(a["billed"]) for a in result["advertisers"].values()
    ]
    assert min(left) == 0
    assert "a-real-secret" not in done.stderr
    assert not list(tmp_path.glob("adgrove-*"))


def test_in_a_terminal_it_serves_until_ctrl_c(tmp_path):
    ours, terminal = pty.openpty()
    with subprocess.Popen(
        [*DEMO, "--visitors", "20"],
        stdout=terminal,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        try:
            assert any("Ctrl-C" in line for line in demo.stderr)
            link = demo.stderr.readline().strip()
            with httpx.Client(follow_redirects=True, trust_env=False) as browser:
                assert re.search("20 decisions and", browser.get(link).text)
            assert "(simulated)" in os.read(ours, 10_000).decode()
        finally:
            os.killpg(demo.pid, signal.SIGINT)
            os.close(ours)
            os.close(terminal)
        try:
            assert "Traceback" not in demo.communicate(timeout=30)[1]
        finally:
            demo.kill()
    assert demo.returncode == 0
    assert not list(tmp_path.glob("adgrove-*"))


@pytest.mark.parametrize("hour", range(24))
def test_no_budget_starts_a_new_day_during_the_demo(hour):
    now_s = 1_800_000_000 + 3600 * hour
    zone = next(shop.catalog(1000, now_s))[1]["timezone"]
    assert datetime.fromtimestamp(now_s, ZoneInfo(zone)).hour == 12
