"""How the service is run, and its two built-in keys."""

from dataclasses import dataclass, field
from pathlib import Path

from adgrove.store.opening import Location


@dataclass(frozen=True)
class Config:
    location: Location
    host: str = "127.0.0.1"
    port: int = 8000  # 0 picks a free one.
    workers: int = 1
    retention_days: int | None = None
    seed: int | None = None
    # Longer than proxies keep an idle connection, so that they close it first. Google's keep 600 s.
    keep_alive_s: int = 620


@dataclass(frozen=True)
class Keys:
    """`api` and `admin` are empty where only the hash is known."""

    api: str = field(repr=False)
    admin: str = field(repr=False)
    file: Path | None = None  # The `keys.env` that holds one or both.
