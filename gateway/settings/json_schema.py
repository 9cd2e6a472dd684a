"""A JSON Schema of the settings file, for editors.

It allows the forms that the reader does (`5s`, `10%`, `${NAME}`, one item for a list), with names in lower case.
What only compiling can tell, such as an unknown model, is left to `gateway check`.
"""

import json

from msgspec import NODEFAULT, inspect

from gateway.core.jsontext import Json
from gateway.settings.document import BOOLEANS, FORMS
from gateway.settings.schema import Settings

_NULL = {"type": "null"}
_VARIABLE = {"$ref": "#/$defs/variable"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}


def settings_schema() -> str:
    definitions: dict[str, Json] = {"variable": {"type": "string", "pattern": r"\$\{[^}]+\}"}}
    for unit, (form, expected) in FORMS.items():
        definitions[unit or "number"] = {"type": "string", "pattern": f"^{form.pattern}$", "description": expected}
    _schema(inspect.type_info(Settings), definitions)
    root = definitions.pop(Settings.__name__)
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "role-gateway settings"}
    return json.dumps(header | root | {"$defs": definitions}, indent=2) + "\n"


def _schema(shape: inspect.Type, definitions: dict[str, Json], unit: str = "") -> Json:
    match shape:
        case inspect.Metadata():
            unit = (shape.extra or {}).get("unit", unit)
            return (shape.extra_json_schema or {}) | _schema(shape.type, definitions, unit)
        case inspect.UnionType():
            return {"anyOf": [_schema(member, definitions, unit) for member in shape.types]}
        case inspect.NoneType():
            return _NULL
        case inspect.StructType():
            definitions[shape.cls.__name__] = _section(shape, definitions)
            return {"$ref": f"#/$defs/{shape.cls.__name__}"}
        case inspect.DictType():
            return {"type": ["object", "null"], "additionalProperties": _schema(shape.value_type, definitions)}
        case inspect.ListType():
            item = _schema(shape.item_type, definitions)
            return {"anyOf": [{"type": ["array", "null"], "items": item}, item]}
        case inspect.StrType():
            return {"type": ["string", "number", "boolean"]}  # as an editor sees `id: 4.10` and `region: no`
        case inspect.LiteralType():
            return {"anyOf": [{"enum": list(shape.values)}, _VARIABLE]}
        case inspect.BoolType():
            return {"anyOf": [{"type": "boolean"}, {"enum": list(BOOLEANS)}, _VARIABLE]}
        case inspect.IntType() | inspect.FloatType():
            bounds = {word: bound for name, word in _BOUNDS.items() if (bound := getattr(shape, name)) is not None}
            number = {"type": "integer" if isinstance(shape, inspect.IntType) else "number", **bounds}
            return {"anyOf": [number, {"$ref": f"#/$defs/{unit or 'number'}"}, _VARIABLE]}
    raise TypeError(f"No JSON Schema is written for {shape}")


def _section(shape: inspect.StructType, definitions: dict[str, Json]) -> Json:
    properties = {}
    for field in shape.fields:
        default = {} if field.default in (NODEFAULT, None) else {"default": field.default}
        properties[field.encode_name] = _schema(field.type, definitions) | default
    required = [field.encode_name for field in shape.fields if field.required]
    kind = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    return {**kind, "properties": properties, "additionalProperties": False}
