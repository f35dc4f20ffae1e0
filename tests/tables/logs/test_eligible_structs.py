import polars as pl

from adgrove.tables import LogColumns, read_log
from adgrove.tables.logs.eligible_column import values_of


def test_a_frame_of_candidates_reads_like_the_same_records():
    listed = [
        [{"offer": 'é "a"', "rel": 0.1, "new": True}, {"offer": "b", "rel": None, "new": False}],
        [{"offer": "b", "rel": 1e-9, "new": None}, None, {"offer": "7", "rel": 2.0, "new": True}],
        [{"offer": "7", "rel": -3.5, "new": False}],
    ]
    rows = [
        {"offer": own[0]["offer"], "reward": n % 2, "among": own} for n, own in enumerate(listed)
    ]
    columns = LogColumns(eligible="among")
    ours, wanted = (read_log(source, columns).eligible for source in (pl.DataFrame(rows), rows))
    assert (ours.offers.tolist(), ours.sizes.tolist()) == (wanted.offers.tolist(), [2, 2, 1])
    assert values_of(ours.texts) == values_of(wanted.texts)
    assert {"rel": 1e-9, "new": None} in values_of(ours.texts)
