"""Reads a response: as it arrives, for its state and usage, and when it is whole, for its answer and items."""

import re
from typing import Any

import msgspec

from gateway.apis import hosted
from gateway.apis.base import EventKind, ReplyState
from gateway.apis.shapes import as_object, as_objects, as_text, member, text_at
from gateway.apis.sse import marked_events, parse_object
from gateway.apis.usage import openai_usage
from gateway.core.answer import Answer, ToolCall
from gateway.core.finish import Finish, finish_of
from gateway.core.jsontext import MALFORMED, Json
from gateway.core.offload import LARGE

ENDINGS = ("response.completed", "response.incomplete", "response.done")

_ERRORS = ("error", "response.failed", "response.error")
_NO_CONTENT = frozenset(
    {"response.created", "response.queued", "response.in_progress", "keepalive", "ping", "rate_limits.updated"}
)
_TOOLS_DONE = {
    f"response.{kind}_call.completed": kind
    for kind in ("web_search", "file_search", "code_interpreter", "image_generation")
}
_ITEM_DONE = re.compile(rb'output_item\.done"')
_RESPONSE_END = re.compile(rb'response\.(?:completed|incomplete)"')
_RESPONSE_INCOMPLETE = re.compile(rb'response\.incomplete"')


class _Output(msgspec.Struct):
    """The parts of a response that its answer is in. The tools and instructions that it echoes are passed over."""

    output: Any = None
    incomplete_details: Any = None


_decode_output = msgspec.json.Decoder(_Output).decode


def observe_reply(reply: Json, state: ReplyState) -> bool:
    """Notes what a whole response shows, and returns whether it is an answer."""
    _observe_response(reply, state)
    if reply.get("status") not in ("completed", "incomplete", None) or reply.get("error"):
        return False
    return type(reply.get("output")) is list and bool(reply["output"] or reply.get("status"))


def observe_event(event: Json, state: ReplyState) -> EventKind:
    """Notes what one event shows."""
    kind = event.get("type") or ""
    response = event.get("response")
    if response:
        _observe_response(response, state)
    if kind in _ERRORS or event.get("error"):
        return "error"
    if kind in ENDINGS:
        if member(response, "status") == "failed":
            return "error"
        state.ended = True
    elif kind == "response.output_item.added" and member(event, "item", "type") == "reasoning":
        state.thinking = True
    elif kind in _TOOLS_DONE:
        state.hosted = hosted.seen(state.hosted, _TOOLS_DONE[kind])
    if kind in _NO_CONTENT or not _has_content(kind, event):
        return ""
    state.content = True
    return "content"


def _observe_response(response: Json, state: ReplyState) -> None:
    state.id = response.get("id") or state.id
    state.version = response.get("model") or state.version
    if finish_of(member(response, "incomplete_details", "reason")) is Finish.REFUSED:
        state.refused = True
    usage = openai_usage(response.get("usage"), response.get("service_tier"))
    if usage is not None:
        hosted.read_output(usage, response)
        if response.get("output"):  # which some servers leave out of a stream's last event
            state.hosted = None
        state.usage = usage
        state.usage_final = True
        state.usage_report = response


def _has_content(kind: str, event: Json) -> bool:
    if "delta" in event:
        return bool(event["delta"])
    if item := event.get("item"):
        if item.get("type") not in ("message", "reasoning"):
            return True
        return kind.endswith(".done") and any(map(item.get, ("content", "summary", "encrypted_content")))
    if "part" in event:
        return bool(text_at(event, "part", "text") or text_at(event, "part", "refusal"))
    return kind.startswith("response.") and "response" not in event and event.get("text") != ""


def output_items(reply: bytes, *, streamed: bool) -> list[Json]:
    """The output of a whole response."""
    if not streamed:
        return as_objects(_read_output(reply).output)
    done = [event for event in marked_events(reply, _ITEM_DONE) if event.get("type") == "response.output_item.done"]
    if done:
        return [as_object(event.get("item")) for event in done]
    return as_objects(_final_response(reply, _RESPONSE_END).get("output"))


def answer(reply: bytes, *, streamed: bool) -> Answer:
    """The one choice of a whole response."""
    if streamed:
        details = _final_response(reply, _RESPONSE_INCOMPLETE).get("incomplete_details")
        response = _Output(output_items(reply, streamed=True), details)
    else:
        response = _read_output(reply)
    reason = member(response.incomplete_details, "reason")
    refused = finish_of(reason) is Finish.REFUSED
    texts = []
    calls = []
    for item in as_objects(response.output):
        kind = as_text(item.get("type"))
        if kind == "message" and item.get("phase") != "commentary":
            parts = as_objects(item.get("content"))
            texts += [as_text(part.get("text")) for part in parts]
            refused = refused or any(part.get("type") == "refusal" for part in parts)
        elif kind.endswith("_call") or kind in ("mcp_approval_request", "program"):
            texts.clear()  # what comes before a call only announces it
            calls.append(_tool_call(kind, item))
    return Answer("".join(texts), calls, refused=refused, truncated=bool(reason))


def _tool_call(kind: str, item: Json) -> ToolCall:
    return ToolCall(
        name=as_text(item.get("name")) or kind.removesuffix("_call"),
        arguments=item.get("arguments", item.get("input")),
        namespace=as_text(item.get("namespace") or item.get("server_label")),
        hosted=kind not in ("function_call", "custom_tool_call"),
    )


def _read_output(reply: bytes) -> _Output:
    if len(reply) <= LARGE:
        try:
            return _decode_output(reply)
        except MALFORMED:  # which `parse_object` may still take
            pass
    response = parse_object(reply)
    return _Output(response.get("output"), response.get("incomplete_details"))


def _final_response(stream: bytes, marker: re.Pattern[bytes]) -> Json:
    for event in marked_events(stream, marker):
        if "response" in event:
            return as_object(event["response"])
    return {}
