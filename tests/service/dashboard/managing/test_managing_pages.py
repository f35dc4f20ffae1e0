import re

import pytest

from adgrove.store.catalog import changes
from adgrove.store.catalog.settings import OfferSettings

from ..editing.test_edit_pages import Fields, opened
from ..test_pages import Reader, errors, words

SHEET = (
    "advertiser,daily budget,campaign,placement,offer,keyword,match type,bid\n"
    "zenith,20.00,spring,p,boots,rain boots,phrase,0.40\n"
)


@pytest.fixture
def reader(site):
    site.advertise("acme", "5.00")
    site.place({"a": {"advertiser": "acme", "bid": "0.30"}})
    return Reader(site).sign_in()


def test_a_key_is_shown_once_works_and_is_revoked(site, reader, clock):
    form = opened(reader, "/new-key") | {"name": "till", "role": "decide"}
    pages = [reader.post("/new-key", **form) for _ in range(2)]  # A double click.
    (secret,) = {re.search(r"adgrove_decide_\w{40}", page.text)[0] for page in pages}
    assert pages[0].headers["cache-control"] == "no-store"
    (key,) = [key for key in site.ok("GET", "keys")["keys"] if key["name"] == "till"]
    assert site.call("POST", "/v1/decisions", {"placement": "p"}, secret).status == 200
    clock.now_s += 10
    later = [reader.post("/new-key", **form), reader.send("GET", "/keys")]
    assert "only once" in words(later[0])
    assert not any(secret in page.text for page in [*later, reader.send("GET", "/changes")])
    assert "Revoke key till?" in reader.words(f"/keys/{key['id']}/revoke")
    assert [reader.post(f"/keys/{key['id']}/revoke").status_code for _ in range(2)] == [303, 303]
    clock.now_s -= 10
    assert reader.post("/new-key", **form).status_code == 400
    assert site.call("POST", "/v1/decisions", {"placement": "p"}, secret).status == 401
    assert "origins" in errors(reader.post("/new-key", name="page", role="browser"))


def test_the_log_shows_who_changed_what_and_goes_back(site, reader):
    for cents in range(31, 61):
        reader.post("/placements/p/offers/a", bid=f"0.{cents}")
    page = reader.send("GET", "/changes")
    assert "ADGROVE_ADMIN_KEY 2025-06-02 08:00:00 UTC" in words(page)
    assert "Changed offer p/a bid: 0.59 to 0.60" in words(page)
    older = reader.words(re.search(r'href="([^"]*)">Older', page.text)[1])
    assert "0.34 to 0.35" in older and "New advertiser acme" in older and "0.36" not in older
    assert reader.send("GET", "/changes?key_id=x").status_code == 400


def test_a_credit_is_given_once_and_never_above_the_bill(site, reader):
    site.click(site.token())
    site.click(token := site.token())
    form = opened(reader, "/new-credit?advertiser=acme") | {"reason": "Sorry", "amount": "0.61"}
    assert "above the charge" in errors(reader.post("/new-credit", **form))["amount"]
    for _ in range(2):
        assert reader.post("/new-credit", **form | {"amount": "0.10"}).status_code == 303
    reader.post("/new-credit", **opened(reader, "/new-credit") | {"reason": "Bot", "token": token})
    assert [own["amount"] for own in site.ok("GET", "credits")["credits"]] == ["0.10", "0.30"]
    assert "Bot 2025-06-02 0.30 acme Sorry 2025-06-02 0.10" in reader.words("/credits")
    assert "None has been given" in reader.words("/credits?advertiser=other")


def test_erasing_a_visitor_logs_no_id(site, reader):
    decision = site.decide(visitor="ann/7", context={"city": "Lyon"})["id"]
    assert "this visitor: 1." in reader.words(
        reader.post("/visitors", visitor="ann/7").headers["location"]
    )
    logged = site.ok("GET", f"decisions/{decision}")
    assert (logged["visitor"], logged["context"]) == (None, None)
    site.ok("POST", "placements/p/train")
    log = reader.words("/changes")
    assert "Erased a visitor in the dashboard" in log and "Asked to train p through the API" in log
    assert not any(raw in log for raw in ("ann/7", "POST", "PUT", "/v1"))


