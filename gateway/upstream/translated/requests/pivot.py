"""The chat request in the middle of every translation.

Its turns, their parts and its tools are copies, which `from_chat` may change. A turn has a `role` and a `content`,
which is a `Text` or a list of `text`, `image_url` and `file` parts, and other fields only where they are set.
"""

from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache, wraps
from secrets import token_hex
from typing import Any, ParamSpec, TypeVar

from litellm.litellm_core_utils.prompt_templates.mid_conversation_system import place_mid_conversation_system
from msgspec import Raw

from gateway.core.jsontext import dumps, loads
from gateway.core.quirks import ToolIds
from gateway.upstream.translated.notes import Json
from gateway.wire.mends.common import TOOL_CALL_IDS, accepted_id
from gateway.wire.outline import in_full

P = ParamSpec("P")
T = TypeVar("T")
Text = str | Raw  # a long one is left as it stands in the caller's JSON

_REMEMBERED = 64  # answers of each function
_MAX_REMEMBERED_BYTES = 128 * 1024  # of arguments
_PLAIN_TEXT = "data:text/plain;base64,"
_TURN_FIELDS = frozenset({"name", "tool_call_id", "reasoning_content", "thinking_blocks", "cache_control"})
_ROLES = frozenset({"system", "developer", "user", "assistant", "tool"})


def remembered(function: Callable[P, T]) -> Callable[P, T]:
    """For a pure function of JSON values, since an agent sends the same tools and settings with every call.

    The function gets copies of its arguments. Its answer is shared, and must not be changed.
    """

    @lru_cache(_REMEMBERED)
    def answer(arguments: bytes) -> T:
        return function(*loads(arguments))  # type: ignore[call-arg]

    @wraps(function)
    def ask(*args: P.args, **_: P.kwargs) -> T:
        arguments = dumps(args)
        if len(arguments) <= _MAX_REMEMBERED_BYTES:
            return answer(arguments)
        return function(*in_full(list(args)))  # type: ignore[call-arg]

    return ask


def strip_cache_marks(chat: Json, dropped: list[str]) -> None:
    parts = [part for turn in chat["messages"] if type(turn.get("content")) is list for part in turn["content"]]
    for holder in (*chat["messages"], *parts, *chat.get("tools", ())):
        if "cache_control" in holder and holder.pop("cache_control"):
            dropped.append("cache_control")


def marked(copy: Json, original: Json) -> Json:
    if mark := original.get("cache_control"):
        copy["cache_control"] = mark
    return copy


def joined(texts: list[Text], separator: str) -> Text:
    return texts[0] if len(texts) == 1 else separator.join(map(in_full, texts))


def split_system(turns: list[Json], allowed_later: Callable[[], bool]) -> tuple[list[Json], list[Json]]:
    """The opening system turns, and the rest. litellm moves a later one to a valid place, or makes it the user's."""
    roles = [turn["role"] for turn in turns]
    start = next((index for index, role in enumerate(roles) if role != "system"), len(roles))
    rest: Any = turns[start:]
    if "system" in roles[start:]:
        rest = list(place_mid_conversation_system(in_full(rest), supports_mid_conversation_system=allowed_later()))
    return turns[:start], rest


def fit_tool_ids(turns: list[Json], rule: ToolIds, dropped: list[str]) -> None:
    holders = [(call, "id") for turn in turns if "tool_calls" in turn for call in turn["tool_calls"]]
    holders += [(turn, "tool_call_id") for turn in turns if "tool_call_id" in turn]
    for holder, name in holders:
        if (accepted := accepted_id(holder[name], rule, False)) != holder[name]:
            holder[name] = accepted
            dropped.append(TOOL_CALL_IDS)


def tidy(turn: Json) -> Json:
    """A chat message as a turn of the pivot."""
    role, content = turn["role"], turn.get("content") or turn.get("refusal") or ""
    if role not in _ROLES or type(content) not in (str, Raw, list):
        raise ValueError("not a message")
    tidied = {"role": role, "content": tidy_parts(content) if type(content) is list else content}
    for name in turn:
        if name in _TURN_FIELDS and turn[name]:
            tidied[name] = turn[name]
    if calls := turn.get("tool_calls"):
        tidied["tool_calls"] = [
            tool_call(call.get("id"), call["function"]["name"], call["function"].get("arguments")) for call in calls
        ]
    return tidied


def tidy_parts(parts: list[Json]) -> list[Json] | str:
    return [part for part in map(_tidy_part, parts) if part.get("text") != ""] or ""


def _tidy_part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": str() | Raw() as text}:
            return marked({"type": "text", "text": text}, part)
        case {"type": "refusal", "refusal": text} | {"type": "tool_reference", "tool_name": text}:
            return {"type": "text", "text": text}
        case {"image_url": {"url": url}} | {"file": {"file_data": url}} if url.startswith(_PLAIN_TEXT):
            return {"type": "text", "text": b64decode(url.removeprefix(_PLAIN_TEXT)).decode(errors="replace")}
        case {"image_url": {"url": url}} if url.startswith("data:application/pdf"):
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
        case {"type": "image_url" | "file"}:
            return dict(part)
    raise ValueError("not a content part")


def tool_call(call_id: str | None, name: str, arguments: Any) -> Json:
    text = arguments if type(arguments) is str else dumps(arguments or {}).decode()
    function = {"name": name, "arguments": text or "{}"}
    return {"id": call_id or f"call_{token_hex(12)}", "type": "function", "function": function}
