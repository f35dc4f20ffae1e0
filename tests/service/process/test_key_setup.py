"""Which keys are in force after each way of changing them."""

import re
import subprocess

import httpx
import pytest

from adgrove.errors import AdgroveError
from adgrove.service.config import Keys
from adgrove.service.process.key_setup import settle_keys
from adgrove.store import key_hashes


@pytest.fixture
def start(store, tmp_path, monkeypatch):
    def settle(folder="node", api="", admin=""):
        monkeypatch.setenv("ADGROVE_API_KEY", api)
        monkeypatch.setenv("ADGROVE_ADMIN_KEY", admin)
        return settle_keys(store, tmp_path / folder)

    return settle


@pytest.fixture
def roles(store):
    def of(*tried):
        with store.read() as db:
            known = {key.hash: key.role for key in key_hashes.keys(db)}
        return [known.get(key_hashes.hash_of(key.encode())) for key in tried]

    return of


def edit(keys, old, new):
    keys.file.write_text(keys.file.read_text().replace(old, new))


def as_a_shell_reads(file, name):
    script = f'. "$0"; printf %s "${name}"'
    return subprocess.run(["sh", "-c", script, file], capture_output=True, text=True).stdout


@pytest.mark.parametrize("typed", ["new#1", "'new $1' # Mine.", '"new 1"  ', "new\r"])
def test_an_edited_key_is_used_and_stays(start, roles, typed):
    first = start()
    edit(first, first.admin, f"{typed}\nexport OTHER=kept")
    for _ in range(2):
        start()
        new = as_a_shell_reads(first.file, "ADGROVE_ADMIN_KEY")
        assert new.startswith("new") and as_a_shell_reads(first.file, "OTHER") == "kept"
        assert roles(new, first.admin, first.api, "") == ["admin", None, "decide", None]


@pytest.mark.parametrize("has_heading", [True, False])
def test_a_replaced_key_never_comes_back_from_any_node_s_file(
    start, store, roles, has_heading, caplog
):
    first, stale = start(), start("other")
    if not has_heading:  # As 0.1.0 wrote it.
        stale.file.write_text(stale.file.read_text().partition("\n")[2])
    start(admin="chosen")
    for keys in (start(), start("other"), start("new")):
        assert roles("chosen", first.admin, first.api) == ["admin", None, "decide"]
        assert re.findall(r"=(\w+)", keys.file.read_text()) == [first.api]
    assert caplog.text.count("has been replaced") == 2
    with store.read() as db:
        stored = str(db.rows("SELECT * FROM secrets") + db.rows("SELECT * FROM keys"))
    assert "chosen" not in stored and first.admin not in stored + caplog.text


def test_nor_from_a_node_s_stale_variable(start, roles, caplog):
    start(api="api 1", admin="admin 1")
    start("other", api="api 2", admin="admin 2")
    keys = start(api="api 1", admin="admin 1")
    assert roles("api 1", "admin 1", "api 2", "admin 2") == [None, None, "decide", "admin"]
    assert (keys.api, keys.admin, caplog.text.count("so it is not used")) == ("", "", 2)
    assert "admin 1" not in caplog.text


def test_keys_from_an_older_store_keep_working(start, store, roles):
    with store.write() as db:
        db.insert("secrets", [("ADGROVE_API_KEY", "one"), ("ADGROVE_ADMIN_KEY", "two")])
    start()
    assert roles("one", "two") == ["decide", "admin"]
    keys = start(api="one", admin="two")  # As after `source keys.env`.
    assert re.findall(r"=(\w+)", keys.file.read_text()) == ["one", "two"]


def test_another_store_s_file_replaces_no_key(start, roles):
    first = start()
    first.file.write_text("# The keys of store 0123abcd\nexport ADGROVE_ADMIN_KEY=foreign\n")
    start()
    assert roles(first.admin, "foreign") == ["admin", None]


def test_a_refusal_names_the_cause_and_changes_nothing(start, roles):
    first = start()
    original = first.file.read_text()
    for typed, environment, cause in [
        (first.admin, {"api": "same", "admin": "same"}, "must differ"),
        (first.admin, {"api": first.admin}, "must differ"),
        (first.api, {}, "must differ"),
        ("new", {"admin": first.admin}, "the environment sets it"),
        ("$(date)", {}, "Write the key"),
        ("two words", {}, "Write the key"),
        ("é", {}, "printable ASCII"),
    ]:
        first.file.write_text(text := original.replace(first.admin, typed))
        with pytest.raises(AdgroveError, match=cause):
            start(**environment)
        assert first.file.read_text() == text
    assert roles(first.api, first.admin, "same", "new") == ["decide", "admin", None, None]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_sessions_end_with_their_key_for_good(serve):
    with httpx.Client(trust_env=False) as browser:
        server = serve(keys=Keys("api", "old"))
        browser.post(f"{server.url}/sign-in", data={"key": "old"})
        for admin, page, old_key in [("", 200, 200), ("new", 303, 401), ("old", 303, 401)]:
            server.kill()
            server = serve(keys=Keys("", admin))
            assert browser.get(f"{server.url}/").status_code == page
            metrics = browser.get(f"{server.url}/metrics", headers={"authorization": "Bearer old"})
            assert metrics.status_code == old_key
