import html
import re

import numpy as np
import polars as pl
import pytest

import adgrove
from adgrove.evaluation.estimates.intervals import Estimate
from adgrove.reports.figures import reward_text
from adgrove.reports.glossary import LEARNERS, RULES

NASTY = '<script>alert("x")</script>'


@pytest.fixture
def log(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "<b>log.csv"
    likes, shown = rng.random((2, 1500)) < 0.5
    columns = {
        "offer": np.where(shown, NASTY, "plain"),
        "click": (rng.random(1500) < np.where(likes == shown, 0.5, 0.1)).astype(int),
        "<img src=x>": np.where(likes, "<i>", "b"),
        "age": rng.integers(18, 80, 1500),
    }
    pl.DataFrame(columns).write_csv(path)
    return [path, "--offer", "offer", "--reward", "click"]


@pytest.fixture
def market(tmp_path):
    bids, queries = tmp_path / "bids.csv", tmp_path / "queries.txt"
    rows = [(NASTY, "x", 1.0, 2), (NASTY, "y", 1.0, 2), ("b", "x", 0.9, 1.8)]
    pl.DataFrame(rows, ["advertiser", "keyword", "bid", "budget"], orient="row").write_csv(bids)
    queries.write_text("x\nx\ny\ny\n")
    return [bids, queries]


@pytest.fixture
def reported(run, tmp_path):
    """Run a command, and return its JSON and the words of its report."""

    def report(*command):
        result = run(*command, "--report", tmp_path / "report.html", "--json").json()
        page = (tmp_path / "report.html").read_text()
        assert not re.search(r"<(script|img|b|i)\b|https?:|url\(|@import|&lt;/?span", page)
        body = page.partition("<header>")[2]
        return result, " ".join(html.unescape(re.sub("<.*?>", " ", body)).split())

    return report


def test_evaluate_leads_with_the_verdict_and_holds_the_papers_table_and_figures(reported, log):
    result, words = reported("evaluate", *log)
    assert words.startswith(f"Personalizing pays {result['summary']}")
    aucs = result["offers"][NASTY]["auc"]
    assert " ".join(f"{aucs[m]:.3f}" for m in ("logistic", "forest", "boosted", "auto")) in words
    for point in result["auc_by_trees"]:
        assert f"{point['trees']} {point['neglect']:.2%}" in words
        assert f"{point['trees']} {point['auc']:.4g}" in words
    assert result["auc_by_trees"]
    assert result["segments"][0]["rule"] in words
    assert f"{100 * result['segments'][0]['gain']['value']:+.2f} points [" in words
    assert "<b>log.csv" in words


def lead(words):
    return words.partition("An adgrove report")[0]


def test_the_first_lines_say_what_was_measured_and_what_it_is_worth(reported, tmp_path):
    rows = ["mail,1"] * 600 + ["mail,0"] * 2400 + ["none,1"] * 300 + ["none,0"] * 2700
    (path := tmp_path / "log.csv").write_text("\n".join(["offer,visit", *rows]))
    command = "evaluate", path, "--offer", "offer", "--reward", "visit"
    _, words = reported(*command)
    assert "led to 'visit', over 6,000 showings" in lead(words)
    assert "'mail' gets 20.0%, against 10.0% for 'none'" in lead(words)
    assert "5.00 percentage points, or 50.0 more for every 1,000" in lead(words)
    assert "efault policy" not in words

    result, words = reported(*command, "--value", 10, "--cost", "mail=1.25")
    assert result["offers"]["mail"]["profit"]["value"] == pytest.approx(0.75)
    assert result["as_logged"] == pytest.approx(0.875)
    assert "Show everyone 'none'" in lead(words)
    assert "10 for each unit of 'visit', less the offer's cost (1.25 for 'mail')" in lead(words)
    assert re.search(r"Profit for each offer none 1 \[.*?\] mail 0.75 \[", words)
    assert "'mail' costs 1.25" in words.partition("What was assumed")[2]


def test_with_eligible_offers_the_advice_is_an_order(reported, tmp_path):
    def rows(sets, **clicks):
        return [f"{o},{int(at < n)},{sets}" for o, n in clicks.items() for at in range(500)]

    lines = rows("wine|juice|tea", wine=200, juice=100, tea=50) + rows(
        "juice|tea", juice=100, tea=50
    )
    (path := tmp_path / "log.csv").write_text("\n".join(["offer,reward,sets", *lines]))
    result, words = reported("evaluate", path, "--eligible", "sets")
    assert (result["order"], result["offers"]["wine"]["eligible"]) == (["wine", "juice"], 0.6)
    assert result["best_offer_shares"] == pytest.approx({"wine": 0.6, "juice": 0.4})
    assert "in the order 'wine', then 'juice'" in lead(words)
    assert "everyone" not in lead(words)


def test_replay_shows_each_policys_lift(reported, log):
    result, words = reported("replay", *log, "--runs", 1)
    assert words.startswith("Learning beats random offers")
    for name in result["policies"].keys() - {"random"}:
        assert f"{name} {LEARNERS[name]}" in words
        assert f"{name} {result['policies'][name]['lift_over_random']['value']:+.1%} [" in words


def test_allocate_shows_revenue_and_spend_by_rule(reported, market):
    _, words = reported("allocate", *market, "--algorithm", "greedy", "--algorithm", "msvv")
    assert words.startswith("msvv earns the most: 2.90")
    assert "greedy 2.00 (52.6%)" in words
    assert f"msvv ({RULES['msvv']}) earns 0.90 more" in lead(words)
    assert "b 1.80 0.00 0.90" in words
    assert f"{NASTY} 2.00 2.00 2.00" in words


def test_allocate_states_what_it_assumed_and_noted(reported, market):
    market[0].write_text("Bids\nadvertiser,keyword,bid,budget\na,x,1,2\na,x,1,\nb,y,,\n")
    selling = "--slots", 2, "--position-weights", "1,0.6", "--pricing", "second"
    result, words = reported(
        "allocate", *market, *selling, "--default-budget", 7, "--default-bid", 1
    )
    assumed, _, notes = words.partition("What was assumed")[2].partition("Notes on the data")
    assert assumed.strip() == " ".join(result["assumptions"])
    for term in ("2 slots, at 100%, 60%", "Second price", "default budget, 7.00", "default bid, 1"):
        assert term in assumed
    assert "merged 1 repeated rows" in notes
    assert "line 1" in notes


@pytest.mark.parametrize("command", ["evaluate", "replay"])
def test_a_log_with_no_clicks_has_a_report_too(reported, tmp_path, command):
    (path := tmp_path / "log.csv").write_text("offer,click\n" + "a,0\nb,0\n" * 100)
    _, words = reported(command, path, "--offer", "offer", "--reward", "click")
    assert words.startswith("Too little data")


A4_INSIDE_MARGINS = {"width": 640, "height": 970}  # CSS pixels, with margins of 20 mm.
PAST_THE_EDGE = """() => [...document.querySelectorAll("th, td, .value, .name, p, dd, li")]
    .filter(cell => cell.getBoundingClientRect().right > innerWidth + 1
        || cell.scrollWidth > cell.clientWidth + 1)
    .map(cell => cell.textContent)"""


@pytest.mark.parametrize("command", ["evaluate", "replay", "allocate"])
def test_on_a4_no_figure_is_cut_and_no_row_is_folded(browser, reported, tmp_path, market, command):
    names = [f"a_long_name_with_no_space_to_break_at_{number:02}" for number in range(20)]
    if command == "allocate":
        bids = {"advertiser": names, "keyword": "x", "bid": 9e7, "budget": 9e8}
        pl.DataFrame(bids).write_csv(market[0])
        market[1].write_text("x\n" * 300)
        reported(command, *market)
    else:
        amounts = np.random.default_rng(0).exponential(1e5, 800)
        pl.DataFrame({"offer": names * 40, names[0]: amounts}).write_csv(tmp_path / "log.csv")
        options = ["--runs", 1] if command == "replay" else ["--cost", f"{names[0]}=1234.5"]
        reported(command, tmp_path / "log.csv", "--reward", names[0], *options)
    with browser.new_context(viewport=A4_INSIDE_MARGINS) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        rows, shown = (page.locator(f"section > .scroll tr{only}") for only in ("", ":visible"))
        if command != "replay":
            assert shown.count() < rows.count()
            page.get_by_text(re.compile(r"Show \d+ more")).click()
            assert shown.count() == rows.count()
            page.reload()
        page.emulate_media(media="print")
        assert shown.count() == rows.count()
        assert page.evaluate(PAST_THE_EDGE) == []


def test_small_rates_keep_three_digits():
    assert (
        reward_text(Estimate(0.000213, 0.000198, 0.00023), "rate") == "0.0213% [0.0198%, 0.0230%]"
    )


def test_a_report_never_replaces_an_input(run, log, market):
    for command in (["evaluate", *log], ["replay", *log], ["allocate", *market]):
        before = command[1].read_bytes()
        done = run(*command, "--report", command[1])
        assert (done.status, command[1].read_bytes()) == (2, before)
        assert "also an input" in done.err


def test_a_notebook_gets_a_fragment(market):
    shown = adgrove.allocate(*market)._repr_html_()
    assert "<svg" in shown
    assert "<html" not in shown
    assert "<script" not in shown


def test_only_results_have_reports(tmp_path):
    with pytest.raises(adgrove.AdgroveError, match="evaluate, replay or allocate"):
        adgrove.write_report({}, tmp_path / "report.html")
