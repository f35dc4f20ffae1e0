"""The origins of browser keys, and the headers that let their pages read an answer (CORS)."""

import httpx

from adgrove.store.refusals import Refusal

PREFLIGHT_HEADERS = {
    "access-control-allow-methods": "POST",
    "access-control-allow-headers": "authorization, content-type",
    "access-control-max-age": "7200",
}


def origin_of(text: str) -> str:
    """Spell an origin as browsers do in their `Origin` header."""
    refusal = Refusal(
        f"An origin is a scheme and a host, such as https://shop.example, not {text!r}.", "origins"
    )
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        raise refusal from None
    has_more = url.raw_path != b"/" or url.userinfo or url.fragment
    is_host = url.raw_host and not set(url.raw_host) & set(b"*%,")
    if url.scheme not in ("http", "https") or not is_host or has_more:
        raise refusal
    usual_port = ":443" if url.scheme == "https" else ":80"
    return f"{url.scheme}://{url.netloc.decode().removesuffix(usual_port)}"


def cors_headers(origin: str) -> dict[str, str]:
    return {
        "access-control-allow-origin": origin,
        "access-control-allow-credentials": "true",  # For the cookie that reveals repeat clicks.
        "access-control-expose-headers": "retry-after",
        "vary": "origin",
    }
