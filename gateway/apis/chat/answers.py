"""Reads a whole chat reply, streamed or not, for its answers.

A tool call may come in thousands of chunks, so only the members below are made into objects. Each may also be of any
other type, and then counts as missing.
"""

import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from gateway.apis.shapes import as_objects, as_text
from gateway.apis.splitting import LOG_PROBABILITIES, Scalar
from gateway.apis.sse import EVERY_EVENT, data_from, with_pieces_joined
from gateway.core.answer import Answer, ToolCall
from gateway.core.finish import Finish, finish_of
from gateway.core.jsontext import MALFORMED, Json, loads
from gateway.core.offload import LARGE
from gateway.core.surrogates import parse_leniently

_CALL_OR_FINISH = re.compile(rb'_(?:calls?"\s*:\s*(?:\[\s*)?\{|reason"\s*:\s*")|refusal"\s*:\s*"[^"]')

_NoObject = list[Any] | Scalar
_NoList = Json | Scalar


class _Function(Struct, gc=False):
    name: Any = None
    arguments: Any = None
    input: Any = None  # a custom tool's


class _Piece(Struct, gc=False):
    """A tool call, or in a stream a part of one."""

    index: Any = None
    id: Any = None
    type: Any = None
    function: _Function | _NoObject = None
    custom: _Function | _NoObject = None


class _Message(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    tool_calls: list[_Piece | _NoObject] | _NoList = None
    function_call: _Function | _NoObject = None


class _Choice(Struct, gc=False):
    index: Any = None
    finish_reason: Any = None
    message: _Message | _NoObject = None
    delta: _Message | _NoObject = None


class _Chunk(Struct, gc=False):
    """A reply, or one event of a stream."""

    choices: list[_Choice | _NoObject] | _NoList = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


def answers(reply: bytes) -> list[Answer]:
    """The choices of an unstreamed reply."""
    found = []
    for choice in _choices([reply]):
        messages = [choice.message] if type(choice.message) is _Message else []
        found.append(_answer([choice], messages, [[piece] for piece in _call_pieces(messages)]))
    return found


def stream_answers(stream: bytes, with_text: bool) -> list[Answer]:
    """The choices of a stream, each put together from its chunks."""
    if not with_text:
        stream = with_pieces_joined(stream, b"arguments")
    by_index: defaultdict[str, list[_Choice]] = defaultdict(list)
    for choice in _choices(data_from(stream, EVERY_EVENT if with_text else _CALL_OR_FINISH)):
        by_index[str(choice.index) if choice.index else ""].append(choice)
    found = []
    for chunks in by_index.values():
        deltas = [chunk.delta for chunk in chunks if type(chunk.delta) is _Message]
        found.append(_answer(chunks, deltas, _by_call(_call_pieces(deltas))))
    return found


def _choices(documents: list[bytes]) -> list[_Choice]:
    choices: list[Any] = []
    for document in documents:
        try:
            listed = (_decode_chunk if len(document) <= LARGE else _decode_large)(document).choices
        except MALFORMED:
            listed = _lenient_choices(document)
        if type(listed) is list:
            choices += listed
    return [choice for choice in choices if type(choice) is _Choice]


def _decode_large(document: bytes) -> _Chunk:
    return msgspec.convert(loads(document, LOG_PROBABILITIES), _Chunk)


def _lenient_choices(document: bytes) -> Any:
    try:
        return parse_leniently(_decode_chunk, document)[0].choices
    except MALFORMED:
        return None


def _answer(chunks: list[_Choice], messages: list[_Message], calls: list[list[_Piece]]) -> Answer:
    finishes = {finish_of(chunk.finish_reason) for chunk in chunks if chunk.finish_reason}
    return Answer(
        text="".join([_text(message.content) for message in messages if message.content]),
        calls=list(map(_tool_call, calls)),
        refused=Finish.REFUSED in finishes or any(True for message in messages if message.refusal),
        truncated=Finish.TRUNCATED in finishes,
    )


def _text(content: Any) -> str:
    if type(content) is str:
        return content
    return "".join(as_text(part.get("text")) for part in as_objects(content))


def _call_pieces(messages: list[_Message]) -> list[_Piece]:
    pieces: list[Any] = []
    for message in messages:
        if message.tool_calls and type(message.tool_calls) is list:
            pieces += message.tool_calls
        elif message.function_call and message.function_call != _Function():
            pieces.append(_Piece(function=message.function_call))
    return [piece for piece in pieces if type(piece) is _Piece]


def _by_call(pieces: list[_Piece]) -> list[list[_Piece]]:
    """A stream's pieces of tool calls, sorted into one list a call."""
    calls: list[list[_Piece]] = []
    latest: dict[str, list[_Piece]] = {}  # by index
    for piece in pieces:
        index = str(piece.index) if piece.index else ""
        call = latest.get(index)
        if call is None or (piece.id and _opens_another(call[0], piece)):
            call = []
            calls.append(call)
            latest[index] = call
        call.append(piece)
    return calls


def _opens_another(first: _Piece, piece: _Piece) -> bool:
    """Whether a piece with an id begins a new call. Some servers give every call one index."""
    named = type(piece.function) is _Function and piece.function.name
    return bool(named and first.id and piece.id != first.id)


def _tool_call(pieces: list[_Piece]) -> ToolCall:
    name = ""
    texts = []
    parsed = None
    for piece in pieces:
        function = piece.function or piece.custom
        if type(function) is not _Function:
            continue
        if function.name and function.name != name:  # some servers repeat it in every chunk
            name += as_text(function.name)
        arguments = function.input if function.arguments is None else function.arguments
        if type(arguments) is str:
            texts.append(arguments)
        elif arguments is not None:
            parsed = arguments
    hosted = not name and pieces[0].type not in (None, "function", "custom")
    return ToolCall(name, "".join(texts) if parsed is None else parsed, hosted=hosted)
