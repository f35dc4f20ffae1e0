"""A catalog's spreadsheet is saved whole or not at all, and downloads in the same form."""

import io
from datetime import date

import pytest
import xlsxwriter

from adgrove.store.backend import StoreUnavailable
from adgrove.store.bulk import steps, uploading

HEADER = "advertiser,daily budget,campaign,placement,offer,keyword,match type,bid\n"
SHEET = f"""{HEADER}acme,50,spring,p,boots,rain boots,phrase,0.40
acme,,spring,p,boots,red boots,Broad,0.30
acme,,spring,q,boots,free,negative,
acme,,spring,,,-used,,
acme,,spring,,007,,,0.25
zenith,7.5,,p; q,hat,,,0.10
,,,p,house,,,
"""


@pytest.fixture
def shop(site):
    for name in "pq":
        site.ok("PUT", f"placements/{name}", {"control": 0})
    return site


def send(site, text, query=""):
    return site.call("POST", f"/v1/catalog{query}", text.encode() if type(text) is str else text)


def stored(site):
    tables = ("advertisers", "campaigns", "campaign_placements", "campaign_offers", "offers")
    with site.store.read() as db:
        return [sorted(db.rows(f"SELECT * FROM {name}")) for name in (*tables, "ledger", "changes")]


def test_a_dry_run_shows_what_the_upload_then_does(shop):
    before = stored(shop)
    dry = send(shop, SHEET, "?dry_run=true").json()
    assert stored(shop) == before
    assert dry["added"] == {"advertisers": 2, "campaigns": 1, "offers": 5, "keywords": 4}
    assert send(shop, SHEET).json() == dry | {"dry_run": False}
    assert shop.ok("GET", "changes")["changes"][0]["items"] == dry["changes"]
    campaign = shop.ok("GET", "campaigns/spring")
    assert (campaign["placements"], campaign["negative"]) == (["p", "q"], ["+used"])
    assert shop.ok("GET", "advertisers/zenith")["daily_budget"] == "7.50"
    assert shop.ok("GET", "placements/p/offers/house")["advertiser"] is None

    def price(query, offer="boots"):
        shown = shop.decide(placement="q", query=query, eligible=[offer])["offers"]
        return shown and shown[0]["price"]

    queries = ("big rain boots", "boots in red", "free rain boots", "used rain boots", "socks")
    assert list(map(price, queries)) == ["0.40", "0.30", [], [], []]
    assert [price("socks", "007"), price("socks", "hat")] == ["0.25", "0.10"]


def test_what_the_file_does_not_mention_stays(shop):
    send(shop, SHEET)
    kept = {"cap": {"count": 2, "per_s": 60.0}, "url": "https://a.example", "paused": True}
    bids = {'"Rain Boots"': "0.4", "hats": "0.2"}
    shop.ok("PATCH", "campaigns/spring/offers/boots", kept | {"bids": bids})
    shop.ok("PATCH", "advertisers/acme", {"timezone": "Asia/Tokyo"})
    shop.ok("PATCH", "campaigns/spring", {"total_budget": "900"})
    done = send(shop, f"{HEADER}acme,60,spring,p,boots,rain boots,phrase,0.45\n").json()
    assert done["changed"] == {"advertisers": 1, "campaigns": 0, "offers": 1, "keywords": 1}
    assert done["changes"][0]["old"] == {"daily_budget": "50.00"}
    boots = shop.ok("GET", "campaigns/spring/offers/boots")
    assert boots == boots | kept | {"bids": bids | {'"Rain Boots"': "0.45"}, "negative": ["+free"]}
    assert shop.ok("GET", "advertisers/acme")["timezone"] == "Asia/Tokyo"
    campaign = shop.ok("GET", "campaigns/spring")
    assert (campaign["placements"], campaign["total_budget"]) == (["p", "q"], "900.00")


def test_a_download_uploads_with_no_change_and_rebuilds_the_catalog(shop):
    shop.ok("PUT", "placements/a, b", {})
    shop.advertise("=1+1", "1.125", timezone="Europe/Paris", paused=True)
    terms = {"charge": "thousand", "ends": "2030-12-24", "negative": ["free", '"for kids"', "[-x]"]}
    shop.ok("PUT", "campaigns/@c", {"advertiser": "=1+1", "placements": ["a, b", "q"], **terms})
    keywords = ["[-free]", "+c++ +book", '"Café"', "[[]]", "n/a", "007", "=a", "a,b;c", "[--]"]
    offer = {"bids": dict.fromkeys(keywords, "2.125"), "starts": "2030-01-01 00:00:00"}
    offer |= {"payload": "-x\ny", "attributes": {"é": [1, 2]}, "url": "https://a.example/?a=1,2"}
    shop.ok("PUT", "campaigns/@c/offers/-1", offer)
    shop.ok("PUT", "placements/p/offers/null", {"value": "0.3", "payload": 0})
    shop.ok("PUT", "placements/p/offers/Total", {"advertiser": "=1+1", "bid": "1.125"})
    before, file = stored(shop), shop.call("GET", "/v1/catalog").content
    assert not any(f"{start}{sign}".encode() in file for start in ",\n" for sign in "=+-@")
    again = send(shop, file).json()
    assert again["unchanged"] == {"advertisers": 1, "campaigns": 1, "offers": 3, "keywords": 12}
    assert (stored(shop), again["notes"]) == (before, [])
    shop.ok("DELETE", "advertisers/=1+1")
    shop.ok("DELETE", "placements/p/offers/null")
    assert send(shop, file).json()["added"] == again["unchanged"]
    assert shop.call("GET", "/v1/catalog").content == file


