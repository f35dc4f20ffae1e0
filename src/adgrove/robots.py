"""Telling a visitor's click from a robot's or a prefetch, by the request's headers.

Headers can be forged, so this keeps out only the programs that do not pose as a browser.
`headers` must find lowercase names, as those of Starlette, Django and Flask do.
"""

from collections.abc import Mapping

from crawlerdetect import CrawlerDetect

_PURPOSES = ("sec-purpose", "x-sec-purpose", "purpose", "x-purpose", "x-moz")
_EARLY = ("prefetch", "prerender", "preview")
_LONGEST_AGENT = 500  # Bounds the time that the crawler patterns take.
_CRAWLERS = CrawlerDetect()


def is_prefetch(headers: Mapping[str, str]) -> bool:
    """Whether a browser is loading a link in case it is clicked.

    Answer it with a 503. The browser would keep any good answer, and so hide the real click.
    """
    purpose = " ".join(headers.get(name, "") for name in _PURPOSES).lower()
    return any(word in purpose for word in _EARLY)


def is_robot(headers: Mapping[str, str]) -> bool:
    """Whether the user agent is missing, is no browser's, or is a known crawler's."""
    agent = headers.get("user-agent", "")[:_LONGEST_AGENT]
    return not agent.startswith(("Mozilla/", "Opera/")) or bool(_CRAWLERS.is_crawler(agent))


def is_click(method: str, headers: Mapping[str, str]) -> bool:
    """Whether a browser is following a link, rather than loading an image or a script's data."""
    # Browsers send no mode over plain HTTP. A service worker may pass a click on as `same-origin`.
    is_navigation = headers.get("sec-fetch-mode", "navigate") in ("navigate", "same-origin")
    is_turbo_visit = "x-turbo-request-id" in headers  # Turbo follows links with `fetch`.
    return (
        method == "GET"
        and "text/html" in headers.get("accept", "")
        and (is_navigation or is_turbo_visit)
        and not is_prefetch(headers)
        and not is_robot(headers)
    )
