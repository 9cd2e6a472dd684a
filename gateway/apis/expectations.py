"""Reads from a conversation's request what its reply must be like. A part of an odd shape asks for nothing."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gateway.apis import values
from gateway.apis.body import Body
from gateway.apis.shapes import as_object, as_objects, as_text
from gateway.core.answer import FREE_TEXT, Expectation, TextPattern, ToolCall
from gateway.core.jsontext import Json, decode

# The fields that are read here, besides `tools`, the input and each API's own output format.
FIELDS_READ = (
    *("functions", "tool_choice", "function_call", "parallel_tool_calls"),
    *("prompt", "previous_response_id", "conversation"),
)

_ANY_OBJECT = {"type": "object"}
_HOSTED_VERSION = re.compile(r"_(?:preview|use|\d).*")  # `computer_use_preview` makes a `computer_call`
_DECLARE_NOTHING = ("text", "tool_use", "function_call", "function_call_output", "reasoning", "thinking")
_NOT_DECLARATIONS = frozenset({"input", "arguments", "output"})

_ByName = dict[str, list[Json]]  # toolsets and hosted tools have none
_Allowed = frozenset[tuple[str, str]] | None


def read_expectation(body: Body, output: Any, *, strict_output: bool) -> Expectation:
    """What a request asks of its reply, given the schema of its output."""
    tools = _Offered(body)
    offers_tools = (body.tools is not None and body.tools.names) or body.get("functions")
    choice = (offers_tools and (body.get("tool_choice") or body.get("function_call"))) or "auto"
    if type(choice) is not dict:
        choice = {"type": choice}
    must_call, allowed = _read_choice(choice)
    single_call = body.get("parallel_tool_calls") is False or choice.get("disable_parallel_tool_use") is True
    return Expectation(
        schema_of=tools.schema_of,
        is_strict=tools.is_strict,
        has_strict_tool=tools.has_strict,
        output=output,
        strict_output=strict_output,
        must_call=must_call,
        allowed=allowed,
        single_call=bool(offers_tools) and single_call,
    )


def json_format(output_format: Any) -> Json | None:
    """The `schema` and `strict` of an output format, or None if it asks for no JSON."""
    asked = as_object(output_format)
    if asked.get("type") not in ("json_schema", "json_object"):
        return None
    named = as_object(asked.get("json_schema")) or asked
    return {"schema": _ANY_OBJECT} if named.get("schema") is None else named


def declared_tools(body: Body) -> list[Json]:
    """Copies of the tools that a search or an update added along the way, oldest first."""
    runs = body.turns.summaries(_declared_in) if body.turns else ()
    declared: list[Json] = values.parsed([tool for run in runs for tool in run])
    return declared


def turn_called_tool(turns: Any) -> bool:
    """Whether a tool was called since the answer that closed the turn before."""
    user_spoke = False
    for item in reversed(as_objects(turns)):
        role = item.get("role")
        if role == "assistant" and user_spoke:
            return False
        if role in ("tool", "function") or as_text(item.get("type")).endswith(("_call", "_output")):
            return True
        if any(as_text(block.get("type")).endswith("tool_result") for block in as_objects(item.get("content"))):
            return True
        if role == "user":
            user_spoke = True
    return False


def _read_choice(choice: Json) -> tuple[bool, _Allowed]:
    """Whether a `tool_choice` demands a call, and which tools it allows."""
    kind = choice.get("type")
    if kind == "auto":
        return False, None
    if kind == "none":
        return False, frozenset()
    if kind in ("required", "any", "programmatic_tool_calling"):
        return True, None
    if kind == "allowed_tools":
        subset = as_object(choice.get("allowed_tools")) or choice
        return subset.get("mode") == "required", frozenset(map(_reference, as_objects(subset.get("tools"))))
    reference = _reference(choice)
    if any(reference):
        return True, frozenset({reference})
    return False, None


def _reference(tool: Json) -> tuple[str, str]:
    """The namespace and the name that a `tool_choice` means."""
    kind = as_text(tool.get("type"))
    name = as_text(_definition(tool).get("name"))
    if kind == "namespace":
        return name, ""
    namespace = as_text(tool.get("namespace") or tool.get("server_label"))
    if name or namespace or kind in ("function", "custom", "tool"):
        return namespace, name
    return "", _HOSTED_VERSION.sub("", kind)


def _definition(tool: Json) -> Json:
    inner = tool.get("function") or tool.get("custom")
    return inner if type(inner) is dict else tool


class _Tool(NamedTuple):
    schema: Any
    strict: bool = False


_UNSEEN_TOOL = _Tool(_ANY_OBJECT)  # one whose definition only the provider has


class _Offered:
    """Looks tools up by name, since a reply may call thousands. Nothing is read until a reply calls one."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._usual: dict[str, _Tool | None] = {}  # by name: a plain tool in `tools`, which most calls are to
        self._offered: _ByName | None = None
        self._declared: _ByName | None = None

    def schema_of(self, call: ToolCall) -> Any:
        """The schema of a call's input, or None if the request offered no such tool."""
        tool = self._called(call)
        return tool and tool.schema

    def is_strict(self, call: ToolCall) -> bool:
        tool = self._called(call)
        return tool is not None and tool.strict

    def has_strict(self) -> bool:
        tools = self._body.tools
        if tools is not None and tools.remembered(_any_strict, lambda: _any_strict(decode(tools.written))):
            return True
        return _any_strict(declared_tools(self._body))

    def _called(self, call: ToolCall) -> _Tool | None:
        tools = self._body.tools
        if call.namespace or tools is None:
            return self._search(call)
        if call.name not in self._usual:
            self._usual[call.name] = _find(as_objects(tools.named(call.name)), call.name)
        return self._usual[call.name] or self._search(call)

    def _search(self, call: ToolCall) -> _Tool | None:
        body = self._body
        if self._offered is None:
            self._offered = _by_name(as_objects(body.get("tools") or body.get("functions")))
        if tool := _find_among(self._offered, call):
            return tool
        if self._declared is None:
            self._declared = _by_name(reversed(declared_tools(body)))
        tool = _find_among(self._declared, call)
        if tool is None and _tools_kept_by_provider(body, self._offered.get("", [])):
            return _UNSEEN_TOOL
        return tool


