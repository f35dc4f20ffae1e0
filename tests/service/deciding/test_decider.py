import asyncio

from adgrove.engine.market import Market


def fallbacks(site):
    lines = site.call("GET", "/metrics").content.decode().splitlines()
    return [line for line in lines if line.startswith("adgrove_fallbacks_total")]


def watch_estimates(monkeypatch):
    """Return the size of each group that reaches the model. A context with `bad` breaks it."""
    sizes, estimate = [], Market.estimate

    def watched(market, group, drift):
        sizes.append(len(group.lookups))
        if any("bad" in own.request.context for own in group.lookups):
            raise RuntimeError("broken")
        estimate(market, group, drift)

    monkeypatch.setattr(Market, "estimate", watched)
    return sizes


def test_requests_that_arrive_together_call_the_model_once(site, monkeypatch):
    site.place("ab")
    site.decide()
    sizes = watch_estimates(monkeypatch)
    site.post_all("decisions", [{"placement": "p"}] * 70)
    assert sizes == [64, 6]
    assert fallbacks(site) == []


def test_one_failing_request_fails_alone_and_the_fallback_is_seen(site, monkeypatch, caplog):
    site.place("ab")
    site.decide()
    watch_estimates(monkeypatch)

    async def together():
        bodies = [{"placement": "p", "context": {key: 1}} for key in ("good", "bad", "good")]
        return await asyncio.gather(*(site.send("POST", "/v1/decisions", b) for b in bodies))

    assert [answer.status for answer in site.run(together())] == [200, 500, 200]
    assert "each is tried alone" in caplog.text
    assert fallbacks(site) == ['adgrove_fallbacks_total{step="estimate"} 1.0']
