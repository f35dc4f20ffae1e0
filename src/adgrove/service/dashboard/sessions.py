"""Being signed in. A session is a signed text, so any worker can check it.

It names the key that signed in, and is good only while that key is.
"""

import hmac
import secrets
from typing import Literal, TypeAlias

from adgrove.store.backend import Store
from adgrove.store.shared_secrets import secret

Kind: TypeAlias = Literal["session", "ticket"]
"""A ticket goes in a link, as the demo's, and signs in whoever follows it."""

LIFETIME_S = 12 * 3600


class Sessions:
    def __init__(self, store: Store) -> None:
        self._key = secret(store, "dashboard").encode()
        # Browsers share cookies between the ports of a host, so each store names its own.
        self.cookie = f"adgrove-{self._signature('cookie')[:8]}"

    def new(self, key_id: str, now_s: float, kind: Kind = "session") -> str:
        claim = f"{int(now_s) + LIFETIME_S}-{key_id}-{secrets.token_hex(8)}"
        return f"{claim}-{self._signature(f'{kind} {claim}')}"

    def key_id(self, session: str, now_s: float, kind: Kind = "session") -> str | None:
        """Return None if it has expired or is not ours."""
        claim, _, signature = session.rpartition("-")
        if not same(signature, self._signature(f"{kind} {claim}")):
            return None
        ends_s, key_id, *_ = claim.split("-")
        return key_id if now_s < int(ends_s) else None

    def form_token(self, session: str) -> str:
        """Return what a form must send back, which a page of another site cannot know."""
        return self._signature(f"form {session}")

    def _signature(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()[:32]


def same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
