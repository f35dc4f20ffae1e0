"""A tiny shop whose banner the decision service chooses. The keys never leave the server.

adgrove serve                     # in one shell
source adgrove-data/keys.env      # in another
python examples/shop.py           # then open http://127.0.0.1:8080
"""

import argparse
import logging
import os
import secrets
from html import escape
from urllib.parse import quote, urlencode

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from adgrove import AdgroveError, robots
from adgrove.client import Client, Shown

PLACEMENT = "shop-banner"
BANNERS = {"shoes": "New running shoes", "hats": "Hats at half price", "tents": "Tents for two"}
FALLBACK = "shoes"
PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<title>The shop</title>
<body style="font: 18px system-ui; margin: 3em auto; max-width: 30em; padding: 0 1em">
<h1>The shop</h1><p><a href="{link}">{text}</a></p></html>"""


def set_up(service, admin_key):
    """Create the placement and its offers, unless they are there already."""
    url, headers = f"{service.rstrip('/')}/v1", {"authorization": f"Bearer {admin_key}"}
    with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as admin:
        placement = f"placements/{PLACEMENT}"
        if (found := admin.get(placement)).status_code != httpx.codes.NOT_FOUND:
            found.raise_for_status()  # A failed read is no reason to replace the settings.
            return
        admin.put(placement, json={}).raise_for_status()
        for offer, title in BANNERS.items():
            admin.put(f"{placement}/offers/{offer}", json={"payload": title}).raise_for_status()


def shop(client):
    def banners(request, visitor):
        """The shop stays up and shows the fallback, whatever the service does."""
        if robots.is_robot(request.headers):  # It never clicks, and would teach the model so.
            return [Shown(FALLBACK)]
        context = {
            "phone": "Mobile" in request.headers.get("user-agent", ""),
            "language": request.headers.get("accept-language", "")[:2],
            "returning": "visitor" in request.cookies,
        }
        try:
            return client.decide(PLACEMENT, context, visitor=visitor).offers
        except AdgroveError as error:
            logging.warning("Showing the fallback. %s", error)
            return [Shown(FALLBACK)]

    def home(request):
        visitor = request.cookies.get("visitor", "")[:32] or secrets.token_hex(16)
        link, title = "/", "Welcome"
        for shown in banners(request, visitor):  # None while every offer is paused.
            link = f"/products/{quote(shown.offer)}?{urlencode({'token': shown.token or ''})}"
            title = shown.payload or BANNERS.get(shown.offer, shown.offer)
        response = page(link, title)
        response.set_cookie("visitor", visitor, httponly=True)
        return response

    def product(request):
        if robots.is_prefetch(request.headers):  # Or the browser would not ask again on a click.
            return Response(status_code=503, headers={"cache-control": "no-store"})
        if robots.is_click(request.method, request.headers):
            try:
                client.click(request.query_params.get("token") or None)
            except AdgroveError as error:  # A lost click must not cost a customer.
                logging.warning("A click was lost. %s", error)
        return page("/", f"You are looking at {request.path_params['offer']}. Back to the shop")

    return Starlette(routes=[Route("/", home), Route("/products/{offer}", product)])


def page(link, text):
    return HTMLResponse(PAGE.format(link=escape(link), text=escape(str(text))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--service", default="http://127.0.0.1:8000")
    parser.add_argument("--port", type=int, default=8080)
    options = parser.parse_args()
    if not {"ADGROVE_ADMIN_KEY", "ADGROVE_API_KEY"} <= os.environ.keys():
        parser.error("Load the keys first: source adgrove-data/keys.env")
    try:
        set_up(options.service, os.environ["ADGROVE_ADMIN_KEY"])
    except httpx.HTTPError as error:
        parser.error(f"Is `adgrove serve` running at {options.service}, with these keys? {error}")
    with Client(options.service) as decisions:
        uvicorn.run(shop(decisions), port=options.port)
