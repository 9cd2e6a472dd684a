"""Reads YAML into typed Structs.

Scalars stay text until the schema says what they are, so `region: no` is Norway and `id: 4.10` keeps its zero.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from msgspec import inspect

from gateway.core.jsontext import MALFORMED, loads
from gateway.settings.nodes import NOTHING, Node, parse
from gateway.settings.problems import SettingsError, Where, unknown

T = TypeVar("T")

_VARIABLE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_OTHERS_VARIABLE = re.compile(r"\$[A-Z][A-Z0-9_]+|%[A-Z][A-Z0-9_]+%|(\$env:|os\.environ/)\w+")
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = r"[+-]?(?:\d[\d_]*(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_LARGEST_WHOLE = 2**53  # past which a float, here or in Redis, has gaps
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
FORMS = {
    "": (re.compile(f"({_NUMBER})()"), "a number"),
    "duration": (re.compile(rf"({_NUMBER})\s*(ms|min|[smhd]|)"), "a duration such as 300ms, 5s, 10m or 14d"),
    "percent": (re.compile(rf"({_NUMBER})\s*%?()"), "a percentage such as 10"),
    "usd": (re.compile(rf"\$?\s*({_NUMBER})()"), "an amount of dollars such as 12.50"),
}
_SHAPES: dict[type, tuple[type, ...]] = {
    dict: (inspect.StructType, inspect.DictType),
    tuple: (inspect.ListType,),
    str: (inspect.StrType,),
}
_FREE_FORM = {dict: inspect.type_info(dict[str, Any]), tuple: inspect.type_info(list[Any])}


class Document:
    """One YAML (or JSON) text. `${NAME}` is read from `env`, and is plain text without one."""

    def __init__(self, text: bytes | str, env: Mapping[str, str] | None = None) -> None:
        self._env = env
        self.root = parse(text)

    def read(self, shape: type[T], *path: str) -> T:
        """The whole document, or the part at `path`."""
        try:
            value: T = self._read(self._at(path), _type_info(shape), path)
        except SettingsError as error:
            raise self.locate(error) from None
        return value

    def names(self, *path: str) -> list[str]:
        found = self._at(path).value
        return list(found) if isinstance(found, dict) else []

    def _at(self, path: Where) -> Node:
        node = self.root
        for part in path:
            node = _child(node, part)
        return node

    def locate(self, error: SettingsError) -> SettingsError:
        """Gives the error the line of its path, or of as much of it as is written."""
        nodes = (self._at(error.path[:length]) for length in range(len(error.path), 0, -1))
        error.line = error.line or next((node.line for node in nodes if node is not NOTHING), 1)
        return error

    def _read(self, node: Node, shape: inspect.Type, path: Where, unit: str = "") -> Any:
        value = node.value
        if isinstance(shape, inspect.Metadata):
            return self._read(node, shape.type, path, (shape.extra or {}).get("unit", unit))
        if isinstance(shape, inspect.UnionType):
            if node.is_null and not value:  # a cap or a constraint left blank must not pass for none
                raise SettingsError(path, "has no value. Give it one, or leave it out.")
            return None if node.is_null and shape.includes_none else self._read(node, _member(shape, node), path, unit)
        if isinstance(shape, inspect.StructType):
            return self._read_struct(_pairs(node, path), shape, path)
        if isinstance(shape, inspect.DictType):
            return {key: self._read(item, shape.value_type, (*path, key)) for key, item in _pairs(node, path).items()}
        if isinstance(shape, inspect.ListType):
            if isinstance(value, str) and "," in value:
                raise SettingsError(path, "a list goes in brackets: [a, b]")
            items = () if node.is_null else value if isinstance(value, tuple) else (node,)
            return [self._read(item, shape.item_type, (*path, index)) for index, item in enumerate(items)]
        if isinstance(shape, inspect.AnyType):
            if isinstance(value, str):
                return value if node.quoted else _json_scalar(value)
            return self._read(node, _FREE_FORM[type(value)], path)
        if not isinstance(value, str):
            raise SettingsError(path, "expected a single value, not a list or a mapping")
        if node.is_null:
            raise SettingsError(path, "has no value")
        if unit == "secret" and _OTHERS_VARIABLE.fullmatch(value):  # or the variable's name would be the key
            raise SettingsError(path, 'a variable is written "${NAME}"')
        return _scalar(self._expand(value, path).strip(), shape, unit, path)

    def _read_struct(self, pairs: dict[str, Node], shape: inspect.StructType, path: Where) -> Any:
        fields = _fields(shape.cls)
        values = {}
        for key, item in pairs.items():
            field = fields.get(key.lower())
            if field is None and ":" in key:  # the rest of it may be a key
                raise SettingsError((*path, key.partition(":")[0]), "needs a plain space after its colon", item.line)
            if field is None:
                raise SettingsError((*path, key), unknown("setting", key, fields))
            if field.name in values:
                raise SettingsError((*path, key), "is set twice")
            values[field.name] = self._read(item, field.type, (*path, key))
        try:
            return shape.cls(**values)
        except TypeError:
            missing = next(name for name, field in fields.items() if field.required and field.name not in values)
            raise SettingsError(path, f"needs `{missing}`") from None

    def _expand(self, text: str, path: Where) -> str:
        env = self._env
        if env is None or "${" not in text:
            return text

        def value(match: re.Match[str]) -> str:
            if match[1] is None:
                return "${"
            if not match[2]:
                raise SettingsError(path, "`${` is not closed. Write `$${` for the text itself.")
            name = match[1].strip()
            if ":" in name and name not in env:
                raise SettingsError(path, "`${NAME}` takes a variable's name, and no default")
            if not env.get(name, "").strip():
                raise SettingsError(path, f"the environment variable {name} is {'empty' if name in env else 'not set'}")
            return env[name]

        return _VARIABLE.sub(value, text)


def _child(node: Node, part: str | int) -> Node:
    """Settings' names ignore letter case, and so do some of the operator's."""
    if isinstance(node.value, dict):
        folded = (each for name, each in node.value.items() if name.lower() == str(part).lower())
        return node.value.get(str(part)) or next(folded, NOTHING)
    listed = isinstance(node.value, tuple) and isinstance(part, int) and node.value[part : part + 1]
    return listed[0] if listed else NOTHING


def _pairs(node: Node, path: Where) -> dict[str, Node]:
    if not (node.is_null or isinstance(node.value, dict)):
        raise SettingsError(path, "expected a mapping of `name: value` pairs")
    return node.value if isinstance(node.value, dict) else {}


def _scalar(text: str, shape: inspect.Type, unit: str, path: Where) -> Any:
    if isinstance(shape, inspect.StrType):
        if unit == "secret" and not (text and text.isascii() and text.isprintable()):
            raise SettingsError(path, "must be one line of ASCII text, and not empty")
        return text
    word = text.lower()
    if isinstance(shape, inspect.LiteralType):
        if word not in shape.values:
            raise SettingsError(path, unknown("value", text, map(str, shape.values)))
        return word
    if isinstance(shape, inspect.BoolType):
        if word not in BOOLEANS:
            raise SettingsError(path, f"expected true or false, not {text!r}")
        return BOOLEANS[word]
    assert isinstance(shape, inspect.IntType | inspect.FloatType)
    form, expected = FORMS[unit]
    match = form.fullmatch(word)
    number = float(match[1].replace("_", "")) * _SECONDS[match[2]] if match else math.nan
    if not math.isfinite(number):
        raise SettingsError(path, f"expected {expected}, not {text!r}")
    if shape.gt is not None and number <= shape.gt:
        raise SettingsError(path, f"must be more than {shape.gt:g}, not {text}")
    if shape.ge is not None and number < shape.ge:
        raise SettingsError(path, f"must be at least {shape.ge:g}, not {text}")
    if shape.le is not None and number > shape.le:
        raise SettingsError(path, f"must be at most {shape.le:g}, not {text}")
    if isinstance(shape, inspect.FloatType):
        return number
    if not number.is_integer() or re.fullmatch(r"\d+\.\d{3}", word):  # 32.000 is a thousands mark in half the world
        raise SettingsError(path, f"expected a whole number with no separators, not {text!r}")
    if abs(number) > _LARGEST_WHOLE:
        raise SettingsError(path, f"must be at most {_LARGEST_WHOLE:,}, not {text}")
    return int(number)


def _member(union: inspect.UnionType, node: Node) -> inspect.Type:
    """The member of a union that the node is written as."""
    members = [member for member in union.types if not isinstance(member, inspect.NoneType)]
    return next((member for member in members if isinstance(member, _SHAPES[type(node.value)])), members[0])


def _json_scalar(text: str) -> Any:
    """In a free-form value, such as a tool's schema, only what JSON would read as a number or a constant is one."""
    try:
        return loads(text.encode())
    except MALFORMED:
        return text


_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


@cache
def _fields(struct: type) -> dict[str, inspect.Field]:
    shape = _type_info(struct)
    assert isinstance(shape, inspect.StructType)
    return {field.encode_name: field for field in shape.fields}
