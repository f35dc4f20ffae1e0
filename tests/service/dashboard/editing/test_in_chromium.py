"""The ways in which a browser can lose work."""

import re

import pytest
from playwright.sync_api import expect

from ..test_browser import press

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

OFFER = "placements/p/offers/a"


@pytest.fixture(autouse=True)
def catalog(server):
    for name in ("acme", "zenith"):
        server.ok("PUT", f"advertisers/{name}", {"daily_budget": "10"})
    server.ok("PUT", "placements/p", {})
    server.ok("PUT", OFFER, {"advertiser": "acme", "bids": {"hats": "0.10", "boots": "0.20"}})


def test_no_edit_undoes_another(page, server):
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(OFFER)
    page.get_by_label("Keyword bids").fill("hats = 0.15\nboots = 0.20")
    page.get_by_label("Bid", exact=True).fill("0.01")
    press(page, "Save")
    other.get_by_label("Keyword bids").fill("hats = 0.10\nboots = 0.25")
    (bid := other.get_by_label("Bid", exact=True)).fill("0.02")
    press(other, "Save")
    expect(bid).to_have_value("0.02")
    expect(bid).to_have_accessible_description(re.compile("someone else saved “0.01”"))
    assert server.ok("GET", OFFER)["bid"] == "0.01"
    press(other, "Save")
    saved = server.ok("GET", OFFER)
    assert (saved["bid"], saved["bids"]) == ("0.02", {"hats": "0.15", "boots": "0.25"})

    page.goto(OFFER)
    page.get_by_label("Advertiser").select_option("zenith")
    page.get_by_label("Keyword bids").fill("caps = 0.30")
    press(page, "Save")
    theirs = server.ok("PATCH", OFFER, {"advertiser": "acme", "bids": {"socks": "0.50"}})
    page.go_back()
    page.get_by_label("Link").fill("https://shop.example/socks")
    press(page, "Save")
    assert server.ok("GET", OFFER) == theirs | {"url": "https://shop.example/socks"}

    page.goto(OFFER)
    page.get_by_label("Keyword bids").fill(pasted := "red shoes\t0.40\t12")
    press(page, "Save")
    expect(page.get_by_label("Keyword bids")).to_have_value(pasted)
    expect(page.get_by_text("Line 1 has 3 columns")).to_be_visible()


def test_typing_outlives_the_session(page, server):
    page.goto(OFFER)
    page.get_by_label("Keyword bids").fill(typed := 'hats = 0.10\n"<é>" = 0.70')
    page.context.clear_cookies()
    press(page, "Save")
    for key in ("mistyped", server.keys.admin):
        page.get_by_label("Key").fill(key)
        press(page, "Sign in")
    expect(page.get_by_label("Keyword bids")).to_have_value(typed)
    assert server.keys.admin not in page.content()
    press(page, "Save")
    assert server.ok("GET", OFFER)["bids"] == {"hats": "0.10", '"<é>"': "0.70"}


def test_a_campaign_from_a_double_click_to_its_deletion(page, server, tmp_path):
    press(page, "Campaigns")
    press(page, "New campaign")
    page.get_by_label("Name").fill("spring")
    page.get_by_label("Advertiser").select_option("acme")
    page.get_by_role("checkbox", name="p").press("Space")
    press(page, "Create campaign")
    press(page, "New offer")
    page.get_by_label("Name").fill("hat")
    page.get_by_label("Bid", exact=True).fill("0.30")
    sent = []

    def lose_the_first_answer(route):
        """As when a second click overtakes the first."""
        if route.request.method == "POST":
            sent.append(route.fetch(max_redirects=0).status)
        route.continue_()

    page.route("**/new-offer", lose_the_first_answer)
    press(page, "Create offer")
    page.unroute("**/new-offer")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    assert (sent, len(server.ok("GET", "campaigns/spring/offers")["offers"])) == ([303], 1)

    rows = "".join(f"acme,spring,boot-{number:02},0.20\n" for number in range(30))
    (tmp_path / "boots.csv").write_text(f"advertiser,campaign,offer,bid\n{rows}")
    press(page, "Manage")
    page.get_by_label("File", exact=True).set_input_files(tmp_path / "boots.csv")
    press(page, "Check the file")
    press(page, "Apply these changes")

    page.goto("campaigns/spring")
    page.get_by_role("searchbox").fill("boot")
    for steps in (
        ["Find", "Next"],
        ["Pause boot-29"],
        ["boot-28", "Save"],
        ["boot-27", "Delete offer", "Delete"],
    ):
        for step in steps:
            press(page, step)
        expect(page.get_by_role("searchbox")).to_have_value("boot")
        expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(page.get_by_role("row", name="boot-29")).to_contain_text("paused")
    expect(page.get_by_role("row", name="boot-27")).to_have_count(0)

    page.set_viewport_size({"width": 360, "height": 700})
    managing = ("catalog", "credits", "new-credit", "keys", "new-key", "changes", "visitors")
    for path in ("campaigns", "campaigns/spring", "campaigns/spring/settings", OFFER, *managing):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_back_returns_to_a_trial_and_to_a_refused_form(page):
    page.goto("placements/p/playground")
    page.get_by_label("Query").fill("boots")
    press(page, "Try it")
    press(page, "Results")
    page.go_back()
    expect(page.get_by_role("heading", name="This visitor would see a")).to_be_visible()
    expect(page.get_by_label("Query")).to_have_value("boots")
    page.get_by_label("Context").fill("{oops")
    press(page, "Try it")
    press(page, "Results")
    page.go_back()
    expect(page.get_by_label("Context")).to_have_value("{oops")
