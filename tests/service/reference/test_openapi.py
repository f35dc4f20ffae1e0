import re

import pytest
from playwright.sync_api import expect

from adgrove.service.http.asgi import ROUTES
from adgrove.service.reference import openapi

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
DESCRIBED = openapi.describe(ROUTES)
SCHEMAS = DESCRIBED["components"]["schemas"]
OPERATIONS = [
    (method.upper(), path, operation)
    for path, own in DESCRIBED["paths"].items()
    for method, operation in own.items()
]


def test_every_field_and_parameter_has_a_description():
    """Add a missing one to `service/reference/fields.toml`."""
    fields = [
        (f"{name}.{field}", form)
        for name, schema in SCHEMAS.items()
        for field, form in schema["properties"].items()
    ]
    fields += [
        (f"{path} {own['name']}", own)
        for _, path, operation in OPERATIONS
        for own in operation["parameters"]
    ]
    assert len(fields) > 500
    assert [name for name, form in fields if not form.get("description")] == []
    assert [path for _, path, own in OPERATIONS if not (own["summary"] and own["tags"])] == []


def test_no_description_outlives_its_field():
    for name, table in openapi.FIELDS.items():
        if name not in ("any", "path", "query"):
            assert set(table) - {"_like"} <= set(SCHEMAS[name]["properties"]), name


@on_sqlite
def test_every_body_has_an_example_that_the_service_takes(site):
    calls = {name: [] for name in openapi.EXAMPLES}
    for method, path, operation in OPERATIONS:
        if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
            for own in operation["parameters"]:
                path = path.replace(f"{{{own['name']}}}", own["example"])
            calls[body["schema"]["$ref"].rpartition("/")[2]].append((method, path, body["example"]))
    token = ""
    for name, listed in calls.items():
        assert listed, name
        for method, path, example in listed:
            answer = site.call(
                method, path, example | {"token": token} if "token" in example else example
            )
            assert answer.status == 404 if name == "Rollback" else answer.status < 300, (
                answer.content
            )
            token = answer.json()["offers"][0]["token"] if name == "DecisionRequest" else token


@on_sqlite
def test_the_viewer_works_with_nothing_from_elsewhere(serve, browser):
    server = serve()
    assert server.http.get("/docs/index.template.html").status_code == 404
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(120_000)
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda note: note.type == "error" and errors.append(note.text))
        page.goto("/docs")
        page.get_by_role("button", name=re.compile("post.*v1.*clicks", re.I)).first.click()
        expect(page.locator("body")).to_contain_text("THE OFFER'S TOKEN", timeout=120_000)
        expect(page.locator("body")).to_contain_text("keys.env")
        assert errors == []
        assert all(url.startswith(server.url) for url in requests)
