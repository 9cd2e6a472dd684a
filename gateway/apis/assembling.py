"""Puts a stream together as its API's unstreamed reply. One that broke off gives as much as came."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gateway.apis.shapes import as_object, as_objects, as_text
from gateway.apis.sse import data_of, lf_only, parse_object
from gateway.core.jsontext import Json

# In chat's chunks, the texts that come in pieces. Any other text comes whole, and may be repeated.
_IN_PIECES = frozenset(
    {"content", "text", "arguments", "input", "refusal", "reasoning", "reasoning_content", "thinking", "summary"}
    | {"transcript", "data"}
)
_TEXT_DELTAS = ("response.output_text.delta", "response.function_call_arguments.delta", "transcript.text.delta")


class _Pieces(list[str]):
    """A text that is still arriving. To join each piece to those before it would take quadratic time."""


def assembled(api: str, stream: bytes) -> Json:
    """The reply that a stream of this API adds up to, with the `error` that ended it if one did."""
    errors = []

    def events() -> Iterator[Json]:  # one at a time, since all at once are slow to free
        for event in map(parse_object, data_of(lf_only(stream))):
            if event.get("error") or event.get("type") == "error":
                errors.append(event)
            elif event:
                yield event

    reply = _BY_API.get(api, _last_word)(events())
    _join_pieces(reply)
    if errors:
        reply["error"] = errors[-1].get("error") or errors[-1]
    return reply


def _extended(text: Any, piece: str) -> _Pieces:
    """A text with one more piece."""
    pieces = text if type(text) is _Pieces else _Pieces([as_text(text)])
    pieces.append(piece)
    return pieces


def _join_pieces(value: Any) -> None:
    """Makes a string of each _Pieces in a value."""
    if type(value) is list:
        for element in value:
            _join_pieces(element)
    elif type(value) is dict:
        for name, member in value.items():
            if type(member) is _Pieces:
                value[name] = "".join(member)
            else:
                _join_pieces(member)


def _chunks(events: Iterable[Json]) -> Json:
    """Chat and completions, whose chunks each have the reply's shape."""
    reply: Json = {}
    for event in events:
        _merge(reply, event)
    for choice in as_objects(reply.get("choices")):
        if "delta" in choice:
            choice["message"] = choice.pop("delta")
    if "object" in reply:
        reply["object"] = as_text(reply["object"]).removesuffix(".chunk")
    return reply


def _merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        before = whole.get(name)
        if type(value) is dict and type(before) is dict:
            _merge(before, value)
        elif type(value) is list and type(before) is list:
            for element in value:
                _add_element(before, element)
        elif type(value) is str and type(before) in (str, _Pieces):
            whole[name] = _extended(before, value) if name in _IN_PIECES else value or before
        elif value is not None or before is None:
            whole[name] = value


def _add_element(elements: list[Any], piece: Any) -> None:
    """Adds to the element of the same index. Some servers give every tool call one index, and its own id."""
    if type(piece) is dict and "index" in piece:
        for element in reversed(as_objects(elements)):
            if element.get("index") == piece["index"] and piece.get("id") in (None, "", element.get("id")):
                _merge(element, piece)
                return
    elements.append(piece)


def _message(events: Iterable[Json]) -> Json:
    message: Json = {}
    blocks: dict[str, Json] = {}
    for event in events:
        kind = event.get("type")
        index = str(event.get("index"))
        if kind == "message_start":
            message = as_object(event.get("message"))
        elif kind == "content_block_start":
            blocks[index] = as_object(event.get("content_block"))
        elif kind == "content_block_delta" and index in blocks:
            _add_delta(blocks[index], as_object(event.get("delta")))
        elif kind == "message_delta":
            _merge(message, as_object(event.get("delta")) | {"usage": event.get("usage")})
    for block in blocks.values():
        _join_pieces(block)
        if written := as_text(block.pop("partial_json", "")):
            block["input"] = parse_object(written.encode()) or ({} if written.strip() == "{}" else written)
    return message | {"content": [*as_objects(message.get("content")), *blocks.values()]}


def _add_delta(block: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = [*as_objects(block.get("citations")), value]
        elif name != "type":
            block[name] = _extended(block.get(name), as_text(value))


def _response(events: Iterable[Json]) -> Json:
    """The last event that has the response has all of it, unless the stream broke off."""
    response: Json = {}
    items = []
    unfinished: list[str] = []
    for event in events:
        response = as_object(event.get("response")) or response
        if event.get("type") == "response.output_item.done":
            items.append(event.get("item"))
            unfinished.clear()
        elif event.get("type") in _TEXT_DELTAS:
            unfinished.append(as_text(event.get("delta")))
    if unfinished:
        text = {"type": "output_text", "text": "".join(unfinished)}
        items.append({"type": "message", "role": "assistant", "status": "incomplete", "content": [text]})
    return response | {"output": response.get("output") or items}


def _candidates(events: Iterable[Json]) -> Json:
    """Gemini, whose chunks each have some more parts."""
    reply: Json = {}
    candidates: dict[str, Json] = {}
    for event in events:
        reply |= event
        for piece in as_objects(event.get("candidates")):
            candidate = candidates.setdefault(str(piece.get("index") or 0), {"content": {"role": "model", "parts": []}})
            for part in as_objects(as_object(piece.pop("content", None)).get("parts")):
                _add_part(candidate["content"]["parts"], part)
            candidate |= piece
    return reply | {"candidates": list(candidates.values())}


def _add_part(parts: list[Json], part: Json) -> None:
    if parts and "text" in part and "text" in parts[-1] and part.get("thought") == parts[-1].get("thought"):
        parts[-1] |= part | {"text": _extended(parts[-1]["text"], as_text(part["text"]))}
    else:
        parts.append(part)


def _last_word(events: Iterable[Json]) -> Json:
    """Transcriptions, images and speech, whose last event sums the stream up."""
    last: Json = {}
    deltas = []
    for last in events:
        deltas.append(as_text(last.get("delta")))
    if last.get("type") in _TEXT_DELTAS:
        return {"text": "".join(deltas)}
    return {name: value for name, value in last.items() if name != "audio"}


_BY_API: dict[str, Callable[[Iterable[Json]], Json]] = {
    "chat": _chunks,
    "completions": _chunks,
    "messages": _message,
    "responses": _response,
    "gemini": _candidates,
}
