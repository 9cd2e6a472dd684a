"""Rewrites a JSON schema for a model that takes only some of the language. No function changes its argument.

What has to leave a schema goes into its description, where the model can still read it. The reply is checked against
the caller's own schema.
"""

from collections.abc import Callable, Iterator
from typing import Any

from gateway.apis.shapes import as_list, as_object, member, without
from gateway.core.jsontext import Json, dumps

UNIONS = ("allOf", "anyOf", "oneOf")
NOT_AT_THE_ROOT = (*UNIONS, "not", "enum", "$ref")

_MOST_MERGED = 100_000  # properties, counted at every level
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", *UNIONS)
_MERGED = ("type", "properties", "required", "additionalProperties", "title", "$ref", *UNIONS)
_MAY_REFUSE_NULL = (*UNIONS, "not", "enum", "const", "$ref")  # besides `type`

# What Claude cannot compile into a grammar.
_CONSTRAINTS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
    | {"maxItems", "uniqueItems", "contains", "minContains", "maxContains", "prefixItems"}
    | {"minProperties", "maxProperties", "patternProperties", "propertyNames", "unevaluatedProperties"}
    | {"dependentRequired", "dependentSchemas", "if", "then", "else", "not"}
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
# What Gemini takes in an output schema, and does not enforce.
_IGNORED_BY_GEMINI = (_CONSTRAINTS - {"minimum", "maximum", "maxItems", "prefixItems"}).union(
    ("pattern", "const", "allOf", "oneOf")
)
# What OpenAI refuses in a strict schema.
_NOT_STRICT = frozenset(
    {"oneOf", "not", "if", "dependentRequired", "dependentSchemas", "uniqueItems", "contains", "propertyNames"}
)


class TooLargeError(Exception):
    """A union whose references multiply its properties beyond any real tool's. It is left as it is."""


def nodes(schema: Any) -> Iterator[Json]:
    """A schema and all the schemas inside it."""
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        if type(node) is list:
            waiting += node
        elif type(node) is dict:
            yield node
            waiting += (node[name] for name in _NESTED if name in node)
            waiting += (inner for name in _BY_NAME for inner in as_object(node.get(name)).values())


