"""Fits a request's tools, its choice among them and its output schema to a model."""

import re
from functools import partial
from hashlib import sha256
from typing import Any

from msgspec import Raw, Struct

from gateway.apis import schema_fitting as schemas
from gateway.apis.content import CACHE_CONTROL
from gateway.apis.draft import Draft
from gateway.apis.loosening import SCHEMA_CONSTRAINTS, SCHEMA_MERGED, STRICT_DROPPED
from gateway.apis.shapes import as_list, as_object, as_objects, member
from gateway.apis.tools import CALLERS_OWN, Tools, read_tools, tool_name
from gateway.core.history_profile import ToolRules
from gateway.core.jsontext import Json, decode, dumps

TOOL_NAMES = "tool_names"
TOOL_TYPES = "tool_types"
SCHEMA_COMPLETED = "schema_completed"

_UNSAFE_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_KEPT_OF_A_NAME = 54  # characters, which with a prefix and a hash make 64


class _Fitted(Struct, frozen=True):
    """What becomes of a list of tools. Calls share one, so it holds nothing that can be changed."""

    written: bytes  # empty if nothing has changed
    names: tuple[tuple[str, str], ...]  # the caller's, and the one sent
    notes: tuple[str, ...]


def current_tools(draft: Draft) -> Tools | None:
    """A summary of a request's list of tools as it now stands."""
    if "tools" not in draft:
        return None
    tools = draft.body().tools
    if tools is None and type(listed := draft.get("tools")) is list:
        return read_tools(listed)
    return tools


def fit_tools(draft: Draft, rules: ToolRules, parameters_field: str) -> dict[str, str]:
    """Fits `tools` and `tool_choice`. Returns the new names of tools, by the caller's."""
    tools = current_tools(draft)
    if tools is None:
        return {}
    fitted = tools.remembered((rules, parameters_field), partial(_fitted, tools.written, rules, parameters_field))
    names = dict(fitted.names)
    if fitted.notes:
        draft.set("tools", decode(fitted.written))
        draft.notes += [note for note in fitted.notes if note not in draft.notes]
    if names:
        draft.keep_meaning(tool_names={sent: name for name, sent in fitted.names})
    if "tool_choice" in draft:
        _fit_choice(draft, rules, names)
    return names


def accepted_name(name: str, salt: int = 0) -> str:
    """A name that every provider takes, as like this one as can be. Its hash keeps it apart from any other."""
    kept = _UNSAFE_IN_A_NAME.sub("_", name)[:_KEPT_OF_A_NAME]
    digest = sha256(f"{salt} {name}".encode(errors="replace")).hexdigest()[:8]
    return f"{kept}_{digest}" if kept[:1].isalpha() else f"t{kept}_{digest}"


def _fitted(written: Raw, rules: ToolRules, parameters_field: str) -> _Fitted:
    tools = decode(written)  # a copy of our own, so it is changed in place
    notes: list[str] = []
    names: dict[str, str] = {}
    every_tool = tools + [inner for tool in tools for inner in _tools_in(tool)]
    taken = set(map(tool_name, every_tool))
    for tool in every_tool:
        if tool.get("type") not in CALLERS_OWN:
            continue
        if rules.typed_tools and "function" in tool and not tool.get("type"):
            tool["type"] = "function"
            notes.append(TOOL_TYPES)
        definition = _definition(tool)
        if not rules.others_cache_marks and (tool.pop(CACHE_CONTROL, None) or definition.pop(CACHE_CONTROL, None)):
            notes.append(CACHE_CONTROL)
        name = definition.get("name")
        if name and rules.tool_names and not rules.tool_names.fullmatch(name):
            definition["name"] = names.setdefault(name, _free_name(name, taken))
            taken.add(definition["name"])
            notes.append(TOOL_NAMES)
        _fit_parameters(definition, parameters_field, rules, notes)
    changed = dumps(tools) if notes else b""
    return _Fitted(changed, tuple(names.items()), tuple(dict.fromkeys(notes)))


def _tools_in(tool: Json) -> list[Json]:
    """The functions of a Responses namespace, or of one of Gemini's tools."""
    return as_objects(tool.get("tools") if tool.get("type") == "namespace" else tool.get("functionDeclarations"))


def _definition(tool: Json) -> Json:
    """The part of a tool, or of a choice of one, that has its name."""
    return as_object(tool.get("function") or tool.get("custom") or tool)


def _free_name(name: str, taken: set[str]) -> str:
    salt = 0
    while accepted_name(name, salt) in taken:
        salt += 1
    return accepted_name(name, salt)


def _fit_parameters(definition: Json, field: str, rules: ToolRules, notes: list[str]) -> None:
    schema = definition.get(field)
    # Only Messages needs a schema of a tool that takes nothing.
    if type(schema) is not dict or not (schema or field == "input_schema"):
        return
    if not rules.root_unions and not schema.keys().isdisjoint(schemas.NOT_AT_THE_ROOT):
        schema = schemas.as_one_object(schema)
        notes.append(SCHEMA_MERGED)
    if rules.typed_parameters and (schema.get("type") is None or "object" in as_list(schema["type"])):
        schema = {**schema, "type": "object"}
        notes.append(SCHEMA_COMPLETED)
    if rules.array_items and (filled := schemas.with_items(schema)) != schema:
        schema = filled
        notes.append(SCHEMA_COMPLETED)
    definition[field] = schema
    if definition.get("strict") and not _fit_enforced(definition, field, rules, notes):
        definition["strict"] = False
        notes.append(STRICT_DROPPED)


def _fit_enforced(holder: Json, field: str, rules: ToolRules, notes: list[str]) -> bool:
    """Fits a schema that the model is to enforce. Returns whether it can."""
    schema = holder[field]
    if rules.schema_constraints:
        return not rules.strict_is_closed or schemas.is_closed(schema)
    if not schemas.can_be_closed(schema):
        return False
    holder[field] = schemas.for_grammar(schema)
    if holder[field] != schema:
        notes.append(SCHEMA_CONSTRAINTS)
    return True


def _fit_choice(draft: Draft, rules: ToolRules, names: dict[str, str]) -> None:
    choice = draft.get("tool_choice")
    if type(choice) is not dict:
        return
    if rules.typed_tools and "function" in choice and not choice.get("type"):
        choice["type"] = "function"
        draft.set("tool_choice", choice, "" if TOOL_TYPES in draft.notes else TOOL_TYPES)
    allowed = as_list(choice.get("tools") or member(choice, "allowed_tools", "tools"))
    for definition in map(_definition, (choice, *allowed)):
        if definition.get("name") in names:
            definition["name"] = names[definition["name"]]
            draft.set("tool_choice", choice)


def fit_output_schema(draft: Draft, rules: ToolRules, path: tuple[str, ...], *, always_enforced: bool) -> None:
    """Fits the `schema` of the object at this path. Unless it is `always_enforced`, only a `strict` one is."""
    field: Any = draft.get(path[0])
    holder = as_object(member(field, *path[1:]))
    if type(holder.get("schema")) is not dict or not (always_enforced or holder.get("strict")):
        return
    notes: list[str] = []
    if not _fit_enforced(holder, "schema", rules, notes) and not always_enforced:
        holder["strict"] = False
        notes.append(STRICT_DROPPED)
    if notes:
        draft.set(path[0], field)
        draft.notes += notes
