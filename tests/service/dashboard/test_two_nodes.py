"""The dashboard on two real nodes that share only PostgreSQL, behind nginx with TLS."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from ..browsers import CHROME
from ..zones import zone_at_noon
from .editing.test_edit_pages import Fields
from .test_browser import press

pytestmark = pytest.mark.parametrize("location", ["postgres"], indirect=True)

OFFER, SHOP = "placements/p/offers/a", "https://shop.example/"


@pytest.fixture
def nodes(serve_node):
    with ThreadPoolExecutor(2) as pool:
        started = list(pool.map(lambda _: serve_node(), range(2)))
    acme = {"daily_budget": "10", "pacing": "asap", "timezone": zone_at_noon()}
    started[0].ok("PUT", "advertisers/acme", acme)
    started[0].ok("PUT", "placements/p", {})
    started[0].ok("PUT", OFFER, {"advertiser": "acme", "bid": "0.30", "url": SHOP})
    return started


def test_sessions_edits_and_click_links_are_shared(nodes, eventually):
    first, second = nodes
    key = first.ok("POST", "keys", {"name": "ann", "role": "admin"})
    with httpx.Client(trust_env=False, timeout=120) as ann, ThreadPoolExecutor(8) as pool:

        def at_once(path, forms):
            urls = [f"{nodes[number % 2].url}/{path}" for number in range(len(forms))]
            answers = pool.map(lambda url, form: ann.post(url, data=form), urls, forms)
            return sorted(answer.status_code for answer in answers)

        ann.post(f"{first.url}/sign-in", data={"key": key["key"]})
        form = Fields(ann.get(f"{second.url}/{OFFER}")).sent
        assert at_once(OFFER, [form | {"bids": f"word{n} = 0.1"} for n in range(8)]) == [303] * 8
        assert len(first.ok("GET", OFFER)["bids"]) == 8
        links = [form | {"url": f"{SHOP}{number}"} for number in range(8)]
        assert at_once(OFFER, links) == [303] + [400] * 7
        new = Fields(ann.get(f"{first.url}/new-placement")).sent | {"id": "q"}
        assert at_once("new-placement", [new] * 2) == [303] * 2
        assert len(first.ok("GET", f"changes?key_id={key['id']}")["changes"]) == 8 + 1 + 1

        token = first.ok("POST", "decisions", {"placement": "p"})["offers"][0]["token"]
        clicks = pool.map(lambda node: ann.get(f"{node.url}/v1/go/{token}", headers=CHROME), nodes)
        assert all(click.headers["location"].startswith(SHOP) for click in clicks)
        assert second.ok("GET", "advertisers/acme")["billed_today"] == "0.30"
        broken = ann.get(f"{second.url}/v1/go/{token[:-1]}", headers=CHROME)
        assert "This link does not work" in broken.text

        copy = {"cookie": "; ".join(f"{name}={value}" for name, value in ann.cookies.items())}
        ann.post(f"{first.url}/sign-out", data={"form_token": form["form_token"]})
        assert ann.get(second.url, headers=copy).status_code == 303
        ann.post(f"{second.url}/sign-in", data={"key": key["key"]})
        assert ann.get(first.url).status_code == 200
        second.ok("DELETE", f"keys/{key['id']}")
        eventually(lambda: ann.get(first.url).status_code == 303)


def test_signing_in_behind_a_tls_proxy(nodes, proxy, browser):
    url = str(proxy(*nodes).base_url)
    with browser.new_context(base_url=url, ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"/{OFFER}")
        page.get_by_label("Key").fill(nodes[0].keys.admin)
        press(page, "Sign in")
        (cookie,) = context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], page.url) == (True, True, f"{url}/{OFFER}")
        page.get_by_label("Bid", exact=True).fill("0.45")
        context.clear_cookies()
        press(page, "Save")
        page.get_by_label("Key").fill(nodes[0].keys.admin)
        press(page, "Sign in")
        press(page, "Save")
        expect(page).to_have_url(f"{url}/placements/p?done=saved")
        expect(page.get_by_role("region", name="Shell commands")).to_contain_text(f"{url}/v1/")
        assert nodes[1].ok("GET", OFFER)["bid"] == "0.45"
        press(page, "Sign out")
        expect(page).to_have_url(re.compile(f"^{url}/sign-in"))
