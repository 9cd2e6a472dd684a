"""The admin API's description, made from its handlers' annotations and docstrings."""

import re
from importlib.metadata import version
from inspect import getdoc
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from aiohttp import web
from msgspec import Struct

from gateway.core.jsontext import Json
from gateway.web.api import ENDPOINTS, Context, Endpoint, endpoint

_PATH_PARAMETER = re.compile(r"\{(\w+)[^}]*\}")  # aiohttp allows a pattern after the name


class ErrorDetail(Struct):
    """What went wrong."""

    code: str
    message: str


class ErrorReply(Struct):
    """The body of an error. `code` is stable, and `message` says what to do."""

    error: ErrorDetail


@endpoint("GET", "/admin/openapi.json")
async def get_openapi(context: Context) -> Json:
    """This description of the admin API, in OpenAPI 3.1."""
    return describe(ENDPOINTS)


def describe(endpoints: list[Endpoint]) -> Json:
    """The OpenAPI document for these endpoints."""
    types = [ErrorReply]
    for spec in endpoints:
        types += _replies(spec)
        types += [spec.types[name] for name in ("query", "body") if name in spec.types]
    types = [each for each in types if not _is_raw(each)]
    listed, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, listed, strict=True))
    paths: dict[str, Json] = {}
    for spec in endpoints:
        path = _PATH_PARAMETER.sub(r"{\1}", spec.path)
        paths.setdefault(path, {})[spec.method.lower()] = _operation(spec, path, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "role-gateway admin API", "version": version("role-gateway")},
        "security": [{"adminKey": []}],
        "paths": dict(sorted(paths.items())),
        "components": {"schemas": components, "securitySchemes": {"adminKey": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(spec: Endpoint, path: str, schemas: dict[Any, Json], components: dict[str, Json]) -> Json:
    words = re.findall(r"\w+", path)[1:]
    description = getdoc(spec.handler) or ""
    operation = {
        "operationId": "_".join([spec.method.lower(), *words]),
        "tags": words[:1],
        "summary": re.split(r"\.\s", description)[0].removesuffix("."),
        "description": description,
        "parameters": _parameters(spec, path, schemas, components),
        "responses": {
            "200": {"description": "Done.", "content": _reply_content(spec, schemas)},
            "default": {"description": "Refused.", "content": _json(schemas[ErrorReply])},
        },
    }
    if "body" in spec.types:
        operation["requestBody"] = {"required": True, "content": _json(schemas[spec.types["body"]])}
    return operation


def _parameters(spec: Endpoint, path: str, schemas: dict[Any, Json], components: dict[str, Json]) -> list[Json]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in _PATH_PARAMETER.findall(path)
    ]
    if "query" in spec.types:
        reference = schemas[spec.types["query"]]["$ref"]
        query = components[reference.rpartition("/")[2]]
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    return parameters


def _reply_content(spec: Endpoint, schemas: dict[Any, Json]) -> Json:
    """What a successful reply may hold, by media type."""
    replies = _replies(spec)
    content: Json = {}
    if any(map(_is_raw, replies)):
        content["*/*"] = {}
    typed = [schemas[reply] for reply in replies if not _is_raw(reply)]
    if typed:
        content |= _json(typed[0] if len(typed) == 1 else {"anyOf": typed})
    return content


def _replies(spec: Endpoint) -> tuple[Any, ...]:
    """The types that an endpoint may return."""
    returned = spec.types["return"]
    if get_origin(returned) in (Union, UnionType):
        return get_args(returned)
    return (returned,)


def _is_raw(shape: Any) -> bool:
    """Whether a type is of a reply that the handler writes itself, such as CSV."""
    return isinstance(shape, type) and issubclass(shape, web.StreamResponse)


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
