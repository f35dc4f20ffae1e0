"""The OpenAPI description of the routes, and a page that shows it with nothing from elsewhere."""

import json
import re
from html import escape
from importlib.metadata import version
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
_STYLE = (
    "body{font:16px/1.5 system-ui;max-width:60rem;margin:2rem auto;padding:0 1rem}"
    "td,th{text-align:left;padding:.15rem 1rem .15rem 0;vertical-align:top}h3{margin:2rem 0 0}"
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
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route, hint in zip(routes, hints, strict=True):
        operations = paths.setdefault(route.path.replace(":path}", "}"), {})
        operations[route.method.lower()] = _operation(route, hint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "adgrove", "version": version("adgrove")},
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
        "summary": route.handler.__doc__,
        "description": _KEYS[route.access]
        + _FOR_BROWSERS * bool(route.for_browsers)
        + _FOR_SELLERS * (route.sellers != "closed"),
        "security": [] if route.access == "anyone" else [{"key": []}],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)", route.path)
        ],
        "responses": {
            str(route.status): {"description": "Redirect."} if route.status == 302 else answer,
            "default": {"description": "Refused.", "content": content(ErrorAnswer, "")},
        },
    }
    if "query" in hints:
        operation["parameters"] += _query_parameters(hints["query"])
    if "body" in hints:
        body = content(hints["body"], "application/octet-stream")
        operation["requestBody"] = {"required": True, "content": body}
    return operation


def _query_parameters(query: type[msgspec.Struct]) -> list[dict[str, Any]]:
    schema = msgspec.json.schema_components([query])[1][query.__name__]
    return [
        {"name": name, "in": "query", "required": name in schema["required"], "schema": form}
        for name, form in schema["properties"].items()
    ]


def page(description: dict[str, Any]) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>adgrove API</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        "<h1>adgrove API</h1><p>Send a key as <code>Authorization: Bearer KEY</code>. ",
        'For tools, here is <a href="openapi.json">the OpenAPI description</a>.<h2>Routes</h2>',
    ]
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            parts.append(f"<h3><code>{method.upper()} {escape(path)}</code></h3>")
            parts.append(f"<p>{escape(operation['summary'] or '')} {operation['description']}")
            for own in operation["parameters"]:
                if own["in"] == "query":
                    parts.append(f"<br>Query: <code>{own['name']}</code>, {_type(own['schema'])}")
            answer = next(iter(operation["responses"].values()))
            for words, message in (("Body", operation.get("requestBody", {})), ("Answer", answer)):
                for media_type, form in message.get("content", {}).items():
                    parts.append(f"<br>{words}: {_type(form['schema']) if form else media_type}")
    parts.append("<h2>Objects</h2>")
    for name, schema in description["components"]["schemas"].items():
        parts.append(f'<h3 id="{name}">{name}</h3><p>{escape(schema.get("description", ""))}')
        parts.append("<table><tr><th>Field<th>Type<th>Default")
        for field, form in schema["properties"].items():
            default = escape(json.dumps(form["default"])) if "default" in form else ""
            kind = "ignored" if form.get("readOnly") else _type(form)
            parts.append(f"<tr><td><code>{field}</code><td>{kind}<td>{default}")
        parts.append("</table>")
    return "\n".join(parts)


def _type(schema: dict[str, Any]) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f'<a href="#{name}">{name}</a>'
    if "enum" in schema:
        return escape(" or ".join(map(json.dumps, schema["enum"])))
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    inner = schema.get("items") or schema.get("additionalProperties")
    return str(schema.get("format") or schema.get("type", "any")) + (
        f" of {_type(inner)}" if inner else ""
    )
