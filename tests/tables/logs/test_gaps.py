import pytest

from adgrove import AdgroveError
from adgrove.tables import LogColumns, ReadOptions, read_log


@pytest.fixture
def read(tmp_path):
    def read(text, options=ReadOptions(), **columns):
        (tmp_path / "log.csv").write_text(text)
        return read_log(tmp_path / "log.csv", LogColumns(**columns), options, lazily=True)

    return read


@pytest.mark.parametrize("gap", ["", "NULL", "NaN", "\\N"])
def test_an_empty_reward_is_zero_or_skipped_as_told(read, gap):
    text = f"offer,age,reward\nA,20,1\nB,30,{gap}\nB,40,0\n"
    with pytest.raises(AdgroveError, match=r"line 3.*--empty-as-zero.*--skip-empty"):
        read(text)
    assert read(text, empty_as_zero=True).rewards.tolist() == [1, 0, 0]
    log = read(text, skip_empty=True)
    assert (log.rewards.tolist(), log.contexts["age"].to_list()) == ([1, 0], [20, 40])
    assert "1 of 3 rows" in log.notes[0]


def test_a_left_join_cannot_be_cut_down_to_its_clicks(read):
    with pytest.raises(AdgroveError, match="only clicks"):
        read("offer,reward\nA,1\nB,\nB,1\n", skip_empty=True)


@pytest.mark.parametrize("row", [",0,0.5,2", "B,0,,2", "B,0,0.5,"])
def test_other_needed_cells_can_be_skipped_and_later_errors_keep_their_line(read, row):
    text, columns = f"offer,reward,p,t\nA,1,0.5,1\n{row}\n", {"propensity": "p", "time": "t"}
    with pytest.raises(AdgroveError, match=r"line 3.*--skip-empty"):
        read(text, **columns)
    assert read(text, skip_empty=True, **columns).rewards.tolist() == [1]
    with pytest.raises(AdgroveError, match="line 4"):
        read(text + "B,0,7,3\n", skip_empty=True, **columns)


def test_short_rows_are_padded_or_skipped_as_told(read):
    text = "offer,reward,age\nA,1,20\nB,0\nB,1,40\nA,0,50\n"
    with pytest.raises(AdgroveError, match=r"line 3.*--skip-bad-rows.*--pad-short-rows"):
        read(text)
    assert read(text, ReadOptions(pad_short_rows=True)).rewards.tolist() == [1, 0, 1, 0]
    log = read(text + "A,1,2,3\nB,0,60\n", ReadOptions(skip_bad_rows=True))
    assert log.contexts["age"].to_list() == [20, 40, 50, 60]
    assert "2 short or long rows (lines 3, 6)" in log.notes[0]


def test_a_line_of_json_that_was_cut_short_is_skipped_as_told(read, caplog):
    text = '{"offer": "A", "reward": 1}\n{"offer": "B", "rew\n{"offer": "B", "reward": 0}\n'
    with pytest.raises(AdgroveError, match=r"line 2.*--skip-bad-rows"):
        read(text)
    with caplog.at_level("INFO", "adgrove"):
        log = read(text, ReadOptions(skip_bad_rows=True))
    assert log.rewards.tolist() == [1, 0]
    assert "broken JSON: 2." in caplog.text
    assert "broken JSON: 2." in log.notes[0]  # So that the report says it too.