def _mapped(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy in which `change` has been applied to every schema, the outermost first."""
    if type(schema) is list:
        return [_mapped(each, change) for each in schema]
    if type(schema) is not dict:
        return schema
    node = dict(change(schema))
    for name, value in node.items():
        if name in _NESTED:
            node[name] = _mapped(value, change)
        elif name in _BY_NAME and type(value) is dict:
            node[name] = {key: _mapped(inner, change) for key, inner in value.items()}
    return node


def _is(node: Json, kind: str) -> bool:
    return node.get("type") == kind or kind in as_list(node.get("type"))


def _is_object(node: Json) -> bool:
    return _is(node, "object") or ("properties" in node and "type" not in node)


def _described(node: Json, keywords: Json) -> Json:
    """The schema with these keywords at the end of its description."""
    if not keywords:
        return node
    said = (node.get("description"), dumps(keywords).decode())
    return {**node, "description": "\n\n".join(filter(None, said))}


def _target(reference: str, root: Json) -> Any:
    """What a reference within the same document points at, or None."""
    start, *path = reference.split("/")
    return member(root, *(name.replace("~1", "/").replace("~0", "~") for name in path)) if start == "#" else None


# A union at the root.


def as_one_object(schema: Json) -> Json:
    """An object that takes all that a union of objects takes."""
    merged = _Merger(schema).merged(schema)
    kept = without(schema, (*NOT_AT_THE_ROOT, "required"))
    kept |= {"type": "object", "properties": merged["properties"]}
    if merged["required"]:
        kept["required"] = merged["required"]
    lost = {name: schema[name] for name in ("not", "enum") if name in schema}
    return _described(kept, merged["rules"] | lost)


class _Merger:
    """Sums up a schema as its `properties`, those `required` in every case, and the `rules` that this leaves out."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._merged = 0
        self._by_reference: dict[str, Json] = {}

    def merged(self, schema: Any) -> Json:
        node = as_object(schema)
        parts = [self.merged(part) for part in as_list(node.get("allOf"))]
        if "$ref" in node:
            parts.append(self._referred(node["$ref"]))
        parts += (self._either(name, node[name]) for name in ("anyOf", "oneOf") if node.get(name))
        self._merged += sum(len(part["properties"]) + len(part["required"]) for part in parts)
        if self._merged > _MOST_MERGED:
            raise TooLargeError
        own = {"properties": as_object(node.get("properties")), "required": as_list(node.get("required"))}
        rules = [part["rules"] for part in parts if part["rules"]]
        if node is not self._root and (others := without(node, _MERGED)):
            rules.append(others)
        return {
            "properties": _properties([own, *parts], "allOf"),
            "required": list(dict.fromkeys(name for part in (own, *parts) for name in part["required"])),
            "rules": {"allOf": rules} if len(rules) > 1 else next(iter(rules), {}),
        }

    def _referred(self, reference: str) -> Json:
        """The first use of a reference has all of it. A later one has its names, so that nothing can multiply."""
        if reference in self._by_reference:
            known = self._by_reference[reference]
            return {"properties": dict.fromkeys(known["properties"]), "required": known["required"], "rules": {}}
        self._by_reference[reference] = self.merged({})  # for a reference to itself
        self._by_reference[reference] = self.merged(_target(reference, self._root))
        return self._by_reference[reference]

    def _either(self, keyword: str, alternatives: list[Any]) -> Json:
        options = [self.merged(option) for option in alternatives]
        always = set.intersection(*(set(option["required"]) for option in options))
        return {
            "properties": _properties(options, "anyOf"),
            "required": [name for name in options[0]["required"] if name in always],
            "rules": {keyword: list(map(_outline, options))},
        }


def _properties(parts: list[Json], keyword: str) -> Json:
    """The properties of all the parts. One that they define differently gets all its definitions, under `keyword`."""
    found: dict[str, dict[bytes, Any]] = {}
    for part in parts:
        for name, schema in part["properties"].items():
            definitions = found.setdefault(name, {})
            if schema is not None:
                definitions[dumps(schema)] = schema
    return {name: _one_of(list(definitions.values()), keyword) for name, definitions in found.items()}


def _one_of(definitions: list[Any], keyword: str) -> Any:
    return {keyword: definitions} if len(definitions) > 1 else next(iter(definitions), None)


def _outline(option: Json) -> Json:
    """What tells one alternative from another: its properties' names, their fixed values, and those required."""
    properties = {
        name: {key: value for key, value in as_object(schema).items() if key in ("const", "enum")}
        for name, schema in option["properties"].items()
    }
    outline = {"properties": properties, "required": option["required"]}
    return {**{name: value for name, value in outline.items() if value}, **option["rules"]}


# Arrays.


def with_items(schema: Json) -> Json:
    """The schema with `items` in every array. An empty one allows anything, as none does."""
    filled: Json = _mapped(schema, lambda node: {**node, "items": {}} if _lacks_items(node) else node)
    return filled


def _lacks_items(node: Json) -> bool:
    return _is(node, "array") and node.get("items", True) is True


# Schemas that a model enforces.


def is_closed(schema: Json) -> bool:
    """Whether OpenAI takes it as `strict`: an object, in which every object is closed and requires all it has."""
    if "anyOf" in schema or schema.get("type", "object") != "object":
        return False
    for node in nodes(schema):
        if not _NOT_STRICT.isdisjoint(node):
            return False
        optional = as_object(node.get("properties")).keys() - as_list(node.get("required"))
        if _is_object(node) and (optional or node.get("additionalProperties") is not False):
            return False
    return True


def is_enforced_by_gemini(schema: Json) -> bool:
    """Whether Gemini holds an answer to all of it."""
    return all(map(_IGNORED_BY_GEMINI.isdisjoint, nodes(schema)))


def with_nulls(schema: Any) -> Any:
    """The schema with OpenAPI's `nullable`, which OpenAI's SDK for Node writes, in the words of JSON Schema."""
    return _mapped(schema, lambda node: _or_null(node) if node.get("nullable") is True else node)


def _or_null(node: Json) -> Json:
    widened = without(node, _MAY_REFUSE_NULL)
    if "type" in node and not _is(node, "null"):
        widened["type"] = [*(as_list(node["type"]) or [node["type"]]), "null"]
    if refusing := {name: node[name] for name in _MAY_REFUSE_NULL if name in node}:
        widened["anyOf"] = [refusing, {"type": "null"}]
    return widened


def can_be_closed(schema: Json) -> bool:
    """Whether `for_grammar` keeps its meaning: it has no object whose keys are free, and is not recursive."""
    for node in nodes(schema):
        others = node.get("additionalProperties")
        if _is_object(node) and others is not False:
            takes_none = node is schema and others is None and "properties" in node  # a tool with no parameters
            is_map = bool(as_object(others) or node.get("patternProperties"))
            if is_map or not (node.get("properties") or takes_none):
                return False
    return not _is_recursive(schema)


def _is_recursive(root: Json) -> bool:
    finished: dict[str, bool] = {}  # by reference; False while what it points at is being read

    def loops(schema: Any) -> bool:
        for node in nodes(without(as_object(schema), ("$defs", "definitions"))):
            reference = node.get("$ref")
            if type(reference) is str and not finished.get(reference):
                if reference in finished:
                    return True
                finished[reference] = False
                if loops(_target(reference, root)):
                    return True
                finished[reference] = True
        return False

    return loops(root)


def for_grammar(schema: Json) -> Json:
    """The schema as Claude can enforce it: objects closed, `oneOf` as `anyOf`, and constraints in descriptions."""
    fitted: Json = _mapped(schema, _node_for_grammar)
    return fitted


def _node_for_grammar(node: Json) -> Json:
    moved = {name: value for name, value in node.items() if _is_constraint(name, value)}
    if "oneOf" in node and "anyOf" in node:
        moved["oneOf"] = node["oneOf"]
    kept = {"anyOf" if name == "oneOf" else name: value for name, value in node.items() if name not in moved}
    if _is_object(node):
        kept["additionalProperties"] = False
    return _described(kept, moved)


def _is_constraint(name: str, value: Any) -> bool:
    if name == "minItems":
        return value not in (0, 1)
    if name == "format":
        return value not in _FORMATS
    return name in _CONSTRAINTS
