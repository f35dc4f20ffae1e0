import asyncio
import threading

from adgrove.store.rollups import journal


def test_counts_that_are_on_their_way_to_the_store_are_reported(site, monkeypatch):
    taken, may_commit, append = threading.Event(), threading.Event(), journal.append

    def append_late(db, entry):
        taken.set()
        may_commit.wait()
        append(db, entry)

    async def during_a_commit():
        exchanging = asyncio.create_task(site.worker.exchange())
        await asyncio.to_thread(taken.wait)
        reading = asyncio.create_task(site.send("GET", "/metrics"))
        await asyncio.wait([reading], timeout=0.3)  # Long enough to answer, if it does not wait.
        may_commit.set()
        await exchanging
        return await reading

    assert site.call("GET", "/v1/placements/absent").status == 404
    monkeypatch.setattr(journal, "append", append_late)
    assert b'adgrove_errors_total{status="404"} 1.0' in site.run(during_a_commit()).content
