"""The service behind a real nginx, with the manual's settings."""

from urllib.parse import quote

import pytest

BROWSER = {
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "accept": "text/html",
    "accept-language": "en",
    "sec-fetch-mode": "navigate",
    "sec-fetch-dest": "document",
}


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_the_longest_ids_and_urls_work_from_decision_to_click(serve, proxy):
    proxied = proxy(serve())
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
