import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ..browsers import CHROME

AGENT = CHROME["user-agent"]


@contextmanager
def serving(pages):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(pages.get(self.path, "<h1>Arrived</h1>").encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_click_counts_after_a_prefetch_and_a_repeat_does_not(browser, serve, eventually):
    server, pages = serve(), {}

    def count(status):
        lines = server.http.get("/metrics").text.splitlines()
        own = (
            line for line in lines if line.startswith(f'adgrove_clicks_total{{status="{status}"')
        )
        return sum(float(line.split()[-1]) for line in own)

    with serving(pages) as shop, browser.new_context(user_agent=AGENT) as context:
        server.ok("PUT", "advertisers/x", {"daily_budget": "10", "pacing": "asap"})
        server.ok("PUT", "placements/p", {})
        offer = {"advertiser": "x", "bid": "0.30", "url": f"{shop}/product"}
        server.ok("PUT", "placements/p/offers/o", offer)
        context.set_default_timeout(120_000)
        page = context.new_page()
        for number in range(1, 4):
            (shown,) = server.ok("POST", "decisions", {"placement": "p", "visitor": number})[
                "offers"
            ]
            link = f"{server.url}/v1/go/{shown['token']}"
            rules = f'{{"prefetch": [{{"urls": ["{link}"]}}]}}'
            pages["/"] = f'<script type="speculationrules">{rules}</script><a href="{link}">Ad</a>'
            page.goto(shop)
            eventually(lambda n=number: count("prefetch") >= n, 30)
            page.wait_for_timeout(200)  # For the browser to keep what it fetched.
            assert count("billed") == number - 1
            page.get_by_role("link").click()
            page.get_by_role("heading", name="Arrived").wait_for()
            assert count("billed") == number

        for _ in range(3):  # With no visitor id, the browser's cookie reveals the repeats.
            (shown,) = server.ok("POST", "decisions", {"placement": "p"})["offers"]
            pages["/"] = f'<a href="{server.url}/v1/go/{shown["token"]}">Ad</a>'
            page.goto(shop.replace("127.0.0.1", "localhost"))  # Another site than the link's.
            page.get_by_role("link").click()
            page.get_by_role("heading", name="Arrived").wait_for()
        assert (count("billed"), count("repeat")) == (4, 2)
