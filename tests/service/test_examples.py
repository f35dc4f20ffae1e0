import html
import os
import re
import runpy
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest

from adgrove.service.config import Keys

from .browsers import CHROME

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_steps_of_going_live(serve, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = serve("--data", "adgrove-data", keys=Keys("", ""))
    page = (EXAMPLES.parent / "docs" / "service.md").read_text()
    page = page.replace("http://127.0.0.1:8000", server.url).replace(
        "timeout_s=0.2", "timeout_s=60"
    )
    training, _, *rest = re.findall(r"```sh\n(.*?)```", page, re.S)
    calls = [block for block in rest if not block.startswith("adgrove export")]
    for line in training.replace("simulate", "simulate --rows 2000").splitlines():
        assert run(*line.split()[1:]).status == 0
    no_proxy = os.environ | {"no_proxy": "127.0.0.1"}
    subprocess.run(["bash", "-ec", "\n".join(calls)], check=True, env=no_proxy)
    keys = dict(re.findall(r"(ADGROVE_\w+)=(\w+)", Path("adgrove-data/keys.env").read_text()))
    monkeypatch.setenv("ADGROVE_API_KEY", keys["ADGROVE_API_KEY"])
    exec(re.search(r"```py\n(.*?)```", page, re.S)[1] + "client.close()", {})
    server.http.headers["authorization"] = f"Bearer {keys['ADGROVE_ADMIN_KEY']}"
    stats = server.ok("GET", "placements/home/stats")
    assert (stats["decisions"], stats["clicks"]) == (2, 1)
    assert server.ok("GET", "placements/home")["model_version"] == 1


def test_the_shop_reports_clicks_hides_its_keys_and_outlives_the_service(
    serve, eventually, tmp_path
):
    server, log = serve(), tmp_path / "shop.log"
    keys = {"ADGROVE_API_KEY": server.keys.api, "ADGROVE_ADMIN_KEY": server.keys.admin}
    command = [sys.executable, EXAMPLES / "shop.py", "--service", server.url, "--port", "0"]
    stats = partial(server.ok, "GET", "placements/shop-banner/stats")
    with log.open("w") as file:
        shop = subprocess.Popen(command, stderr=file, env=os.environ | keys)
    try:
        url = eventually(lambda: re.search(r"running on (http\S+)", log.read_text()))[1]
        with httpx.Client(base_url=url, headers=CHROME, timeout=120, trust_env=False) as visitor:
            # A slow answer gets the fallback, which has no token.
            found = eventually(lambda: re.search(r'href="(.*?token=[^"]+)"', visitor.get("/").text))
            home, link = found.string, html.unescape(found[1])
            robot, before = {"user-agent": "curl/8.5.0"}, stats()
            assert 'token="' in visitor.get("/", headers=robot).text
            assert visitor.get(link, headers=robot).is_success
            assert visitor.get(link, headers={"sec-purpose": "prefetch"}).status_code == 503
            assert (stats()["decisions"], stats()["clicks"]) == (before["decisions"], 0)
            assert visitor.get(link).is_success
            assert not any(key in home for key in keys.values())
            eventually(lambda: stats()["clicks"] == 1)
            server.ok("DELETE", "placements/shop-banner")
            assert "New running shoes" in visitor.get("/").text
            eventually(lambda: "no placement" in visitor.get("/").text + log.read_text())
            server.kill()
            assert "New running shoes" in visitor.get("/").text
            assert visitor.get(link).is_success
    finally:
        shop.kill()
        shop.wait()


@pytest.fixture(params=["public", "simulated"])
def open_bandit_log(request, tmp_path):
    if request.param == "public":
        return request.getfixturevalue("public_data") / "logs" / "obd_random_men.csv.gz"
    rng, path = np.random.default_rng(0), tmp_path / "men.csv"
    columns = {
        "timestamp": ["2019-11-24 00:03:13.442536+00:00"] * 900,
        "item_id": rng.integers(3, size=900),
        "click": (np.arange(900) % 100 == 0).astype(int),
        "propensity_score": [1 / 3] * 900,
        "user_feature_0": rng.choice(["a", "b"], 900),
    }
    pl.DataFrame(columns).write_csv(path)
    return path


def test_the_open_bandit_example_finds_too_little_data(
    open_bandit_log, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["open_bandit.py", str(open_bandit_log)])
    runpy.run_path(str(EXAMPLES / "open_bandit.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("Too little data")
    assert "<h1>Too little data" in (tmp_path / "open-bandit.html").read_text()
