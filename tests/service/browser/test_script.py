"""`/adgrove.js` and the static example, in Chromium, on another site than the service's."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from ..http.test_click_links_in_chromium import AGENT, serving

EXAMPLE = (Path(__file__).parents[3] / "examples" / "static_page.html").read_text()
OWN = "Our spring sale"
MARKUP = "<img src=x onerror=\"document.title='run'\">Boots"

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


@pytest.fixture
def shop(browser, serve):
    server, pages = serve(), {}
    with serving(pages) as address, browser.new_context(user_agent=AGENT) as context:
        address = address.replace("127.0.0.1", "localhost")
        key = server.ok("POST", "keys", {"name": "web", "role": "browser", "origins": [address]})
        server.ok("PUT", "advertisers/x", {"daily_budget": "10", "pacing": "asap"})
        server.ok("PUT", "placements/home", {"holdout": 0})
        offer = {"advertiser": "x", "bid": "0.30", "url": f"{address}/boots"}
        server.ok("PUT", "placements/home/offers/boots", offer | {"payload": {"title": MARKUP}})
        text = EXAMPLE.replace("http://127.0.0.1:8000", server.url)
        text = text.replace("BROWSER_KEY", key["key"])
        pages["/hasty"] = text
        pages["/"] = text = text.replace(" defer", ' data-timeout="60000" defer')
        pages["/long"] = text.replace("</h1>", '</h1><div style="height: 5000px"></div>')
        context.set_default_timeout(60_000)
        page = context.new_page()

        def visit(path="/"):
            """Return the request that the page made."""
            with page.expect_response("**/v1/decisions") as decided:
                page.goto(address + path)
            return decided.value.request.post_data_json

        def totals(offer):
            own = server.ok("GET", "placements/home/stats")["offers"][offer]
            return own["confirmed"], own["clicks"], own["billed"]

        yield SimpleNamespace(server=server, page=page, address=address, visit=visit, totals=totals)


def test_the_example_shows_confirms_clicks_and_remembers_only_when_allowed(shop, eventually):
    page, server = shop.page, shop.server
    assert len(server.http.get("/adgrove.js").content) < 4000
    asked = shop.visit("/long")
    assert "visitor" not in asked and asked["confirm_shown"]
    link = page.get_by_role("link", name="Boots")
    assert (link.inner_text(), page.locator("img").count()) == (MARKUP, 0)
    page.wait_for_timeout(300)
    assert shop.totals("boots") == (0, 0, "0.00")
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    link.scroll_into_view_if_needed()
    eventually(lambda: shop.totals("boots")[0] == 1, 30)
    link.click()
    page.get_by_role("heading", name="Arrived").wait_for()
    assert shop.totals("boots") == (1, 1, "0.30")

    shop.visit()
    page.get_by_role("button", name="Remember me").click()
    assert shop.visit()["visitor"] == shop.visit()["visitor"]
    page.get_by_role("button", name="Forget me").click()
    assert "visitor" not in shop.visit()
    assert page.evaluate("localStorage.length") == 0

    server.ok("PATCH", "placements/home", {"holdout": 1})  # The page's own link is measured too.
    shop.visit()
    eventually(lambda: shop.totals("page/1")[0] == 1, 30)
    page.get_by_role("link", name=OWN).click()
    page.get_by_role("heading", name="Arrived").wait_for()
    eventually(lambda: shop.totals("page/1") == (1, 1, "0.00"), 30)


def test_the_page_s_own_content_stays_when_the_service_refuses_is_slow_or_is_down(shop):
    page, errors = shop.page, []
    page.on("pageerror", errors.append)

    def keeps_its_own(path, warning):
        with page.expect_console_message(lambda message: warning in message.text):
            page.goto(shop.address + path)
        return page.locator("[data-adgrove]").inner_text().strip() == OWN

    shop.server.ok("PATCH", "placements/home/offers/boots", {"payload": None})
    assert keeps_its_own("/", "fills no field")
    shop.server.ok("DELETE", "placements/home")
    assert keeps_its_own("/", "no such placement")
    (worker,) = shop.server.workers()
    worker.suspend()  # The script is in the browser's cache by now.
    assert keeps_its_own("/hasty", "TimeoutError")
    shop.server.kill()
    assert keeps_its_own("/", "Failed to fetch")
    assert errors == []
