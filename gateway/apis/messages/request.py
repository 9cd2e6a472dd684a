"""Reads a Messages request: what it asks for, and what of that no other API can carry."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gateway.apis import portability
from gateway.apis.body import Body
from gateway.apis.content import THINKING_BLOCKS
from gateway.apis.history import conversation_features
from gateway.apis.messages.thinking import HIGH_BUDGET
from gateway.apis.shapes import as_list, member, text_at
from gateway.core.jsontext import Json
from gateway.core.request import RequestFeatures

_MESSAGES_ONLY_FIELDS = ("container", "mcp_servers")
_PLAIN_BLOCKS = ("text", *THINKING_BLOCKS, "tool_use", "tool_reference")
_PORTABLE_SOURCES = {"image": ("base64", "url"), "document": ("base64", "text")}
_SOURCE_NAMES = {"file": "file id", "url": "file URL"}


def read_features(body: Body, max_output: int | None) -> RequestFeatures:
    output_config = body.get("output_config")
    effort = text_at(output_config, "effort")
    features = conversation_features(
        body,
        body.turns,
        system=body.peek("system"),
        has_schema=bool(member(output_config, "format") or body.get("output_format")),
        max_output=max_output,
        effort=_effort_of(body.get("thinking")) if effort is None else effort,
    )
    thread = body.get("thread")
    if not thread:
        return features
    previous = text_at(thread, "previous_message_id")
    return replace(features, continued=features.continued or bool(previous), previous=previous, stores=True)


def _effort_of(thinking: Any) -> str | None:
    """The effort that a `thinking` setting amounts to."""
    mode = text_at(thinking, "type")
    if not mode:
        return None
    if mode == "disabled":
        return "none"
    budget = member(thinking, "budget_tokens")
    return "high" if type(budget) is int and budget >= HIGH_BUDGET else "medium"


def losses(body: Body, target: str) -> Iterator[str]:
    """All that translation to another API would lose."""
    yield from portability.field_losses(body, _MESSAGES_ONLY_FIELDS)
    if body.get("inference_geo") not in (None, "global"):
        yield "inference_geo"
    yield from portability.tool_losses(body, _tool_losses)
    yield from portability.turn_losses(body, _turn_losses, target)


def _tool_losses(tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if tool.get("type") not in (None, "custom"):
            yield portability.named("tool", tool["type"])


def _turn_losses(turn: Json, target: str) -> Iterator[str]:
    return _content_losses(turn["content"])


def _content_losses(content: Any) -> Iterator[str]:
    for block in as_list(content):
        kind = block["type"]
        if kind == "tool_result":
            if type(block.get("content")) is list:
                yield from _content_losses(block["content"])
        elif kind in ("image", "document"):
            yield from _media_losses(kind, block)
        elif kind not in _PLAIN_BLOCKS:
            yield portability.named("input", kind)


def _media_losses(kind: str, block: Json) -> Iterator[str]:
    source = block["source"]["type"]
    if source not in _PORTABLE_SOURCES[kind]:
        yield _SOURCE_NAMES.get(source) or portability.named(kind, source)
    if (block.get("citations") or {}).get("enabled"):
        yield "citations"
