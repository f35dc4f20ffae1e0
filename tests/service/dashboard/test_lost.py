import pytest

from ..browsers import CHROME
from .test_pages import Reader, words


def test_a_browser_gets_a_page_and_a_program_gets_json(site):
    site.place(["secret-offer"])
    token, reader = site.token(), Reader(site)
    for path, status, title in [
        ("/placments", 404, "There is no such page"),
        ("/placements/p/pause", 405, "There is no such page"),
        (f"/v1/go/{token}", 404, "This link does not work"),  # The offer has no url.
        (f"/v1/go/{token[:-3]}", 400, "This link does not work"),
        (f"/v1/go/{token}/", 404, "This link does not work"),
        ("/v1/go/%00", 400, "This link does not work"),
    ]:
        page, answer = reader.send("GET", path, headers=CHROME), reader.send("GET", path)
        assert (page.status_code, answer.status_code) == (status, status)
        assert title in words(page) and "secret-offer" not in page.text
        assert answer.json()["error"]["message"]


def test_a_form_that_is_too_large_says_so(site):
    reader = Reader(site).sign_in()
    reader.http.headers.update(CHROME | {"sec-fetch-site": "same-origin"})
    page = reader.post("/new-placement", id="x" * 2**21)
    assert (page.status_code, "too large" in page.text.lower()) == (413, True)


def test_an_id_with_a_slash_is_told_of_the_slash(site):
    assert "slash" in Reader(site).send("PUT", "/v1/placements/a%2Fb").json()["error"]["message"]


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("Paris", "mean 'Europe/Paris'?"),
        ("new york", "mean 'America/New_York'?"),
        ("PST", "mean 'America/Los_Angeles' or"),
        ("Mars", "Name a region"),
    ],
)
def test_a_time_zone_s_hint_is_a_likely_one(site, typed, hint):
    body = {"daily_budget": "1", "timezone": typed}
    assert hint in site.call("PUT", "/v1/advertisers/a", body).message
