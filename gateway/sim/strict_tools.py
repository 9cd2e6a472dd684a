"""The tools and schemas that real providers reject, in about their own words."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gateway.sim.prompts import Prompt, blocks, dig
from gateway.sim.steps import Json, Seen

_NOT_IN_A_GRAMMAR = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"}
_NOT_IN_A_GRAMMAR |= {"maxLength", "maxItems", "uniqueItems", "oneOf", "not", "patternProperties"}


def _functions(seen: Seen) -> list[Json]:
    return [tool.get("function", tool) for tool in seen.body.get("tools") or ()]


def _schemas_in(schema: Any) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), *schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for each in inner + schema.get("anyOf", []) + schema.get("oneOf", []) + schema.get("allOf", []):
        yield from _schemas_in(each)


def names(pattern: str) -> Callable[[Seen, Prompt], Iterator[str]]:
    """A rule that tools' names match `pattern` and differ, and that a forced tool is one of them."""

    def rule(seen: Seen, prompt: Prompt) -> Iterator[str]:
        offered = [function["name"] for function in _functions(seen) if "name" in function]
        calls = [call for turn in prompt.turns for call in turn.get("tool_calls") or (turn, *blocks(turn))]
        called = [call.get("function", call) for call in calls if call.get("type", "").startswith(("func", "tool_use"))]
        for name in offered + [call["name"] for call in called if "name" in call]:
            if not re.fullmatch(pattern, name):
                yield f"Invalid tool name: string does not match pattern '^{pattern}$'."
        if len(set(offered)) != len(offered):
            yield "tools: Tool names must be unique."
        forced = dig(seen.body, "tool_choice", "function", "name") or dig(seen.body, "tool_choice", "name")
        if forced and forced not in offered:
            yield f"Tool '{forced}' not found in provided tools."

    return rule


def typed(seen: Seen, prompt: Prompt) -> Iterator[str]:
    calls = [call for turn in prompt.turns for call in turn.get("tool_calls") or ()]
    if not all("type" in each for each in (*(seen.body.get("tools") or ()), *calls)):
        yield "Missing required parameter: 'tools[0].type'."


def one_object(seen: Seen, prompt: Prompt) -> Iterator[str]:
    for name, schema in prompt.tools.items():
        if schema and (schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}):
            yield f"Invalid schema for '{name}': it must have type 'object', and no oneOf, anyOf or allOf at the top."


def array_items(seen: Seen, prompt: Prompt) -> Iterator[str]:
    for name, schema in prompt.tools.items():
        if any(node.get("type") == "array" and "items" not in node for node in _schemas_in(schema)):
            yield f"Invalid schema for function '{name}': array schema missing items."


def closed(seen: Seen, prompt: Prompt) -> Iterator[str]:
    """Requires of OpenAI's strict schemas that every object is closed, and requires all its properties."""
    output = dig(seen.body, "response_format", "json_schema") or dig(seen.body, "text", "format") or {}
    for holder in (*_functions(seen), output):
        for node in _schemas_in(holder.get("strict") and (holder.get("parameters") or holder.get("schema"))):
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                yield "Invalid schema: 'additionalProperties' is required to be supplied and to be false."
            if node.get("properties", {}).keys() - node.get("required", []):
                yield "Invalid schema: 'required' is required to be an array including every key in properties."


def claudes_grammar(seen: Seen, prompt: Prompt) -> Iterator[str]:
    """Rejects what Claude cannot enforce, in an output format or a strict tool."""
    strict = [function.get("input_schema") for function in _functions(seen) if function.get("strict")]
    for schema in (dig(seen.body, "output_config", "format", "schema"), *strict):
        for node in _schemas_in(schema):
            for keyword in sorted(node.keys() & _NOT_IN_A_GRAMMAR):
                yield f"schema: For '{node.get('type')}' type, property '{keyword}' is not supported"
            if node.get("type") == "object" and node.get("additionalProperties") is not False:
                yield "schema: For 'object' type, 'additionalProperties' must be explicitly set to false"
