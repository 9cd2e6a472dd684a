"""Reads a conversation's turns and tools, whose shapes are close enough in the three chat APIs."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any
from zlib import crc32

from msgspec import Raw

from gateway.apis.base import invalid, member, text_at, tool_name
from gateway.apis.body import OUTLINED, SYSTEM_ROLES, Body, digest
from gateway.core.jsontext import dumps
from gateway.core.request import RequestFeatures

IMAGE_TOKENS = 1000
_GIST_PARTS = 100
# By the `type` of a content part: the capability that it needs.
_MEDIA = {
    **dict.fromkeys(("image_url", "input_image", "image", "computer_screenshot"), "vision"),
    **dict.fromkeys(("file", "input_file", "document"), "pdf"),
    **dict.fromkeys(("input_audio", "audio_url"), "audio"),
    "video_url": "vision",
}
# By the `type` of a part: the field whose bytes are not text that the model reads.
_SEALED = {
    **dict.fromkeys(("reasoning", "compaction"), "encrypted_content"),
    **dict.fromkeys(("redacted_thinking", "reasoning.encrypted"), "data"),
    "thinking": "signature",
    "image_generation_call": "result",
}


def read_history(
    body: Body, features: RequestFeatures, turns: Any, *, system: Any = None, schema: bool = False
) -> None:
    if type(turns) is not list:
        raise invalid("The conversation (`messages`, or `input` on Responses) must be a list")
    needs = {"json_schema"} if schema else set()
    for field in ("tools", "functions"):
        if tools := body.excerpt.get(field):
            if type(tools) is not list:
                raise invalid(f"`{field}` must be a list")
            needs.add("tools")
            features.tools += tuple(map(tool_name, tools))
            features.tools_digest = body.tools_digest or digest(tools, body.size)
    first = 0
    while first < len(turns) and type(turns[first]) is dict and turns[first].get("role") in SYSTEM_ROLES:
        first += 1
    # In full, or the digests would change as the history grows.
    if system or first:
        features.system_digest = digest([system, body.in_full(turns[:first])], body.size)
    opening = dumps(body.in_full(_gist(turns[first]))) if first < len(turns) else b""
    features.opening = f"{features.system_digest}{blake2b(opening, digest_size=12).hexdigest()}"
    features.turns = len(turns) + body.omitted
    features.continued = features.turns > first + 1 and any(map(_is_answer, turns))
    read_parts(turns, features, needs)
    if needs:
        features.needs = frozenset(needs)


def _is_answer(turn: Any) -> bool:
    return type(turn) is dict and turn.get("role", "assistant") == "assistant"


def _gist(turn: Any) -> list[Any]:
    """Enough to tell one first turn from another, without its cache mark, which clients move to the newest turn."""
    content = turn.get("content") if type(turn) is dict else turn
    parts = content[:_GIST_PARTS] if type(content) is list else [content]
    return [_shortened(part.get("text") or _string_bytes(part) if type(part) is dict else part) for part in parts]


def _shortened(said: Any) -> Any:
    """A text this long is left unparsed in a body of any size, so a checksum stands for it."""
    return (len(said), crc32(said)) if type(said) is Raw and len(said) > OUTLINED else said


def read_parts(parts: Iterable[Any], features: RequestFeatures, needs: set[str]) -> None:
    for part in parts:
        if type(part) is not dict:
            continue
        kind = part.get("type")
        if type(kind) is str and kind != "text":
            if kind in _MEDIA and text_at(part, "source", "type") not in ("text", "content"):
                needs.add(_MEDIA[kind])
                size = _string_bytes(part)
                features.text_bytes -= size
                features.media_tokens += IMAGE_TOKENS if _MEDIA[kind] == "vision" else max(IMAGE_TOKENS, size // 100)
                continue
            if kind in _SEALED:
                features.text_bytes -= len(text_at(part, _SEALED[kind]) or "")
            elif type(output := part.get("output")) in (list, dict):
                read_parts(output if type(output) is list else [output], features, needs)
            elif kind == "document" and type(inner := member(part, "source", "content")) is list:
                read_parts(inner, features, needs)
        elif "reasoning_details" in part and type(details := part["reasoning_details"]) is list:
            read_parts(details, features, needs)
        if type(content := part.get("content")) is list:
            read_parts(content, features, needs)


def _string_bytes(part: dict[str, Any]) -> int:
    return sum(
        len(each) if type(each) is str else _string_bytes(each) if type(each) is dict else 0 for each in part.values()
    )