def _any_strict(tools: Any) -> bool:
    return any(_read_tool(tool).strict or _any_strict(tool.get("tools")) for tool in as_objects(tools))


def _by_name(tools: Iterable[Json]) -> _ByName:
    named: _ByName = {}
    for tool in tools:
        named.setdefault(as_text(_definition(tool).get("name")), []).append(tool)
    return named


def _find_among(tools: _ByName, call: ToolCall) -> _Tool | None:
    if not call.namespace:
        return _find(tools.get(call.name, []), call.name)
    for tool in tools.get(call.namespace, []) + tools.get("", []):
        if as_text(tool.get("type")).startswith(f"{call.namespace}_toolset"):
            return _UNSEEN_TOOL
        if tool.get("type") == "namespace" and tool.get("name") == call.namespace:
            if found := _find(as_objects(tool.get("tools")), call.name):
                return found
        elif tool.get("name") == call.namespace == call.name:  # a deferred function is its own namespace
            return _find([tool], call.name)
    return None


def _find(tools: list[Json], name: str) -> _Tool | None:
    for tool in tools:
        if _definition(tool).get("name") == name and tool.get("type") != "namespace":
            return _read_tool(tool)
    return None


def _read_tool(tool: Json) -> _Tool:
    definition = _definition(tool)
    schema = definition.get("parameters", definition.get("input_schema"))
    if schema is not None:
        return _Tool(schema, bool(definition.get("strict")))
    if tool.get("type") != "custom":
        return _Tool(_ANY_OBJECT)
    grammar = as_object(definition.get("format"))
    grammar = as_object(grammar.get("grammar")) or grammar  # on chat, it is one level down
    if grammar.get("syntax") == "regex" and (regex := as_text(grammar.get("definition"))):
        return _Tool(TextPattern(regex), strict=True)
    return _Tool(FREE_TEXT)


def _declared_in(turns: Any) -> list[Json]:
    """The tools that some turns declare, oldest first."""
    declared = []
    pending = as_objects(turns)
    while pending:
        item = pending.pop()
        if "parameters" in item or "input_schema" in item or item.get("type") in ("namespace", "custom"):
            declared.append(item)
        elif "tool_calls" not in item and item.get("type") not in _DECLARE_NOTHING:
            for name, value in item.items():
                if type(value) in (dict, list) and name not in _NOT_DECLARATIONS:
                    pending += [value] if type(value) is dict else as_objects(value)
    return declared[::-1]


def _tools_kept_by_provider(body: Body, unnamed_tools: list[Json]) -> bool:
    """Whether a stored prompt, or a tool search in a stored conversation, can offer tools that the request lacks."""
    if type(body.get("prompt")) is dict:
        return True
    continues = body.get("previous_response_id") or body.get("conversation")
    return bool(continues) and any(tool.get("type") == "tool_search" for tool in unnamed_tools)
