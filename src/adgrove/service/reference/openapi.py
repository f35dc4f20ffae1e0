"""The OpenAPI description of the routes. `fields.toml` and `examples.toml` have its words."""

import re
import tomllib
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec
from starlette.responses import Response

from adgrove.service.http.endpoints import ErrorAnswer, Route

_KEYS = {
    "anyone": "Needs no key.",
    "decide": "Needs a decide or an admin key.",
    "admin": "Needs an admin key.",
}
_FOR_BROWSERS = " A browser key may call it too, and its answer leaves out all about money."
_FOR_SELLERS = " An advertiser's key may read what is that advertiser's."
_INTRODUCTION = """Decide which offer or ad each visitor sees.

**Keys.** Send one as `Authorization: Bearer KEY`, or give it to Authorize on this page. The first
start writes `ADGROVE_API_KEY`, for decisions and outcomes, and `ADGROVE_ADMIN_KEY`, for everything,
to `keys.env` in the data folder, unless you set them yourself. `POST /v1/keys` makes more.

**First calls.** `PUT` a placement and its offers, and then `POST /v1/decisions`. Each offer in the
answer has a `token`. A click, an impression or a reward takes that token, and not the decision's
`id`. A purchase takes the visitor's id.

Money is a decimal string, such as `"0.30"`. Calls made from this page are real ones.
"""
# A route is listed under the first of these that matches its path.
_SECTIONS = {
    "Decisions and outcomes": "/v1/(decision|click|reward|impression|purchase|go/)|/adgrove.js",
    "Models and lift": "/v1/placements/[^/]+/(model|rollback|unpin|train|stats|comparisons)",
    "Placements and offers": "/v1/placements",
    "Reports and credits": "/v1/(report|credits|advertisers/[^/]+/statement)",
    "Advertisers and campaigns": "/v1/(advertisers|campaigns|catalog)",
    "Operations": "/",
}
_PATH_EXAMPLES = {"advertiser": "acme", "placement": "home", "offer": "boots", "campaign": "winter"}
FIELDS, EXAMPLES = (
    tomllib.loads(files(__package__).joinpath(name).read_text("utf-8"))
    for name in ("fields.toml", "examples.toml")
)


def describe(routes: list[Route]) -> dict[str, Any]:
    hints = [route.hints for route in routes]
    named = [hint.get(part) for hint in hints for part in ("body", "return")]
    kinds = [
        kind for kind in dict.fromkeys([ErrorAnswer, *named]) if kind not in (None, bytes, Response)
    ]
    references, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    for name, schema in components.items():
        for field, form in schema["properties"].items():
            form["description"] = _meaning(re.sub("(Put|Patch)$", "", name), field)
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route, hint in zip(routes, hints, strict=True):
        operations = paths.setdefault(route.path.replace(":path}", "}"), {})
        operations[route.method.lower()] = _operation(route, hint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "adgrove", "version": version("adgrove"), "description": _INTRODUCTION},
        "tags": [{"name": name} for name in _SECTIONS],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, hints: dict[str, Any], schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any, otherwise: str) -> dict[str, Any]:
        return (
            {"application/json": {"schema": schemas[kind]}} if kind in schemas else {otherwise: {}}
        )

    answer = {"description": "Done.", "content": content(hints["return"], route.media_type)}
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "tags": [next(name for name, own in _SECTIONS.items() if re.match(own, route.path))],
        "summary": route.handler.__doc__,
        "description": _KEYS[route.access]
        + _FOR_BROWSERS * bool(route.for_browsers)
        + _FOR_SELLERS * (route.sellers != "closed"),
        "security": [] if route.access == "anyone" else [{"key": []}],
        "parameters": [_path_parameter(name) for name in re.findall(r"{(\w+)", route.path)],
        "responses": {
            str(route.status): {"description": "Redirect."} if route.status == 302 else answer,
            "default": {"description": "Refused.", "content": content(ErrorAnswer, "")},
        },
    }
    if "query" in hints:
        operation["parameters"] += _query_parameters(hints["query"])
    if "body" in hints:
        body = content(hints["body"], "application/octet-stream")
        if example := EXAMPLES.get(hints["body"].__name__):
            body["application/json"]["example"] = example
        operation["requestBody"] = {"required": True, "content": body}
    return operation


def _meaning(name: str, field: str) -> str:
    table = FIELDS.get(name, {})
    if field in table or name == "any":
        return str(table.get(field, ""))
    return _meaning(table.get("_like", "any"), field)


def _path_parameter(name: str) -> dict[str, Any]:
    example = {"example": _PATH_EXAMPLES[name]} if name in _PATH_EXAMPLES else {}
    return _parameter(name, "path", True, {"type": "string"}) | example


def _query_parameters(query: type[msgspec.Struct]) -> list[dict[str, Any]]:
    schema = msgspec.json.schema_components([query])[1][query.__name__]
    return [
        _parameter(name, "query", name in schema["required"], form)
        for name, form in schema["properties"].items()
    ]


def _parameter(name: str, place: str, is_required: bool, schema: Any) -> dict[str, Any]:
    described = {"name": name, "description": _meaning(place, name)}
    return {**described, "in": place, "required": is_required, "schema": schema}
