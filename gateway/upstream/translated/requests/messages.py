"""The history of a Messages request, to and from chat."""

import re
from typing import Any

from litellm.litellm_core_utils.prompt_templates import factory
from litellm.litellm_core_utils.prompt_templates.reasoning_utils import reasoning_content_from_thinking_blocks
from litellm.litellm_core_utils.tool_fields import truncate_tool_name
from litellm.llms.anthropic.common_utils import system_without_claude_code_billing_header
from litellm.utils import supports_mid_conversation_system

from gateway.core.model import Model
from gateway.core.quirks import ToolIds
from gateway.upstream.translated.notes import Json, Notes, json_object
from gateway.upstream.translated.requests import messages_settings
from gateway.upstream.translated.requests.pivot import (
    fit_tool_ids,
    joined,
    marked,
    split_system,
    tidy,
    tidy_parts,
    tool_call,
)
from gateway.wire.mends.common import is_space
from gateway.wire.outline import in_full

CARRIES = frozenset(
    {"messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}
    | {"max_tokens", "temperature", "top_p", "stop", "user", "cache_control"}
)
_TOOL_IDS = ToolIds(re.compile(r"[A-Za-z0-9_-]{1,64}"))
_THINKING = {"thinking": ("thinking", "signature"), "redacted_thinking": ("data",)}
_ASSISTANTS_OWN = (*_THINKING, "tool_use")


def to_chat(data: Json, notes: Notes) -> Json:
    settings = messages_settings.to_chat(data, notes)
    turns: list[Json] = []
    if system := system_without_claude_code_billing_header(data.get("system")):
        turns.append(tidy({"role": "system", "content": system}))
    for message in data["messages"]:
        role, content = message["role"], message["content"]
        if role == "assistant" and type(content) is list:
            turns.append(_assistant_turn(content))
        elif role == "user" and type(content) is list:
            turns += _user_turns(content, notes.dropped)
        elif content:
            turns.append(tidy({"role": role, "content": content}))
    opening, rest = split_system(turns, lambda: False)
    return {**settings, "messages": opening + rest}


def _assistant_turn(blocks: list[Json]) -> Json:
    turn: Json = {"role": "assistant", "content": ""}
    texts: list[Json] = []
    for block in blocks:
        if (kind := block["type"]) == "tool_use":
            call = tool_call(block["id"], truncate_tool_name(block["name"]), block.get("input"))
            turn.setdefault("tool_calls", []).append(call)
        elif kind == "text":
            texts.append(block)
        elif kind in _THINKING:
            thought = _thinking(block)
            if texts:  # litellm puts it back there for Claude on Bedrock and Vertex
                thought["text_offset"] = sum(len(in_full(text["text"])) for text in texts)
            turn.setdefault("thinking_blocks", []).append(thought)
    if texts:
        has_marks = any(text.get("cache_control") for text in texts)
        turn["content"] = tidy_parts(texts) if has_marks else joined([text["text"] for text in texts], "")
    if "thinking_blocks" in turn and (reasoning := reasoning_content_from_thinking_blocks(turn["thinking_blocks"])):
        turn["reasoning_content"] = reasoning
    return turn


def _thinking(block: Json) -> Json:
    return {"type": block["type"], **{name: block.get(name) or "" for name in _THINKING[block["type"]]}}


def _user_turns(blocks: list[Json], dropped: list[str]) -> list[Json]:
    """In chat each tool result is a turn, and they come first."""
    turns, parts = [], []
    for block in blocks:
        if block["type"] == "tool_result":
            result = {"role": "tool", "content": _result(block.get("content")), "tool_call_id": block["tool_use_id"]}
            turns.append(marked(result, block))
            if block.get("is_error"):
                dropped.append("is_error")
        elif block["type"] not in _ASSISTANTS_OWN:
            parts.append(_part(block))
    return [*turns, {"role": "user", "content": tidy_parts(parts)}] if parts else turns


def _result(content: Any) -> Any:
    if type(content) is not list:
        return content or ""
    parts: Any = tidy_parts(list(map(_part, content)))
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts


def _part(block: Json) -> Json:
    part: Json
    match block.get("source"):
        case None:
            return block
        case {"type": "text", "data": text}:
            part = {"type": "text", "text": text}
        case {"type": "url", "url": url}:
            part = {"type": "image_url", "image_url": {"url": url}}
        case source if block["type"] == "image":
            url = f"data:{source.get('media_type', 'image/jpeg')};base64,{source['data']}"
            part = {"type": "image_url", "image_url": {"url": url}}
        case source:
            url = f"data:{source.get('media_type', 'application/pdf')};base64,{source['data']}"
            part = {"type": "file", "file": {"filename": block.get("title") or "document.pdf", "file_data": url}}
    return marked(part, block)


def from_chat(chat: Json, model: Model, notes: Notes) -> Json:
    turns = chat.pop("messages")
    fit_tool_ids(turns, _TOOL_IDS, notes.dropped)
    for turn in turns:
        if turn["role"] == "developer":
            turn["role"] = "system"
    system, turns = split_system(turns, lambda: supports_mid_conversation_system(model.id, "anthropic"))
    turns = turns or [system.pop() | {"role": "user"}]

    settings = messages_settings.from_chat(chat, turns, model, notes)
    request = {**settings, "messages": _messages(turns, notes)}
    if blocks := [block for turn in system for block in _blocks(turn)]:
        request["system"] = blocks
    return request


def _messages(turns: list[Json], notes: Notes) -> list[Json]:
    """Turns of one side in a row become one message, and no text is blank."""
    names = {name: given for given, name in notes.chat_names.items()}
    messages: list[Json] = []
    for turn in turns:
        role = turn["role"]
        if role == "tool":
            content = list(map(_block, turn["content"])) if type(turn["content"]) is list else turn["content"]
            result = {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": content}
            role, blocks = "user", [marked(result, turn)]
        elif role == "assistant":
            blocks = _assistant_blocks(turn, names, notes.dropped)
        else:
            blocks = _blocks(turn) or [{"type": "text", "text": factory.EMPTY_TEXT_PLACEHOLDER}]
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})
    if messages[-1]["role"] == "assistant" and "text" in (prefill := messages[-1]["content"][-1]):
        prefill["text"] = in_full(prefill["text"]).rstrip()
    return messages


def _assistant_blocks(turn: Json, names: dict[str, str], dropped: list[str]) -> list[Json]:
    blocks = _blocks(turn)
    if "thinking_blocks" in turn:
        blocks[:0] = map(_thinking, factory._replayable_thinking_blocks(turn["thinking_blocks"], drop_params=True))
    elif "reasoning_content" in turn:
        dropped.append("reasoning")
    uses: dict[str, Json] = {}  # by id, which may not repeat
    for call in turn.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json_object(call["function"]["arguments"])
        if arguments is None:  # an earlier model's mistake, which must not end the conversation
            dropped.append("malformed_arguments")
        use = {"type": "tool_use", "id": call["id"], "name": names.get(name, name), "input": arguments or {}}
        uses.setdefault(call["id"], use)
    return [*blocks, *uses.values()]


def _blocks(turn: Json) -> list[Json]:
    content = turn["content"]
    if type(content) is list:
        return [_block(part) for part in content if part["type"] != "text" or not is_space(part["text"])]
    return [marked({"type": "text", "text": content}, turn)] if content and not is_space(content) else []


def _block(part: Any) -> Any:
    if part["type"] == "image_url":
        return marked(dict(factory.create_anthropic_image_param(part["image_url"])), part)
    return marked(dict(factory.anthropic_process_openai_file_message(part)), part) if part["type"] == "file" else part
