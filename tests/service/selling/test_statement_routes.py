"""A month's statement rounds to cents once."""

import csv
import io
from decimal import Decimal


def test_a_months_lines_add_up_to_its_total_rounded_once(site, clock):
    clock.set("2025-05-31T08:00:00Z")
    site.advertise("=x", "5")
    site.place({"ad": {"advertiser": "=x", "bid": "0.104"}})
    for _ in range(8):
        site.click(site.token())
        site.wait(86_400)
    site.ok("POST", "credits", {"id": "c", "reason": "Sorry", "advertiser": "=x", "amount": "0.25"})
    june = site.ok("GET", "advertisers/=x/statement?month=2025-06")
    total = june["total"]
    # Rounding each day would give 0.45.
    assert (total["billed"], total["credited"], total["due"]) == ("0.728", "0.25", "0.48")
    dues = [day["due"] for day in june["days"]]
    assert sum(map(Decimal, dues)) == Decimal("0.48")
    assert (set(dues[:-1]), dues[-1]) == ({"0.10", "0.11"}, "-0.25")
    assert [(own["date"], own["reason"]) for own in june["credits"]] == [("2025-06-08", "Sorry")]
    text = site.call("GET", "/v1/advertisers/=x/statement?month=2025-06&format=csv").content
    lines = list(csv.DictReader(io.StringIO(text.decode())))
    assert [line["due"] for line in lines] == [*dues, "0.48"]
    assert (lines[-1]["advertiser"], lines[-1]["date"], lines[-1]["clicks"]) == (
        "'=x",
        "Total",
        "7",
    )
    assert site.ok("GET", "advertisers/=x/statement?month=2025-05")["total"]["due"] == "0.10"
    assert site.ok("GET", "advertisers/=x/statement?month=2024-02")["total"]["due"] == "0.00"
    for query in ("month=2025-13", "month=June", "month=2025-06&to=2025-06-02"):
        answer = site.call("GET", f"/v1/advertisers/=x/statement?{query}")
        assert (answer.status, "month" in answer.message) == (400, True)
