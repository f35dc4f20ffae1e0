"""The real service in a real browser."""

import json
import os
import re
import subprocess

from playwright.sync_api import expect

import adgrove

PATIENCE_S = 120  # Only a hang should run out of it, however busy the machine.
expect.set_options(timeout=1000 * PATIENCE_S)


def press(page, name):
    control = page.get_by_role("link", name=name, exact=True)
    with page.expect_navigation():
        control.or_(page.get_by_role("button", name=name, exact=True)).press("Enter")


def test_the_first_visit_leads_to_a_decision_and_to_a_paid_offer(page, server):
    keys = {"ADGROVE_API_KEY": server.keys.api, "ADGROVE_ADMIN_KEY": server.keys.admin}
    script = page.get_by_role("region", name="Shell commands").inner_text()
    environment = os.environ | keys | {"no_proxy": "*"}
    answers = subprocess.check_output(["bash", "-ec", script], env=environment, timeout=PATIENCE_S)
    decision = json.loads(answers[answers.rindex(b'{"id"') :])
    assert decision["offers"][0]["offer"] in ("shoes", "hats")

    press(page, "Advertisers")
    press(page, "New advertiser")
    page.get_by_label("Name").fill("acme")
    page.get_by_label("Daily budget").fill("ten")
    press(page, "Create advertiser")
    budget = page.get_by_label("Daily budget")
    expect(budget).to_be_focused()
    expect(budget).to_have_accessible_description(re.compile("must be a number"))
    budget.fill("10")
    press(page, "Create advertiser")
    press(page, "Change budget")
    server.ok("PUT", "advertisers/acme", {"daily_budget": "10", "pacing": "asap"})
    budget.fill("25.50")
    press(page, "Save")
    saved = server.ok("GET", "advertisers/acme")
    assert (saved["daily_budget"], saved["pacing"]) == ("25.50", "asap")

    press(page, "Placements")
    press(page, "home")
    press(page, "New offer")
    page.get_by_label("Name").fill("<b>boots")
    page.get_by_label("Advertiser").select_option("acme")
    page.get_by_label("Keyword bids").fill("hiking boots = 0.40\nwellies = 0.10")
    press(page, "Create offer")
    offer = server.ok("GET", "placements/home/offers/<b>boots")
    assert offer["bids"] == {"hiking boots": "0.40", "wellies": "0.10"}
    press(page, "Pause hats")

    press(page, "Playground")
    expect(page.get_by_label("Context")).to_have_value('{"country": "FR"}')
    page.get_by_label("Query").fill("Hiking boots")
    press(page, "Try it")
    expect(page.get_by_role("row", name="<b>boots")).to_contain_text("Shown")
    expect(page.get_by_role("row", name="<b>boots")).to_contain_text("100.00%")
    expect(page.get_by_role("row", name="shoes")).to_contain_text(
        "with a bid or a value come first"
    )
    expect(page.get_by_role("row", name="hats")).to_contain_text("Paused")
    assert server.ok("GET", "placements/home/stats")["decisions"] == 1

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("", "placements/home", "placements/home/settings", "advertisers/acme"):
        page.goto(f"/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

    press(page, "Sign out")
    page.goto("/advertisers")
    expect(page.get_by_label("Key")).to_be_visible()


def test_rolling_back_changes_what_is_served(page, server):
    server.ok("PUT", "placements/p", {})
    for liked in ("a", "b"):
        server.ok("PUT", f"placements/p/offers/{liked}", {})
        policy, shown = adgrove.Policy(["a", "b"], model="rates"), ["a", "b"] * 100
        policy.learn([{}] * 200, shown, [int(offer == liked) for offer in shown])
        server.http.put("/v1/placements/p/model", content=policy.to_bytes()).raise_for_status()

    def favorite():
        explained = server.ok("POST", "decisions", {"placement": "p", "explain": True})["explain"]
        return max(explained, key=lambda offer: explained[offer]["rate"])

    assert favorite() == "b"
    page.goto("/placements/p/models")
    press(page, "Roll back (version 1)")
    expect(page.get_by_role("row", name="Version 1 live, pinned")).to_be_visible()
    assert favorite() == "a"
    press(page, "Unpin")
    assert server.ok("GET", "placements/p")["model_pinned"] is False
