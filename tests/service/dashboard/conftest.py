import pytest
from playwright.sync_api import expect

from .test_browser import PATIENCE_S


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def page(browser, server):
    """Signed in, by the keyboard alone."""
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        page, requests = context.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto("/")
        expect(page.get_by_label("Key")).to_be_focused()
        page.keyboard.type(f"{server.keys.admin}\n")
        expect(page.get_by_role("heading", name="Placements")).to_be_visible()
        yield page
        assert all(url.startswith(server.url) for url in requests)
