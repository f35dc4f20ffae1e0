from .test_pages import Reader


def test_saving_a_form_keeps_the_rules(site):
    rules = {"when": {"age": {"$gt": 17}}, "cap": {"count": 3, "per_s": 60}}
    rules |= {"stop_after": "click", "min_share": 0.1}
    site.place({"a": rules}, sticky_s=60)
    reader = Reader(site).sign_in()
    reader.post("/placements/p/offers/a", url="https://shop.example")
    reader.post("/placements/p/settings", click_window_s="90")
    offer, placement = site.ok("GET", "placements/p/offers/a"), site.ok("GET", "placements/p")
    assert offer == offer | rules | {"url": "https://shop.example"}
    assert (placement["sticky_s"], placement["click_window_s"]) == (60, 90)