def test_a_file_changes_nothing_until_it_is_applied(site, reader):
    def checked(text):
        files = {"file": ("spring.csv", text.encode())}
        return reader.send("POST", "/catalog", data=opened(reader, "/catalog"), files=files)

    assert "spring.csv, line 2" in words(checked(SHEET.replace("0.40", "lots")))
    assert "not empty" in errors(checked(""))["file"]
    dry_run = checked(SHEET)
    assert "Advertisers 1 0 0 Campaigns 1 0 0 Offers 1 0 0 Keywords 1 0 0" in words(dry_run)
    assert site.ok("GET", "campaigns") == {"campaigns": []}
    damaged = Fields(dry_run).sent | {"carried": "AAAA"}
    assert "damaged" in errors(reader.post("/catalog", **damaged))["file"]
    assert "spring.csv is applied" in words(reader.post("/catalog", **Fields(dry_run).sent))
    assert site.ok("GET", "campaigns/spring/offers/boots")["bids"] == {'"rain boots"': "0.40"}
    assert "The catalog matches" in words(checked(reader.send("GET", "/catalog.csv").text))


def test_a_file_s_name_keeps_its_quotes(reader):
    files = {"file": ('the "spring" sale.csv', SHEET.encode())}
    dry_run = reader.send("POST", "/catalog", data=opened(reader, "/catalog"), files=files)
    assert 'What the "spring" sale.csv would change' in words(dry_run)


def test_a_campaign_s_offers_are_searched_and_paged_in_the_store(site, reader):
    site.ok("PUT", "campaigns/c", {"advertiser": "acme", "placements": ["p"]})
    for name in [*(f"Hat {number:02}" for number in range(30)), "50%_off!"]:
        site.ok("PUT", f"campaigns/c/offers/{name}", {"bid": "1"})

    def listed(query):
        return re.findall(r"(Hat \d+|50%_off!) 1.00", reader.words(f"/campaigns/c?{query}"))

    assert listed("find=hat&page=9") == [f"Hat {number}" for number in range(25, 30)]
    assert listed("find=%25") == listed("find=_") == listed("find=!") == ["50%_off!"]
    assert listed("find=%00") == []


def test_the_playground_takes_candidates_and_a_baseline(site, reader):
    for name, settings in {"b": {}, "c": {"paused": True}}.items():
        site.ok("PUT", f"placements/p/offers/{name}", settings)

    def tried(**form):
        return reader.words(reader.post("/placements/p/playground", **form).headers["location"])

    page = tried(eligible='{"offer": "b", "relevance": 0.5}\nnone', baseline="own")
    assert "This visitor would see b A visitor in the holdout (10.0%) would see own" in page
    assert "Not in this placement: none." in page
    assert "would see a, b A visitor in the holdout (10.0%) would see b ." in tried(
        slots="2", baseline="c\nb"
    )
    large = reader.post("/placements/p/playground", context=f'{{"a": "{"x" * 5000}"}}')
    assert "would see a" in words(large)
    assert site.ok("GET", "placements/p/stats")["decisions"] == 0


def test_a_trial_on_a_large_catalog_lists_the_winner_and_the_likeliest(site, reader):
    offers = {f"o{number}": OfferSettings(paused=number < 300) for number in range(2000)}
    site.run(
        site.worker.change(changes.write_offers, "p", offers | {"a": OfferSettings(paused=True)})
    )
    page = reader.words("/placements/p/playground?context=")
    winner = re.search(r"would see (o\d+)", page)[1]
    assert f"{winner} Shown {1 / 1700:.2%}"[:-2] in page
    assert "Show 185 more" in page and "Only the likeliest" in page and "Paused" not in page
