"""How the service is run, and the keys that callers need."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from adgrove.store.key_hashes import hash_of
from adgrove.store.opening import Location

Access: TypeAlias = Literal["anyone", "api", "admin"]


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
    """Callers are checked by hash. `api` and `admin` are empty where only the hash is known."""

    api: str = field(repr=False)
    admin: str = field(repr=False)
    file: Path | None = None  # The `keys.env` that holds one or both.
    roles: dict[str, Access] = field(default_factory=dict, repr=False)  # By each key's hash.

    def __post_init__(self) -> None:
        if self.api:
            self.roles[hash_of(self.api.encode())] = "api"
        if self.admin:
            self.roles[hash_of(self.admin.encode())] = "admin"

    def access(self, key: bytes) -> Access:
        return self.roles.get(hash_of(key), "anyone")
