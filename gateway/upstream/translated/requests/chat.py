"""Chat is the pivot itself, so only what is not standard is left out."""

from typing import Any

from litellm.litellm_core_utils.prompt_templates.common_utils import hoist_images_from_tool_messages

from gateway.core.model import Model
from gateway.upstream.translated.notes import Json, Notes, keep
from gateway.upstream.translated.requests.pivot import joined, strip_cache_marks, tidy
from gateway.wire.mends.common import DEVELOPER_ROLE, GEMINI_SIGNATURE

CARRIES = frozenset(
    {"messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}
    | {"max_tokens", "temperature", "top_p", "stop", "service_tier"}
)
_SETTLED_ELSEWHERE = ("model", "stream", "stream_options", "n", "modalities")


def to_chat(data: Json, _notes: Notes) -> Json:
    chat = {name: value for name, value in data.items() if name not in _SETTLED_ELSEWHERE}
    if limit := chat.pop("max_completion_tokens", None):
        chat["max_tokens"] = limit
    chat["messages"] = list(map(tidy, data["messages"]))
    return chat


def from_chat(chat: Json, model: Model, notes: Notes) -> Json:
    provider, dropped = model.provider, notes.dropped
    through_litellm = "chat" in provider.through_litellm  # which has a place for cache marks and signed thinking
    if not through_litellm:
        strip_cache_marks(chat, dropped)
    turns: Any = hoist_images_from_tool_messages(chat["messages"])
    for turn in turns:
        if "thinking_blocks" in turn:
            if provider.quirks.thought_signatures:
                _sign(turn)
            if not through_litellm and turn.pop("thinking_blocks", None):
                dropped.append("reasoning")
        if turn["role"] == "developer" and not provider.type:  # few chat templates know this role
            turn["role"] = "system"
            dropped.append(DEVELOPER_ROLE)
        content = turn["content"]
        if type(content) is list and all(len(part) == 2 and "text" in part for part in content):
            turn["content"] = joined([part["text"] for part in content], "\n\n")  # many servers take only a string
        elif not content and "tool_calls" in turn:
            turn["content"] = None
    chat["messages"] = [turn for turn in turns if turn["content"] != "" or turn["role"] != "assistant"]
    if "tools" in chat:
        chat["tools"] = [_tool(tool, dropped) for tool in chat["tools"]]
    return chat


def _tool(tool: Json, dropped: list[str]) -> Json:
    function = {name: value for name, value in tool["function"].items() if value}
    return {**keep(tool, ("type", "function", "cache_control"), dropped), "function": function}


def _sign(turn: Json) -> None:
    """Puts Gemini's signature back on the call that it came with."""
    for block in turn["thinking_blocks"]:
        if "tool_calls" in turn and block.get("data", "").startswith(GEMINI_SIGNATURE):
            signature = block["data"].removeprefix(GEMINI_SIGNATURE)
            turn["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": signature}}
            del turn["thinking_blocks"]
            return
