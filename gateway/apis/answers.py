"""Reads the Answers out of a whole reply, parsing only the events of a stream that can matter."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from gateway.apis.expectations import as_object, as_objects, as_text
from gateway.apis.sse import data_of
from gateway.core.answer import Answer, Expectation, ToolCall
from gateway.core.finish import Finish, finish_of
from gateway.core.jsontext import MALFORMED, Json, loads

_EVERY_EVENT = re.compile(b"")
# A mark may also match inside text. That costs a parse and nothing else.
_CHAT_CALL = re.compile(rb'_calls?"\s*:\s*(?:\[\s*)?\{|_reason"\s*:\s*"|refusal"\s*:\s*"[^"]')
_MESSAGES_CALL = re.compile(rb'_(?:use|json_delta)"|message_delta"')
_ITEM_DONE = re.compile(rb'output_item\.done"')
_RESPONSE_END = re.compile(rb'response\.(?:completed|incomplete)"')
_RESPONSE_INCOMPLETE = re.compile(rb'response\.incomplete"')


class _Response(msgspec.Struct):
    """Passes over the tools and instructions that a response echoes."""

    output: Any = None
    incomplete_details: Any = None


_decode_response = msgspec.json.Decoder(_Response).decode


def read_answers(
    api: str, reply: bytes, streamed: bool, expectation: Expectation | None, claim_check: bool = False
) -> list[Answer]:
    """One for each choice, and never none. Text may be left out where neither `expectation` nor the check reads it."""
    whole = expectation is None or claim_check or expectation.must_call or expectation.output is not None
    read, call_mark = _READERS[api]
    if not whole and call_mark not in reply:
        return [Answer()]
    return read(reply, streamed, whole) or [Answer()]


def output_items(reply: bytes, streamed: bool) -> list[Json]:
    """The output of a Responses reply."""
    if not streamed:
        return as_objects(_response(reply).output)
    done = [event for event in _events(reply, _ITEM_DONE) if event.get("type") == "response.output_item.done"]
    items = [as_object(event.get("item")) for event in done]
    return items or as_objects(_last_response(reply, _RESPONSE_END).get("output"))


def _parse(text: bytes) -> Json:
    try:
        document = loads(text)
    except MALFORMED:
        return {}
    return document if type(document) is dict else {}


def _events(stream: bytes, mark: re.Pattern[bytes]) -> list[Json]:
    """Those whose data has the mark."""
    if not (first := mark.search(stream)):
        return []
    return list(map(_parse, filter(mark.search, data_of(stream[stream.rfind(b"\n\n", 0, first.start()) + 1 :]))))


def _stop(answer: Answer, reason: Any) -> None:
    answer.refused |= finish_of(reason) is Finish.REFUSED
    answer.truncated |= finish_of(reason) is Finish.TRUNCATED


def _read_chat(reply: bytes, streamed: bool, whole: bool) -> list[Answer]:
    if not streamed:
        return [_chat_answer([choice], "message") for choice in as_objects(_parse(reply).get("choices"))]
    chunks: defaultdict[str, list[Json]] = defaultdict(list)
    for event in _events(reply, _EVERY_EVENT if whole else _CHAT_CALL):
        for choice in choices if type(choices := event.get("choices")) is list else ():
            if type(choice) is dict:
                chunks[_index(choice)].append(choice)
    return [_chat_answer(parts, "delta") for parts in chunks.values()]


def _index(part: Json) -> str:
    return str(index) if (index := part.get("index")) else ""


def _chat_answer(parts: list[Json], field: str) -> Answer:
    answer = Answer()
    texts: list[str] = []
    said: list[Any] = []  # of tool calls
    for part in parts:
        if reason := part.get("finish_reason"):
            _stop(answer, reason)
        if type(message := part.get(field)) is not dict:
            continue
        if content := message.get("content"):
            texts += [content] if type(content) is str else [as_text(p.get("text")) for p in as_objects(content)]
        if message.get("refusal"):
            answer.refused = True
        if type(calls := message.get("tool_calls")) is list and calls:
            said += calls
        elif legacy := message.get("function_call"):
            said.append({"function": legacy})
    answer.text, pieces = "".join(texts), as_objects(said)
    answer.calls = list(map(_chat_call, _by_call(pieces) if field == "delta" else [[piece] for piece in pieces]))
    return answer


def _by_call(pieces: list[Json]) -> list[list[Json]]:
    calls: list[list[Json]] = []
    latest: dict[str, list[Json]] = {}  # by index
    for piece in pieces:
        call = latest.get(index := _index(piece))
        if call is None or ("id" in piece and _opens_another(call[0], piece)):
            calls.append(call := [])
            latest[index] = call
        call.append(piece)
    return calls


def _opens_another(first: Json, piece: Json) -> bool:
    """Some servers give every call the same index, or none, and tell them apart by id."""
    named = as_object(piece.get("function")).get("name")
    return bool(named and piece.get("id") and first.get("id") and piece["id"] != first["id"])


def _chat_call(pieces: list[Json]) -> ToolCall:
    name, texts, parsed = "", [], None
    for piece in pieces:
        body = as_object(piece.get("function") or piece.get("custom"))
        if "name" in body and (more := as_text(body["name"])) != name:  # some servers repeat it in every chunk
            name += more
        arguments = body.get("arguments", body.get("input"))
        if type(arguments) is str:
            texts.append(arguments)
        elif arguments is not None:
            parsed = arguments
    hosted = not name and pieces[0].get("type") not in (None, "function", "custom")
    return ToolCall(name, "".join(texts) if parsed is None else parsed, hosted=hosted)


def _response(reply: bytes) -> _Response:
    try:
        return _decode_response(reply)
    except MALFORMED:
        body = _parse(reply)
        return _Response(body.get("output"), body.get("incomplete_details"))


def _last_response(stream: bytes, mark: re.Pattern[bytes]) -> Json:
    return next((as_object(event["response"]) for event in _events(stream, mark) if "response" in event), {})


def _read_responses(reply: bytes, streamed: bool, whole: bool) -> list[Answer]:
    if streamed:
        details = _last_response(reply, _RESPONSE_INCOMPLETE).get("incomplete_details")
        response = _Response(output_items(reply, streamed), details)
    else:
        response = _response(reply)
    reason = as_object(response.incomplete_details).get("reason")
    answer = Answer(refused=finish_of(reason) is Finish.REFUSED, truncated=bool(reason))
    texts = []
    for item in as_objects(response.output):
        kind = as_text(item.get("type"))
        if kind == "message" and item.get("phase") != "commentary":
            for part in as_objects(item.get("content")):
                texts.append(as_text(part.get("text")))
                answer.refused |= part.get("type") == "refusal"
        elif kind.endswith("_call") or kind in ("mcp_approval_request", "program"):
            texts.clear()  # what comes before a call only announces it
            answer.calls.append(
                ToolCall(
                    as_text(item.get("name")) or kind.removesuffix("_call"),
                    item.get("arguments", item.get("input")),
                    as_text(item.get("namespace") or item.get("server_label")),
                    hosted=kind not in ("function_call", "custom_tool_call"),
                )
            )
    answer.text = "".join(texts)
    return [answer]


def _read_messages(reply: bytes, streamed: bool, whole: bool) -> list[Answer]:
    message = (
        _assemble_message(_events(reply, _EVERY_EVENT if whole else _MESSAGES_CALL)) if streamed else _parse(reply)
    )
    answer = Answer()
    _stop(answer, message.get("stop_reason"))
    texts = []
    for block in as_objects(message.get("content")):
        kind = as_text(block.get("type"))
        if kind == "text":
            texts.append(as_text(block.get("text")))
        elif kind.endswith("tool_use"):
            texts.clear()
            name, toolset = as_text(block.get("name")), as_text(block.get("toolset_name"))
            answer.calls.append(ToolCall(name, block.get("input"), toolset, hosted=kind != "tool_use"))
    answer.text = "".join(texts)
    return [answer]


def _assemble_message(events: list[Json]) -> Json:
    blocks: list[tuple[Json, list[str]]] = []
    by_index: dict[str, list[str]] = {}
    stop_reason = None
    for event in events:
        index, delta = str(event.get("index")), as_object(event.get("delta"))
        if event.get("type") == "message_start":
            blocks += [(block, []) for block in as_objects(as_object(event.get("message")).get("content"))]
        elif event.get("type") == "content_block_start":
            by_index[index] = []
            blocks.append((as_object(event.get("content_block")), by_index[index]))
        elif event.get("type") == "content_block_delta" and index in by_index:
            by_index[index].append(as_text(delta.get("text") or delta.get("partial_json")))
        stop_reason = delta.get("stop_reason") or stop_reason
    for block, pieces in blocks:
        if block.get("type") == "text":
            block["text"] = as_text(block.get("text")) + "".join(pieces)
        elif any(pieces):
            block["input"] = "".join(pieces)
    return {"content": [block for block, _ in blocks], "stop_reason": stop_reason}


# With each reader, bytes without which a reply holds no tool call.
_READERS: dict[str, tuple[Callable[[bytes, bool, bool], list[Answer]], bytes]] = {
    "chat": (_read_chat, b"_call"),
    "responses": (_read_responses, b'_call"'),
    "messages": (_read_messages, b'tool_use"'),
}
