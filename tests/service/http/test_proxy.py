"""The service behind a real nginx, with the manual's settings."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from ..database import free_port, program

MANUAL = Path(__file__).parents[3] / "docs" / "deployment.md"
BROWSER = {
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "accept": "text/html",
    "accept-language": "en",
    "sec-fetch-mode": "navigate",
    "sec-fetch-dest": "document",
}


@pytest.fixture
def proxied(serve, tmp_path, eventually):
    """A client of nginx. Only the addresses differ from the manual's, and there is no TLS."""
    nginx, server, port = program("nginx"), serve(), free_port()
    settings = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    settings = re.sub(r"server [\d.]+:8000", f"server 127.0.0.1:{server.port}", settings)
    settings = re.sub(r"ssl_cert.*", "", settings).replace("443 ssl", f"127.0.0.1:{port}")
    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"):
        settings += f"{kind}_temp_path {kind};"
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
        f"http {{ access_log off; {settings} }}"
    )
    command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    how = {"headers": server.http.headers, "timeout": 60, "trust_env": False}

    def is_up():
        assert process.poll() is None
        with suppress(httpx.ConnectError):
            return client.get("/healthz")

    with (
        subprocess.Popen(command) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", **how) as client,
    ):
        try:
            eventually(is_up)
            yield client
        finally:
            process.terminate()


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_longest_ids_and_urls_work_from_decision_to_click(proxied):
    name, site = "\N{GRINNING FACE}" * 200, "https://shop.example/"
    offer = f"/v1/placements/{name}/offers/{name}"
    proxied.put(f"/v1/placements/{name}", json={}).raise_for_status()
    for url in (site.ljust(4100, "a"), site.ljust(8000, "a"), site + "é" * 1329):
        proxied.put(offer, json={"url": url}).raise_for_status()
        token = proxied.post("/v1/decisions", json={"placement": name}).json()["offers"][0]["token"]
        answer = proxied.get(f"/v1/go/{token}", headers=BROWSER)
        assert (answer.status_code, answer.headers.get("location")) == (302, quote(url, ":/"))
    for route, more in (("clicks", {}), ("impressions", {}), ("rewards", {"amount": "1"})):
        assert proxied.post(f"/v1/{route}", json={"token": token, **more}).status_code == 200
    assert proxied.delete(f"/v1/visitors/{name * 10}").status_code == 200
    refusal = proxied.put(offer, json={"url": site + "é" * 1330})
    assert (refusal.status_code, "8,000" in refusal.text) == (400, True)
