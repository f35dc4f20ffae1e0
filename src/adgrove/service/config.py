"""How the service is run, and the keys that callers need."""

import hmac
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, TypeAlias

from adgrove.errors import AdgroveError
from adgrove.runtime.files import written_whole
from adgrove.store.backend import Store
from adgrove.store.backends.sqlite import make_folder
from adgrove.store.opening import Location
from adgrove.store.shared_secrets import secret

Access: TypeAlias = Literal["anyone", "api", "admin"]

KEYS_FILE = "keys.env"
_API, _ADMIN = "ADGROVE_API_KEY", "ADGROVE_ADMIN_KEY"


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
    api: str = field(repr=False)
    admin: str = field(repr=False)
    file: Path | None = None  # Where the keys that the service made can be read.

    @classmethod
    def settle(cls, store: Store, folder: Path) -> Self:
        """Take each key from the environment, or else from the store, which makes it once."""
        given = {name: os.environ.get(name, "").strip() for name in (_API, _ADMIN)}
        for name, key in given.items():
            if not (key.isascii() and key.isprintable()):
                raise AdgroveError(f"{name} must be printable ASCII, since it goes in a header.")
        made = {name: secret(store, name) for name, key in given.items() if not key}
        keys = given | made
        return cls(keys[_API], keys[_ADMIN], _write_privately(folder, made) if made else None)

    def access(self, key: bytes) -> Access:
        is_admin = hmac.compare_digest(key, self.admin.encode())
        is_api = hmac.compare_digest(key, self.api.encode())
        return "admin" if is_admin else "api" if is_api else "anyone"


def _write_privately(folder: Path, keys: dict[str, str]) -> Path:
    make_folder(folder)
    text = "".join(f"export {name}={shlex.quote(key)}\n" for name, key in keys.items()).encode()
    path = folder / KEYS_FILE
    if not path.exists() or path.read_bytes() != text:
        with written_whole(path) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(text)
    return path
