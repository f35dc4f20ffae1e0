"""A client for the decision service."""

import logging
import os
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, Self, TypeVar

import httpx
import msgspec

from adgrove.errors import AdgroveError

Answer = TypeVar("Answer")

_FIRST_PAUSE_S = 0.02
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


class Unavailable(AdgroveError):
    """The service did not answer in time, or answered that it cannot serve now."""


class Refused(AdgroveError):
    """The service refused the request itself, so a retry would not help."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Shown(msgspec.Struct, frozen=True):
    """A fallback offer has no token and no probability."""

    offer: str
    probability: float | None = None
    price: Decimal = Decimal(0)
    token: str | None = None
    payload: Any = None
    campaign: str | None = None
    charge: str | None = None  # `thousand` if `price` is for the impression, once it is confirmed.


class Decision(msgspec.Struct, frozen=True):
    id: str | None  # None if the offer is the fallback.
    offers: list[Shown]
    group: str | None = None  # "personalized", "control" or "baseline".


class Click(msgspec.Struct, frozen=True):
    status: str
    charged: Decimal = Decimal(0)


class Credited(msgspec.Struct, frozen=True):
    placement: str
    offer: str
    decision: str
    slot: int
    by: str  # "click" or "view".
    amount: Decimal


class Purchase(msgspec.Struct, frozen=True):
    status: str
    credited: list[Credited]
    note: str | None = None


class _Outcome(msgspec.Struct):
    status: str


class _Problem(msgspec.Struct):
    code: str
    message: str


class _ErrorAnswer(msgspec.Struct):
    error: _Problem


class Client:
    """Threads and forked processes may share one. The key is by default `ADGROVE_API_KEY`.

    `timeout_s` bounds each wait for the network. Outcomes are retried after any failure, since
    the service counts each once. A decision is retried only if it cannot have been made.
    `verify` is a PEM file of the certificate authorities to trust, or a whole TLS context. By
    default it trusts the public ones, the system's, and those in `SSL_CERT_FILE`.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        timeout_s: float = 1.0,
        retries: int = 2,
        verify: str | os.PathLike[str] | ssl.SSLContext | None = None,
    ) -> None:
        if not (key := key or os.environ.get("ADGROVE_API_KEY")):
            raise AdgroveError("The client needs a key. Pass key=, or set ADGROVE_API_KEY.")
        if not url.startswith(("http://", "https://")):
            raise AdgroveError(f"The service's URL must start with http:// or https://: {url!r}.")
        headers = {"authorization": f"Bearer {key.strip()}", "content-type": "application/json"}
        self._url, self._retries = url.rstrip("/"), retries
        self._new_connection = partial(
            httpx.Client, headers=headers, timeout=timeout_s, verify=_tls(verify), trust_env=False
        )
        self._idle_by_process = {os.getpid(): [self._new_connection()]}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def decide(
        self,
        placement: str,
        context: Mapping[str, Any] | None = None,
        *,
        query: str | None = None,
        slots: int = 1,
        eligible: Sequence[str] | None = None,
        visitor: str | int | None = None,
        baseline: str | Sequence[str] | None = None,
        fallback: str | None = None,
    ) -> Decision:
        """Choose offers. While the service is unavailable, return `fallback` if there is one."""
        body = {"placement": placement, "context": dict(context or {}), "query": query}
        more = {"slots": slots, "eligible": eligible, "visitor": visitor, "baseline": baseline}
        try:
            return self._post("decisions", body | more, Decision, is_repeatable=False)
        except Unavailable as error:
            if fallback is None:
                raise
            logging.getLogger("adgrove").warning(f"Showing the fallback offer. {error}")
            return Decision(None, [Shown(fallback)])

    def click(self, token: str | None) -> Click:
        """Report a click. That of a fallback offer, whose token is None, is `ignored`."""
        return Click("ignored") if token is None else self._post("clicks", {"token": token}, Click)

    def reward(self, token: str | None, amount: str | float | Decimal, id: str = "") -> str:
        """Report an amount, and return its status. Rewards with different ids add up."""
        return self._report("rewards", token, amount=amount, id=id)

    def purchase(
        self,
        visitor: str | int,
        id: str | int,
        amount: str | float | Decimal,
        *,
        time: datetime | str | float | None = None,
        offers: Sequence[str] | None = None,
        corrects: str | int | None = None,
    ) -> Purchase:
        """Report a purchase, and return what was credited. A refund has its own id and is negative.

        `offers` is what was bought, and `corrects` the id of the purchase that this one changes.
        """
        body = {"visitor": visitor, "id": id, "amount": amount, "time": time}
        return self._post("purchases", body | {"offers": offers, "corrects": corrects}, Purchase)

    def confirm(self, token: str | None) -> str:
        """Confirm that an offer was really shown, and return the status."""
        return self._report("impressions", token)

    def upload(self, file: bytes, *, dry_run: bool = False, **options: Any) -> dict[str, Any]:
        """Send the bytes of a catalog file, and return what changed. It needs an admin key."""
        given = {name: own for name, own in options.items() if own is not None}
        route = f"catalog?{httpx.QueryParams(dry_run=dry_run, **given)}"
        return self._post(route, file, dict[str, Any], is_repeatable=False)

    def link(self, token: str) -> str:
        """Return the address that records a browser's click and redirects to the offer's URL."""
        return f"{self._url}/v1/go/{token}"

    @property
    def _idle(self) -> list[httpx.Client]:
        """Each process has its own connections, or it could read an answer meant for another."""
        return self._idle_by_process.setdefault(os.getpid(), [])

    @contextmanager
    def _connection(self) -> Iterator[httpx.Client]:
        """Lend one to a thread alone.

        In a shared httpx pool, one thread can take another's answer for the server's hanging up,
        and close that connection.
        """
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._new_connection()
        try:
            yield connection
        finally:
            self._idle.append(connection)

    def _report(self, route: str, token: str | None, **fields: Any) -> str:
        if token is None:
            return "ignored"
        return self._post(route, {"token": token, **fields}, _Outcome).status

    def _post(
        self,
        route: str,
        body: dict[str, Any] | bytes,
        kind: type[Answer],
        is_repeatable: bool = True,
    ) -> Answer:
        content, cause = body if isinstance(body, bytes) else _encoded(body), ""
        for attempt in range(self._retries + 1):
            time.sleep(attempt and _FIRST_PAUSE_S * 2**attempt)
            try:
                with self._connection() as connection:
                    response = connection.post(f"{self._url}/v1/{route}", content=content)
                if response.status_code < 500 and response.status_code != 429:
                    return _decoded(response, kind)
                cause, was_not_done = f"status {response.status_code}", _is_overloaded(response)
            except httpx.TransportError as error:
                cause = f"{type(error).__name__}: {error}".rstrip(":. ")
                was_not_done = isinstance(error, _NEVER_SENT)
            if not (is_repeatable or was_not_done):
                break
        raise Unavailable(f"The decision service is unavailable: {cause}.")


