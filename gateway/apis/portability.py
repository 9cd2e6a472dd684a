"""What a request would lose in translation, beyond hints: a tool, an input or its output format."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gateway.core.jsontext import Json

INLINE = "inline"  # as a target: any API, at a model that cannot fetch an image or a file

# Fields that ask for something which neither other API can be asked for.
_FEATURES = {
    "chat": ("audio", "functions", "logprobs", "web_search_options"),
    "responses": ("background", "conversation", "prompt", "top_logprobs"),
    "messages": ("container", "mcp_servers"),
}
_RESPONSES_ITEMS = (
    *(None, "message", "reasoning", "item_reference", "web_search_call"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
)
_PLAIN_PARTS = ("text", "input_text", "output_text", "refusal")
_PLAIN_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use", "tool_reference")
_DOCUMENTS = ("data:application/pdf;base64,", "data:text/plain;base64,")
_KIND = re.compile(r"[a-z0-9_]{1,48}")


def lost(source: str, target: str, data: Json) -> str | None:
    """Names the first thing that would be lost, in words that are safe in a header or a trace."""
    if target == INLINE:
        return "image or file URL" if _has_url(data.get("messages") or data.get("input")) else None
    if source == target or source not in _FEATURES:
        return None
    for feature in _FEATURES[source]:
        if data.get(feature) not in (None, False, []):
            return feature
    try:
        return next(_LOSSES[source](data, target), None)
    except (AttributeError, KeyError, TypeError, RecursionError):  # malformed, which translation reports
        return None


def _has_url(holder: Any) -> bool:
    match holder:
        case list():
            return any(map(_has_url, holder))
        case {"image_url": {"url": url} | url} | {"source": {"url": url}} | {"file": {"file_id": url}} if url:
            return str(url)[:4].lower() == "http"
        case dict():
            return _has_url(holder.get("content") or holder.get("output"))
    return False


def _named(what: str, kind: Any) -> str:
    return f"{kind} {what}" if isinstance(kind, str) and _KIND.fullmatch(kind) else f"unknown {what}"


def _parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else []


def _image(url: str, target: str) -> Iterator[str]:
    if target == "messages" and not url.startswith(("data:", "https://")):  # the gateway fetches nothing
        yield "image URL without https"


def _file(file: Json, target: str) -> Iterator[str]:
    if not file.get("file_data"):
        yield "file id" if file.get("file_id") else "file URL"
    elif target == "messages" and not file["file_data"].startswith(_DOCUMENTS):
        yield "file that is neither PDF nor text"


def _tool_choice(data: Json, named: tuple[str, ...]) -> Iterator[str]:
    choice = data.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") not in named:
        yield _named("tool choice", choice.get("type"))


def _chat(data: Json, target: str) -> Iterator[str]:
    if (data.get("n") or 1) > 1:
        yield "n > 1"
    if "audio" in (data.get("modalities") or ()):
        yield "audio"
    if (kind := (data.get("response_format") or {}).get("type")) not in (None, "text", "json_object", "json_schema"):
        yield _named("output format", kind)
    yield from (_named("tool", tool.get("type")) for tool in data.get("tools") or () if "function" not in tool)
    yield from _tool_choice(data, ("function",))
    for turn in data["messages"]:
        if turn.get("audio"):
            yield "audio"
        if turn.get("function_call") or turn["role"] == "function":
            yield "functions"
        yield from ("custom tool" for call in turn.get("tool_calls") or () if "custom" in call)
        for part in _parts(turn.get("content")):
            if part["type"] == "image_url" and turn["role"] in ("user", "tool"):
                image = part["image_url"]
                yield from _image(image if isinstance(image, str) else image["url"], target)
            elif part["type"] == "file" and turn["role"] in ("user", "tool"):
                yield from _file(part["file"], target)
            elif part["type"] not in _PLAIN_PARTS:
                yield _named("input", part["type"])


def _responses_tools(tools: Any) -> Iterator[str]:
    for tool in tools or ():
        if tool["type"] == "namespace":
            yield from _responses_tools(tool["tools"])
        elif tool["type"] not in ("function", "custom") and not _is_client_search(tool):
            yield _named("tool", tool["type"])


def _is_client_search(item: Json) -> bool:
    return item.get("execution") == "client" and item["type"].startswith("tool_search")


def _responses(data: Json, target: str) -> Iterator[str]:
    if "message.output_text.logprobs" in (data.get("include") or ()):
        yield "logprobs"
    kind = ((data.get("text") or {}).get("format") or {}).get("type")
    if kind not in (None, "text", "json_object", "json_schema"):
        yield _named("output format", kind)
    yield from _responses_tools(data.get("tools"))
    yield from _tool_choice(data, ("function", "custom"))
    for item in _parts(data.get("input")):
        kind = item.get("type")
        if kind == "additional_tools" or _is_client_search(item):
            yield from _responses_tools(item.get("tools"))
        elif kind not in _RESPONSES_ITEMS:
            yield _named("input", kind)
        elif kind != "reasoning":
            for part in _parts(item.get("content") or item.get("output")):
                if part["type"] == "input_image" and item.get("role", "user") == "user":
                    yield from _image(part["image_url"], target) if part.get("image_url") else ["file id"]
                elif part["type"] == "input_file" and item.get("role", "user") == "user":
                    yield from _file(part, target)
                elif part["type"] not in _PLAIN_PARTS:
                    yield _named("input", part["type"])


def _blocks(content: Any) -> Iterator[str]:
    for block in _parts(content):
        kind = block["type"]
        if kind == "tool_result":
            yield from _blocks(block.get("content"))
        elif kind in ("image", "document"):
            origin = block["source"]["type"]
            if origin not in ("base64", "url" if kind == "image" else "text"):
                yield {"file": "file id", "url": "file URL"}.get(origin) or _named(kind, origin)
            if (block.get("citations") or {}).get("enabled"):
                yield "citations"
        elif kind not in _PLAIN_BLOCKS:
            yield _named("input", kind)


def _messages(data: Json, _target: str) -> Iterator[str]:
    tools = data.get("tools") or ()
    yield from (_named("tool", tool["type"]) for tool in tools if tool.get("type") not in (None, "custom"))
    for turn in data["messages"]:
        yield from _blocks(turn["content"])


_LOSSES: dict[str, Callable[[Json, str], Iterator[str]]] = {
    "chat": _chat,
    "responses": _responses,
    "messages": _messages,
}
