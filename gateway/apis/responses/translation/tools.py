"""Responses' tools as plain functions: custom tools, namespaces, and a search for tools that the caller runs."""

from collections.abc import Iterator

from gateway.apis.content import CACHE_CONTROL
from gateway.apis.loosening import TOOL_GRAMMAR
from gateway.apis.neutral.notes import note_others
from gateway.apis.neutral.request import Origin, Tool
from gateway.apis.neutral.writing import NO_PARAMETERS, Writing
from gateway.core.errors import invalid_request
from gateway.core.jsontext import Json

TOOL_SEARCH = "tool_search"
CUSTOM_INPUT = "content"  # the one parameter of the function that stands for a custom tool

_CUSTOM_SCHEMA = {"type": "object", "properties": {CUSTOM_INPUT: {"type": "string"}}, "required": [CUSTOM_INPUT]}
_READ = ("type", "name", "description", "parameters", "strict", "format", "execution", "defer_loading", CACHE_CONTROL)


def function_name(name: str, namespace: str | None) -> str:
    return f"{namespace}__{name}" if namespace else name


def read_tools(written: list[Json], notes: list[str]) -> list[Tool]:
    """The functions. A deferred tool waits until a search has loaded it, if there is a search to do so."""
    can_search = any(tool["type"] == TOOL_SEARCH for tool in written)
    by_name: dict[str, Tool] = {}
    for tool, namespace in _flattened(written):
        if can_search and tool.get("defer_loading"):
            continue
        function = _function(tool, namespace, notes)
        if function.name in by_name and by_name[function.name].origin != function.origin:
            raise invalid_request("In another API, two of these tools would both be `NAMESPACE__NAME`. Rename one")
        by_name[function.name] = function
    return list(by_name.values())


def loaded(tools: list[Json]) -> list[Json]:
    """Copies of the tools that a turn has loaded, which are deferred no longer."""
    return [
        tool | {"tools": loaded(tool["tools"])} if tool["type"] == "namespace" else tool | {"defer_loading": False}
        for tool in tools
    ]


def names_in(tools: list[Json]) -> list[str]:
    return [function_name(tool["name"], namespace.get("name")) for tool, namespace in _flattened(tools)]


def _flattened(tools: list[Json]) -> Iterator[tuple[Json, Json]]:
    """Each tool with its namespace, which may be empty."""
    for tool in tools:
        if tool["type"] == "namespace":
            yield from ((member, tool) for member in tool["tools"])
        else:
            yield tool, {}


def _function(tool: Json, namespace: Json, notes: list[str]) -> Tool:
    note_others(tool, _READ, notes)
    kind = tool["type"]
    name = TOOL_SEARCH if kind == TOOL_SEARCH else tool["name"]
    paragraphs = [namespace.get("description"), tool.get("description")]
    grammar = tool.get("format") or {}
    if grammar.get("definition"):  # which the model is told of, but is no longer held to
        paragraphs.append(f"```{grammar.get('syntax', '')}\n{grammar['definition']}\n```")
        notes.append(TOOL_GRAMMAR)
    is_plain = kind == "function" and not namespace
    return Tool(
        name=function_name(name, namespace.get("name")),
        description="\n\n".join(filter(None, paragraphs)),
        schema=_CUSTOM_SCHEMA if kind == "custom" else tool.get("parameters"),
        strict=bool(tool.get("strict")),
        cache=tool.get(CACHE_CONTROL),
        origin=None if is_plain else Origin(kind, name, namespace.get("name") or ""),
    )


def write_tools(tools: list[Tool], writing: Writing) -> list[Json]:
    written = []
    for tool in tools:
        writing.drop_mark(tool)
        function = {"type": "function", "name": tool.name, "description": tool.description or ""}
        # Unset means strict here, and lax everywhere else.
        written.append(function | {"parameters": tool.schema or NO_PARAMETERS, "strict": tool.strict})
    return written
