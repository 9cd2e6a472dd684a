"""Reads from a request what its reply must be like. A part of an odd shape asks for nothing."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from gateway.core.answer import FREE_TEXT, Expectation, ToolCall
from gateway.core.jsontext import Json

_ANY_OBJECT = {"type": "object"}
# Where each API keeps its output format: a field, then the path within it.
_FORMATS: dict[str, tuple[tuple[str, str], ...]] = {
    "chat": (("response_format", ""),),
    "responses": (("text", "format"),),
    "messages": (("output_config", "format"), ("output_format", "")),
}
_HOSTED_VERSION = re.compile(r"_(?:preview|use|\d).*")  # `computer_use_preview` makes a `computer_call`
_ByName = dict[str, list[Json]]  # toolsets and hosted tools have none
_PROMPT = ("messages", "input", "system", "instructions")
_DECLARE_NOTHING = ("text", "tool_use", "function_call", "function_call_output", "reasoning", "thinking")
_NOT_DECLARATIONS = frozenset({"input", "arguments", "output"})


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def expectation(api: str, data: Json, *, always: bool = False) -> Expectation | None:
    """None for a request with no tools and no output format, unless `always`."""
    if api not in _FORMATS:
        return None
    output = None
    for field, inner in _FORMATS[api]:
        if output is None and field in data:
            output = _output_schema(as_object(data[field]).get(inner) if inner else data[field])
    offers_tools = data.get("tools") or data.get("functions")
    if not (offers_tools or always or output is not None):
        return None
    expected = Expectation(_Schemas(data).of, partial(_turn_called_tool, data), output)
    if offers_tools:
        expected.single_call = data.get("parallel_tool_calls") is False
        if choice := data.get("tool_choice") or data.get("function_call"):
            _read_choice(choice if type(choice) is dict else {"type": choice}, expected)
    return expected


def _output_schema(output_format: Any) -> Any:
    asked = as_object(output_format)
    if asked.get("type") not in ("json_schema", "json_object"):
        return None
    schema = (as_object(asked.get("json_schema")) or asked).get("schema")
    return _ANY_OBJECT if schema is None else schema


def _read_choice(choice: Json, expected: Expectation) -> None:
    kind = choice.get("type")
    if choice.get("disable_parallel_tool_use") is True:
        expected.single_call = True
    if kind == "none":
        expected.allowed = frozenset()
    elif kind in ("required", "any", "programmatic_tool_calling"):
        expected.must_call = True
    elif kind == "allowed_tools":
        subset = as_object(choice.get("allowed_tools")) or choice
        expected.must_call = subset.get("mode") == "required"
        expected.allowed = frozenset(map(_reference, as_objects(subset.get("tools"))))
    elif kind != "auto" and any(reference := _reference(choice)):
        expected.must_call = True
        expected.allowed = frozenset({reference})


def _reference(tool: Json) -> tuple[str, str]:
    kind, name = as_text(tool.get("type")), as_text(_definition(tool).get("name"))
    if kind == "namespace":
        return name, ""
    namespace = as_text(tool.get("namespace") or tool.get("server_label"))
    if name or namespace or kind in ("function", "custom", "tool"):
        return namespace, name
    return "", _HOSTED_VERSION.sub("", kind)


def _definition(tool: Json) -> Json:
    inner = tool.get("function") or tool.get("custom")
    return inner if type(inner) is dict else tool


def without_history(data: Json) -> Json:
    """A request that expects the same of its reply, but for the check on claims."""
    kept = {name: value for name, value in data.items() if name not in _PROMPT}
    return kept | {"messages": list(_declared_in(_history(data)))[::-1]}


class _Schemas:
    """Looks tools up by name, since a reply may call thousands."""

    def __init__(self, data: Json) -> None:
        self._data = data
        self._offered: _ByName | None = None
        self._declared: _ByName | None = None

    def of(self, call: ToolCall) -> Any:
        data = self._data
        if self._offered is None:
            self._offered = _by_name(as_objects(data.get("tools") or data.get("functions")))
        if (schema := _find_among(self._offered, call)) is not None:
            return schema
        if self._declared is None:
            self._declared = _by_name(_declared_in(_history(data)))
        if (schema := _find_among(self._declared, call)) is not None:
            return schema
        return _ANY_OBJECT if _tools_kept_by_provider(data, self._offered.get("", [])) else None


def _by_name(tools: Iterable[Json]) -> _ByName:
    named: _ByName = {}
    for tool in tools:
        named.setdefault(as_text(_definition(tool).get("name")), []).append(tool)
    return named


def _find_among(tools: _ByName, call: ToolCall) -> Any:
    named = tools.get(call.namespace or call.name, [])
    return _find(named + tools.get("", []) if call.namespace else named, call.namespace, call.name)


def _find(tools: list[Json], namespace: str, name: str) -> Any:
    for tool in tools:
        if not namespace:
            definition = _definition(tool)
            if definition.get("name") == name and tool.get("type") != "namespace":
                schema = definition.get("parameters", definition.get("input_schema"))
                if schema is not None:
                    return schema
                return FREE_TEXT if tool.get("type") == "custom" else _ANY_OBJECT
        elif as_text(tool.get("type")).startswith(f"{namespace}_toolset"):
            return _ANY_OBJECT
        elif tool.get("type") == "namespace" and tool.get("name") == namespace:
            if (schema := _find(as_objects(tool.get("tools")), "", name)) is not None:
                return schema
        elif tool.get("name") == namespace == name:  # a deferred function is its own namespace
            return _find([tool], "", name)
    return None


def _declared_in(history: list[Json]) -> Iterator[Json]:
    """Tools that a search or an update added along the way, newest first."""
    pending = history.copy()
    while pending:
        item = pending.pop()
        if "parameters" in item or "input_schema" in item or item.get("type") in ("namespace", "custom"):
            yield item
        elif "tool_calls" not in item and item.get("type") not in _DECLARE_NOTHING:
            for field, value in item.items():
                if type(value) in (dict, list) and field not in _NOT_DECLARATIONS:
                    pending += [value] if type(value) is dict else as_objects(value)


def _tools_kept_by_provider(data: Json, tools: list[Json]) -> bool:
    """A stored prompt, or a tool search in a stored conversation, can offer tools that the request does not show."""
    continues = data.get("previous_response_id") or data.get("conversation")
    return type(data.get("prompt")) is dict or (bool(continues) and any(t.get("type") == "tool_search" for t in tools))


def _history(data: Json) -> list[Json]:
    return as_objects(data.get("messages") or data.get("input"))


def _turn_called_tool(data: Json) -> bool:
    """Looks back as far as the answer that closed the turn before."""
    user_spoke = False
    for item in reversed(_history(data)):
        role = item.get("role")
        if role == "assistant" and user_spoke:
            return False
        if role in ("tool", "function") or as_text(item.get("type")).endswith(("_call", "_output")):
            return True
        if any(as_text(block.get("type")).endswith("tool_result") for block in as_objects(item.get("content"))):
            return True
        user_spoke = user_spoke or role == "user"
    return False
