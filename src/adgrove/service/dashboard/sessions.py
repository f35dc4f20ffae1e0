"""Being signed in. A session is a signed text, so any worker can check it."""

import hmac
import secrets
from typing import Literal, TypeAlias

from adgrove.store.backend import Store, Transaction
from adgrove.store.shared_secrets import forget, secret

Kind: TypeAlias = Literal["session", "ticket"]
"""A ticket goes in a link, as the demo's, and signs in whoever follows it."""

LIFETIME_S = 12 * 3600
_SECRET = "dashboard"


class Sessions:
    def __init__(self, store: Store) -> None:
        self._key = secret(store, _SECRET).encode()
        # Browsers share cookies between the ports of a host, so each store names its own.
        self.cookie = f"adgrove-{self._signature('cookie')[:8]}"

    def new(self, now_s: float, kind: Kind = "session") -> str:
        claim = f"{int(now_s) + LIFETIME_S}-{secrets.token_hex(8)}"
        return f"{claim}-{self._signature(f'{kind} {claim}')}"

    def is_valid(self, session: str, now_s: float, kind: Kind = "session") -> bool:
        claim, _, signature = session.rpartition("-")
        is_ours = same(signature, self._signature(f"{kind} {claim}"))
        return is_ours and now_s < int(claim.partition("-")[0])

    def form_token(self, session: str) -> str:
        """Return what a form must send back, which a page of another site cannot know."""
        return self._signature(f"form {session}")

    def _signature(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()[:32]


def end_all_sessions(db: Transaction) -> None:
    """Workers that start after this sign with a new secret."""
    forget(db, _SECRET)


def same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