def _tls(verify: str | os.PathLike[str] | ssl.SSLContext | None) -> ssl.SSLContext:
    if isinstance(verify, ssl.SSLContext):
        return verify
    if verify is None:
        context = httpx.create_ssl_context(trust_env=False)
        context.load_default_certs()
        return context
    if not isinstance(verify, str | os.PathLike):
        raise AdgroveError(f"verify must be a PEM file or an ssl.SSLContext, not {verify!r}.")
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise AdgroveError(f"Cannot read certificates from {verify}: {error.strerror}.") from error


def _is_overloaded(response: httpx.Response) -> bool:
    """Only this refusal comes before any work. Another 503, or a proxy's, may follow a commit."""
    problem = _problem(response)
    return problem is not None and problem.code == "overloaded"


def _problem(response: httpx.Response) -> _Problem | None:
    """Return None for an error page that is not adgrove's."""
    try:
        return msgspec.json.decode(response.content, type=_ErrorAnswer).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _encoded(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body, enc_hook=_plain)
    except (TypeError, AttributeError) as error:
        raise AdgroveError(f"The request has a value that JSON cannot hold: {error}.") from error


def _plain(value: Any) -> Any:
    """Convert NumPy's and pandas' values."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime):
        return value.isoformat()
    if hasattr(value, "dtype") and value.dtype.kind == "M":  # Finer times would become integers.
        value = value.astype("datetime64[us]")
    return value.tolist()


def _decoded(response: httpx.Response, kind: type[Answer]) -> Answer:
    if not response.is_success and (problem := _problem(response)):
        raise Refused(response.status_code, problem.message)
    try:
        return msgspec.json.decode(response.raise_for_status().content, type=kind)
    except (httpx.HTTPStatusError, msgspec.DecodeError, UnicodeDecodeError):
        raise Unavailable(
            f"The answer, with status {response.status_code}, is not adgrove's."
        ) from None
