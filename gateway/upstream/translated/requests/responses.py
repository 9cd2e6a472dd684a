"""A Responses request, to and from chat."""

import re
from typing import Any

from litellm.completion_extras.litellm_responses_transformation.transformation import (
    LiteLLMResponsesTransformationHandler,
)
from litellm.litellm_core_utils.prompt_templates.reasoning_utils import responses_reasoning_items_from_thinking_blocks
from litellm.responses.additional_tools import hoist_additional_tools
from litellm.responses.litellm_completion_transformation import client_tool_search, custom_tools, tool_search
from litellm.responses.litellm_completion_transformation.transformation import LiteLLMCompletionResponsesConfig
from msgspec import Raw

from gateway.core.model import Model
from gateway.core.quirks import ToolIds
from gateway.upstream.translated.notes import Json, Notes, keep
from gateway.upstream.translated.requests.pivot import (
    fit_tool_ids,
    joined,
    remembered,
    strip_cache_marks,
    tidy,
)
from gateway.wire.outline import in_full

CARRIES = frozenset(
    {"messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}
    | {"max_tokens", "temperature", "top_p", "user", "service_tier", "verbosity", "store", "metadata"}
    | {"prompt_cache_key", "prompt_cache_retention", "safety_identifier"}
)
_TOOL_IDS = ToolIds(re.compile(r".{1,64}"))
_MIN_OUTPUT_TOKENS = 16
_IN_CHAT = {
    "max_output_tokens": "max_tokens",
    **{name: name for name in ("temperature", "top_p", "parallel_tool_calls", "user", "service_tier")},
}
_KNOWN = frozenset({*_IN_CHAT, "model", "stream", "input", "instructions", "tools", "tool_choice", "text", "reasoning"})
# The field of each kind of item that becomes a turn's content as it is, unless the turn is the assistant's.
_CONTENT = {
    None: "content",
    "message": "content",
    "function_call_output": "output",
    "custom_tool_call_output": "output",
}

_to_chat: Any = LiteLLMCompletionResponsesConfig
_from_chat: Any = LiteLLMResponsesTransformationHandler()  # type: ignore[no-untyped-call]


def to_chat(data: Json, notes: Notes) -> Json:
    data = keep(data, _KNOWN, notes.dropped)
    items = [{"role": "user", "content": data["input"]}] if isinstance(data["input"], str | Raw) else data["input"]
    aside: dict[str, Raw] = {}
    items = in_full([_without_long_text(item, aside, notes.token) for item in items])
    hoisted: Any = hoist_additional_tools(items, data.get("tools"), drop_params=True)
    bridged: Any = client_tool_search.bridge_client_tool_search(hoisted.input, hoisted.tools)
    items = bridged.input

    called = sorted({(item["namespace"], item.get("name", "")) for item in items if item.get("namespace")})
    tools, names, notes.declared = _tools(list(bridged.tools), data.get("tool_choice"), called)
    thoughts = [item for item in items if item.get("type") == "reasoning"]
    if any((item.get("encrypted_content") or "[")[0] != "[" for item in thoughts):  # ours is a JSON list
        notes.dropped.append("reasoning")
    messages = _to_chat.transform_responses_api_input_to_messages(
        items,
        data,
        replay_reasoning=bool(thoughts),
        item_cache_control=True,
        tool_call_provider_fields=True,
        tool_names=names,
    )
    turns = list(map(tidy, messages))
    for turn in turns if aside else ():
        if type(turn["content"]) is str:
            turn["content"] = aside.get(turn["content"], turn["content"])

    chat = {name: data[field] for field, name in _IN_CHAT.items() if field in data}
    if reasoning := data.get("reasoning"):
        chat["reasoning_effort"] = reasoning.get("effort")
        notes.dropped += ("reasoning_summary" for name in ("summary", "generate_summary") if reasoning.get(name))
    if text := data.get("text"):
        text = keep(text, ("format",), notes.dropped)
        chat["response_format"] = _to_chat.transform_text_format_to_response_format(text)
    return {**chat, **tools, "messages": turns}


def _without_long_text(item: Json, aside: dict[str, Raw], token: str) -> Json:
    """litellm would need it parsed, only to pass it on. It gets a name for it instead."""
    field = _CONTENT.get(item.get("type"))
    if field is None or type(item.get(field)) is not Raw or item.get("role") == "assistant":
        return item
    name = f"{token}{len(aside)}"
    aside[name] = item[field]
    return {**item, field: name}


@remembered
def _tools(tools: Any, choice: Any, called: list[tuple[str, str]]) -> tuple[Json, Any, dict[str, Json]]:
    """Chat's fields, litellm's record of the names in them, and how a call to each kind of tool is written."""
    functions, _ = _to_chat.transform_responses_api_tools_to_chat_completion_tools(tools)
    fields = {
        "tools": list(map(_to_chat._without_deferral, functions)),
        "tool_choice": _to_chat._chat_tool_choice(choice, tools),
    }
    history = [{"type": "function_call", "namespace": namespace, "name": name} for namespace, name in called]
    declared: dict[str, Json] = {
        sent: {"name": tool.name, **({"namespace": tool.returned_namespace} if tool.returned_namespace else {})}
        for sent, tool in _to_chat.namespace_tool_name_map(tools, history).items()
    }
    declared |= {name: {"type": "custom_tool_call"} for name in custom_tools.extract_custom_tool_names(tools)}
    if tool_search.has_client_tool_search(tools):
        declared[tool_search.CLIENT_TOOL_SEARCH_FUNCTION_NAME] = {"type": "tool_search_call", "execution": "client"}
    return fields, _to_chat.sent_tool_names(tools), declared


def from_chat(chat: Json, model: Model, notes: Notes) -> Json:
    fit_tool_ids(chat["messages"], _TOOL_IDS, notes.dropped)
    strip_cache_marks(chat, notes.dropped)
    turns = chat.pop("messages")
    output_format = chat.get("response_format", {}).get("type", "text")
    notes.structured = output_format != "text"

    request: Json = {"store": False}  # as in chat, unless the caller says otherwise
    instructions = []
    # The input may not be empty, and JSON mode looks for the word "JSON" in it alone.
    for turn in turns[:-1] if output_format != "json_object" else ():
        if turn["role"] != "system" or type(turn["content"]) is list:
            break
        instructions.append(turn["content"])
    if any(instructions):
        request["instructions"] = joined(instructions, " ")
    request["input"] = _items(turns[len(instructions) :], notes.dropped)

    _from_chat._map_optional_params_to_responses_api_request(chat, request, drop_params=True)
    for tool in request.get("tools", ()):
        tool["strict"] = bool(tool["strict"])  # unset means strict here, and lax everywhere else
        tool["parameters"] = tool["parameters"] or {"type": "object", "properties": {}}
        tool["description"] = tool["description"] or ""
    if "reasoning" in request or "reasoning" in (model.capabilities or ()):
        request["include"] = ["reasoning.encrypted_content"]
    if request.get("max_output_tokens", _MIN_OUTPUT_TOKENS) < _MIN_OUTPUT_TOKENS:
        request["max_output_tokens"] = _MIN_OUTPUT_TOKENS
        notes.dropped.append("max_tokens")
    return request


def _items(turns: list[Json], dropped: list[str]) -> list[Any]:
    items: list[Any] = []
    for turn in turns:
        role, content = turn["role"], turn["content"]
        if role == "tool":
            output = [_part(part, role) for part in content] if type(content) is list else content
            items.append({"type": "function_call_output", "call_id": turn["tool_call_id"], "output": output})
            continue
        if "thinking_blocks" in turn or "reasoning_content" in turn:
            # Nothing is stored, so reasoning can be sent back only with its encrypted content.
            thoughts = responses_reasoning_items_from_thinking_blocks(turn.get("thinking_blocks", ()))
            items += (sealed := [thought for thought in thoughts if thought.get("encrypted_content")])
            dropped += [] if sealed else ["reasoning"]
        if content or role != "assistant":
            parts = content if type(content) is list else [{"type": "text", "text": content}]
            items.append({"type": "message", "role": role, "content": [_part(part, role) for part in parts]})
        for call in turn.get("tool_calls", ()):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


def _part(part: Json, role: str) -> Any:
    if part["type"] == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    return _from_chat._convert_content_to_responses_format([part], role)[0]
