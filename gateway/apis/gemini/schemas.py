"""Google's `Schema`, a dialect of OpenAPI's, as JSON Schema."""

from typing import Any

from gateway.apis.gemini.spelling import in_camel_case
from gateway.apis.shapes import as_list, as_object
from gateway.core.jsontext import Json, loads

# JSON has no 64-bit integers, so Google's SDKs write these as strings.
_COUNTS = frozenset({"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"})
_RENAMED = {"defs": "$defs", "ref": "$ref"}
_GOOGLES_OWN = ("nullable", "propertyOrdering", "example")


def json_schema(holder: Json, field: str, own_field: str) -> Json | None:
    """The schema that is given in either way: as JSON Schema in `field`, or as Google's in `own_field`."""
    if holder.get(field) is not None:
        return as_object(holder[field])
    return _converted(holder[own_field]) if holder.get(own_field) else None


def _converted(written: Json) -> Json:
    schema = in_camel_case(written)
    converted = {
        _RENAMED.get(name, name): _member(name, value) for name, value in schema.items() if name not in _GOOGLES_OWN
    }
    if converted.get("format") == "enum":
        del converted["format"]
    if converted.get("type") in ("integer", "number") and "enum" in converted:  # whose members can only be strings
        converted["enum"] = [loads(each.encode()) if type(each) is str else each for each in converted["enum"]]
    if converted.get("type") == "type_unspecified":
        del converted["type"]
    if "example" in schema:
        converted["examples"] = [schema["example"]]
    if "properties" in converted:  # a model writes them in the order that it reads them
        members = converted["properties"]
        first = {name: members[name] for name in as_list(schema.get("propertyOrdering")) if name in members}
        converted["properties"] = first | members
    return {"anyOf": [converted, {"type": "null"}]} if schema.get("nullable") else converted


def _member(name: str, value: Any) -> Any:
    if name == "type" and type(value) is str:
        return value.lower()
    if name in _COUNTS:
        return int(value)
    if name == "ref":
        return value.replace("#/defs/", "#/$defs/")
    if name in ("properties", "defs"):
        return {key: _converted(each) for key, each in value.items()}
    if name == "anyOf":
        return list(map(_converted, value))
    if name in ("items", "additionalProperties") and type(value) is dict:
        return _converted(value)
    return value
