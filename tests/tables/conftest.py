import pytest

from adgrove.tables.csv import delimited, streams


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def save(content, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few hundred rows span many blocks."""
    monkeypatch.setattr(streams, "FIRST_BLOCK_BYTES", 1500)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 300)
    monkeypatch.setattr(delimited, "_SHORT_BLOCK_BYTES", 200)
