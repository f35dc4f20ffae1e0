import json

import pytest

from adgrove import AdgroveError
from adgrove.tables import read_table


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"x\n{content}\n" if isinstance(content, int) else content)


def batch(*names, action="add"):
    entries = ({"path": f"s3://lake/out/{name}", "size": 4, "action": action} for name in names)
    return "\n".join(["v1", *map(json.dumps, entries)])


@pytest.mark.parametrize("source", ["", "*", "**/*.csv"])
def test_a_streams_folder_holds_what_its_batches_list(tmp_path, source):
    parts = {"day=d1/a.csv": 1, "day=d1/b.csv": 2, "day=d2/a.csv": 3, "day=d3%3A0/c.csv": 4}
    batches = {
        "8": batch("day=d1/b.csv"),  # The compact batch has dropped it.
        "9.compact": batch("day=d1/a.csv"),
        "10": batch("day=d3%253A0/c.csv"),
        ".11.tmp": batch("day=d2/a.csv"),
    }
    save(tmp_path, parts | {f"_spark_metadata/{name}": text for name, text in batches.items()})
    table = read_table(tmp_path / source)
    assert table.frame["x"].to_list() == [1, 4]
    assert "skipped 2 that Spark did not commit" in table.notes[-1]


def test_a_databricks_folder_holds_what_was_committed_and_not_replaced(tmp_path):
    vacuumed, replaced, kept, retried, failed = names = [
        f"part-{number}-tid-{job}-abc-c000.csv" for number, job in enumerate([5, 6, 7, 7, 8])
    ]
    markers = {
        "_committed_6": json.dumps({"added": [replaced], "removed": []}),
        "_committed_7": json.dumps({"added": [kept], "removed": [replaced]}),
        "_started_8": "",
    }
    save(tmp_path, {name: number for number, name in enumerate(names)} | markers)
    assert [names[x] for x in read_table(tmp_path).frame["x"]] == [vacuumed, kept]
    assert read_table(tmp_path / retried).frame.height == read_table(tmp_path / failed).frame.height


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"_committed_1": '{"added": ['}, r"_committed_1 should list.*damaged"),
        ({"_spark_metadata/0": batch()}, "no committed files"),
    ],
)
def test_a_record_that_is_damaged_or_empty_is_refused(tmp_path, files, words):
    save(tmp_path, {"a.csv": 1} | files)
    with pytest.raises(AdgroveError, match=words):
        read_table(tmp_path)
