"""A worker's copy of the keys in force."""

import asyncio
import math
import time

from adgrove.store import key_hashes
from adgrove.store.backend import Store
from adgrove.store.key_hashes import NamedKey, hash_of

_FRESH_S = 0.8


class Keyring:
    """Polling removes revoked keys. An unknown key may be new, so the store is read for it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.by_hash: dict[str, NamedKey] = {}
        self._by_id: dict[str, NamedKey] = {}
        self._origins: set[str] = set()
        self.revision = 0
        self._lock = asyncio.Lock()
        self._read_s = -math.inf  # When the last reading began.

    async def find(self, key: bytes) -> NamedKey | None:
        if (hashed := hash_of(key)) not in self.by_hash and key:
            await self.sync()
        return self.by_hash.get(hashed)

    async def with_id(self, key_id: str) -> NamedKey | None:
        if key_id not in self._by_id:
            await self.sync()
        return self._by_id.get(key_id)

    async def allows(self, origin: str) -> bool:
        """Whether any browser key works from this origin."""
        if origin not in self._origins:
            await self.sync()
        return origin in self._origins

    async def freshen(self) -> None:
        """Wait for a poll that is late, as after the worker was paused."""
        if time.monotonic() - self._read_s > _FRESH_S:
            await self.sync()

    async def sync(self) -> None:
        """Callers that overlap share one reading, so a flood of wrong keys takes one thread."""
        asked_s = time.monotonic()
        async with self._lock:
            if self._read_s <= asked_s:
                started_s = time.monotonic()
                self.revision, keys = await asyncio.to_thread(self._read)
                self._read_s = started_s
                if keys is not None:
                    self.by_hash = {key.hash: key for key in keys}
                    self._by_id = {key.id: key for key in keys}
                    self._origins = {origin for key in keys for origin in key.origins or ()}

    def _read(self) -> tuple[int, list[NamedKey] | None]:
        with self._store.read() as db:
            revision = key_hashes.last_revision(db)
            return revision, None if revision == self.revision else key_hashes.keys(db)


def bearer(authorization: bytes) -> bytes:
    """Return the key in an `Authorization` header, or nothing."""
    scheme, _, key = authorization.partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""