@pytest.mark.parametrize(
    ("row", "column", "cause"),
    [
        ("acme,,spring,p,x,,,cheap", "bid", "not a number"),
        ("acme,,spring,p,x,,,-1", "bid", "negative"),
        ("acme,,spring,p,x,,,", "bid", "no bid"),
        ("acme,,spring,p,x,hats,exact,", "bid", "missing"),
        ("acme,,spring,p,x,hats,fuzzy,1", "match type", "not exact"),
        ("acme,,spring,p,x,[hats],broad,1", "keyword", "marks"),
        ("acme,,spring,p,boots,rain boots,phrase,0.41", "bid", "line 2"),
        ("acme,51,,,,,,", "daily budget", "line 2"),
        ("acne,,other,p,x,,,1", "daily budget", "Did you mean 'acme'"),
        ("ACME,50,other,p,x,,,1", "advertiser", "nearly 'acme'"),
        ("acme,,Spring,p,x,,,1", "campaign", "nearly 'spring'"),
        ("acme,,spring,home,x,,,1", "placement", "no placement 'home'"),
        ("acme,,other,,x,,,1", "placement", "needs this"),
        ("zenith,,spring,p,x,,,1", "advertiser", "line 2"),
        ("acme,,spring,p,a/b,,,1", "offer", "path"),
        ("acme,,spring,p,4.00638E+12,,,1", "offer", "rounded"),
        ("acme,,spring,p,,hats,,1", "offer", "missing"),
        (",,,p,x,,,1", "advertiser", "no advertiser"),
    ],
)
def test_a_bad_row_names_its_line_and_column_and_nothing_is_saved(shop, row, column, cause):
    before, answer = stored(shop), send(shop, f"{SHEET}{row}\n")
    assert (answer.status, stored(shop)) == (400, before)
    assert answer.message.startswith(f"The file, line 9, column {column!r}"), answer.message
    assert cause in answer.message


def test_limits_that_depend_on_the_store_are_checked_first(shop):
    send(shop, f"{HEADER[:-1]},charge\nacme,5,cpm,q,x,,,2,Thousand\n")
    shop.ok("PATCH", "campaigns/cpm/offers/x", {"min_share": 0.6})
    shop.ok("PUT", "placements/p/offers/house", {"min_share": 0.6})
    before = stored(shop)
    for rows, cause in {
        "acme,9,cpm,,x,a,,1\nacme,,cpm,,x,b,,0.0001\n": "line 3, column 'bid'",
        "acme,9,cpm,p,,,,\n": "line 2, column 'placement': The minimum shares",
        "zenith,9,cpm,q,,,,\n": "belong to 'acme'",
    }.items():
        assert cause in send(shop, HEADER + rows).message
    assert stored(shop) == before


def test_a_workbook_with_a_title_numbers_and_dates(shop):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Spring bids"])
        sheet.write_row(
            2, 0, ["Advertiser", "Daily Budget", "Placement", "Offer", "Max. CPC", "Ends"]
        )
        sheet.write_row(3, 0, ["acme", 1200, "p", 4006381333931, 0.1 + 0.2])
        sheet.write_datetime(3, 5, date(2030, 12, 24), book.add_format({"num_format": "d/m/yy"}))
    assert send(shop, file.getvalue()).status == 200
    offer = shop.ok("GET", "placements/p/offers/4006381333931")
    assert (offer["bid"], offer["ends"]) == ("0.30", "2030-12-24")


@pytest.mark.parametrize("then", ["restart", "change"])
def test_an_upload_that_is_cut_off_is_finished_first(shop, new_site, monkeypatch, then):
    def fail(_):
        raise StoreUnavailable("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(uploading, "_STEP", 1)
        patch.setattr(steps.time, "sleep", fail)
        assert send(shop, SHEET).status == 503
    if then == "restart":
        new_site()
    else:
        shop.ok("PATCH", "placements/p/offers/hat", {"url": "https://a.example"})
    assert send(shop, SHEET, "?dry_run=true").json()["changes"] == []


def test_a_change_made_while_planning_is_kept(shop, monkeypatch):
    send(shop, SHEET)
    pack, sql = steps.packed, "UPDATE offers SET revision = 999, settings = ? WHERE id = 'house'"

    def meddle(made):
        monkeypatch.setattr(steps, "packed", pack)
        with shop.store.write("books") as db:
            db.run(sql, '{"paused": true}')
            db.run("UPDATE counters SET value = 999 WHERE name = 'catalog_revision'")
        return pack(made)

    monkeypatch.setattr(steps, "packed", meddle)
    assert send(shop, "placement,offer,value\np,house,0.5\n").status == 200
    house = shop.ok("GET", "placements/p/offers/house")
    assert (house["value"], house["paused"]) == ("0.50", True)


def test_the_command_sends_a_large_file_to_a_running_service(serve, run, tmp_path, monkeypatch):
    server, file = serve(), tmp_path / "bids.csv"
    server.ok("PUT", "placements/p", {})
    monkeypatch.setenv("ADGROVE_ADMIN_KEY", server.keys.admin)
    rows = "".join(f"s{n % 7},9,c{n % 7},p,o{n // 2},word {n % 2},exact,0.2\n" for n in range(2000))
    file.write_text(f"{HEADER}{rows}s0,,c0,p,x,,,cheap\n")
    assert "bids.csv, line 2002, column 'bid'" in run("upload", file, "--url", server.url).err
    file.write_text(HEADER + rows)
    assert run("upload", file, "--url", server.url, "--json").json()["added"]["keywords"] == 2000
    request = {"placement": "p", "query": "word 1", "eligible": ["o999"]}
    assert server.ok("POST", "decisions", request)["offers"][0]["price"] == "0.20"
