"""Decision ids, signed tokens and visitor hashes.

A token is `decision.slot.offer.signature`. It may reach a browser, so it holds no price, advertiser
or visitor: those, and the time when it expires, are read from the logged decision.
"""

import base64
import hashlib
import hmac
from typing import NamedTuple

from adgrove.store.log.records import Key
from adgrove.store.refusals import NotFound, Refusal

_TIME_DIGITS, _KEY_DIGITS = 14, 26
WORKER_BITS = 4 * (_KEY_DIGITS - _TIME_DIGITS)


class BadToken(Refusal):
    code = "bad_token"


class Token(NamedTuple):
    key: Key
    slot: int
    offer: str


class Signer:
    def __init__(self, secret: str) -> None:
        self._tokens = hashlib.blake2b(key=secret.encode(), digest_size=16, person=b"token")
        self._visitors = hashlib.blake2b(key=secret.encode(), digest_size=16, person=b"visitor")

    def token(self, decision: str, slot: int, packed_offer: str) -> str:
        body = f"{decision}.{slot}.{packed_offer}"
        return f"{body}.{self._signature(body)}"

    def read(self, token: str) -> Token:
        body, _, signature = token.rpartition(".")
        if not (token.isascii() and hmac.compare_digest(signature, self._signature(body))):
            raise BadToken("The token was altered, or is not from this service.", "token")
        decision, slot, offer = body.split(".")
        return Token(key_of(decision), int(slot), _unpacked(offer))

    def visitor(self, name: str) -> bytes:
        digest = self._visitors.copy()
        digest.update(name.encode())
        return digest.digest()

    def _signature(self, body: str) -> str:
        digest = self._tokens.copy()
        digest.update(body.encode())
        return digest.hexdigest()


def packed(name: str) -> str:
    """Spell a name with characters that are safe in a URL."""
    return base64.urlsafe_b64encode(name.encode()).rstrip(b"=").decode()


def id_ending(worker: int, placement: str) -> str:
    return f"{worker:012x}{packed(placement)}"


def decision_id(time_us: int, ending: str) -> str:
    return f"{time_us:014x}{ending}"


def id_of(placement: str, time_us: int, worker: int) -> str:
    return decision_id(time_us, id_ending(worker, placement))


def key_of(decision: str) -> Key:
    try:
        time_us, worker = decision[:_TIME_DIGITS], decision[_TIME_DIGITS:_KEY_DIGITS]
        return Key(_unpacked(decision[_KEY_DIGITS:]), int(time_us, 16), int(worker, 16))
    except ValueError:
        raise no_decision(decision) from None


def no_decision(decision: str) -> NotFound:
    return NotFound(f"There is no decision {decision[:200]!r}.")


def _unpacked(text: str) -> str:
    return base64.urlsafe_b64decode(f"{text}==").decode()
