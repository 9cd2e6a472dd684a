"""A whole reply as guards look at it, and written back with their masks.

A stream cuts a text anywhere, even within a card's number. So the pieces of each text are first moved into the event
that has the first of them. The stream means the same, and each text can be read and masked as it is in a request.
"""

import re
from codecs import iterdecode
from collections.abc import Hashable
from typing import Any

from msgspec import Raw

from gateway.apis import sse
from gateway.apis.body import Part
from gateway.apis.splitting import LIST, LOG_PROBABILITIES
from gateway.core.json_steps import free_in_steps, parse_in_steps
from gateway.core.jsontext import MALFORMED, Json, decode, dumps_sized
from gateway.core.offload import LARGE
from gateway.core.slices import slices
from gateway.core.surrogates import parse_leniently, unmask_surrogates
from gateway.filters.guards.inspector import Document

# The members of a reply or an event that hold what the model wrote. Others are figures, or repeat the request.
_SAID = frozenset(
    {
        *("choices", "output", "output_text", "content", "candidates", "text", "segments", "words", "data"),
        *("results", "answers", "delta", "content_block", "item", "part", "arguments", "input", "refusal", "code"),
        *("annotation", "transcript"),
    }
)
_WRAPPERS = ("response", "message")  # under which an event may hold a whole reply
# The members whose text a stream sends in pieces, and those that say which text a piece belongs to.
_PIECES = frozenset(
    {"content", "text", "refusal", "reasoning", "reasoning_content", "thinking", "summary", "transcript"}
    | {"delta", "arguments", "input", "partial_json"}
)
_POSITIONS = ("index", "output_index", "content_index", "summary_index", "thought")
_TOKEN_BY_TOKEN = LOG_PROBABILITIES | {"words", "tokens"}  # would spell out what is masked
_CALLERS_OWN = frozenset({"input", "args"})  # a tool's input, whose names mean what the caller likes
_CONTAINERS = frozenset({dict, list})
_DATA = re.compile(rb"(?:^data:.*\n?)+", re.MULTILINE)
_FIELD = "reply"


class Reply:
    """One reply: JSON, a stream of it whose lines end in LF, or plain text such as subtitles."""

    def __init__(self, content: bytes, *, streamed: bool) -> None:
        self._events = sse.split_events(content) if streamed else None
        self._size = len(content)
        self._masked = False
        self._places: list[list[tuple[Json, str]]] = []  # for each part of the last document, the members that have it
        written = [content]
        if self._events is not None:
            written = [b"".join(sse.data_of(each)) for each in self._events]
        self._values = list(map(self._parsed, written))
        self._plain = self._events is None and type(self._values[0]) not in (dict, list)
        if self._plain:
            self._values = [{"text": content.decode(errors="replace")}]
        self._holders = [holder for value in self._values for holder in _holders(value)]
        for holder in self._holders:
            _drop_logprobs(holder)
        if streamed:
            _join_pieces(self._holders)

    def document(self) -> Document:
        """All that the model wrote. Equal members, which most events have once their pieces are out, are one part."""
        places: dict[bytes, list[tuple[Json, str]]] = {}
        for holder in self._holders:
            for name in _names_said(holder):
                places.setdefault(dumps_sized({name: holder[name]}, self._size), []).append((holder, name))
        self._places = list(places.values())
        parts = [Part(_FIELD, None, written) for written in places]
        return Document(parts, sum(map(len, places)), (_FIELD,), self._masked, on="reply")

    def edit(self, edited: dict[int, Json]) -> None:
        """Takes the parts of the last document that a guard has masked, by their indexes."""
        reasoning_changed = False
        for index, said in edited.items():
            for holder, name in self._places[index]:
                reasoning_changed |= _reasoning(said[name]) != _reasoning(holder[name])
                holder[name] = said[name]
        if reasoning_changed and self._events is not None:  # whose signature comes in a later event
            _drop_signatures(self._holders)

    def written(self) -> bytes:
        """The reply's bytes, with its masks."""
        if self._plain:
            return str(self._values[0]["text"]).encode()
        if self._events is None:
            written = dumps_sized(self._values[0], self._size)
        else:
            written = b"\n\n".join(map(_with_data, self._events, self._values))
        return unmask_surrogates(written) if self._masked else written

    def free(self) -> None:
        """Lets go of all that it has parsed, a little at a time."""
        for held in (self._places, self._holders, self._values):
            free_in_steps(held)

    def _parsed(self, written: bytes) -> Any:
        try:
            value, masked = parse_leniently(_parse, _as_utf8(written))
        except MALFORMED:
            return None
        self._masked |= masked
        return value


def _parse(written: bytes) -> Any:
    """Like `decode`, but a large reply is taken in steps, and its long log probabilities stay `Raw`."""
    return decode(written) if len(written) <= LARGE else parse_in_steps(written, LOG_PROBABILITIES)


def _as_utf8(written: bytes) -> bytes:
    if written.isascii():
        return written
    return b"".join([text.encode() for text in iterdecode(slices(written), "utf-8", "replace")])


def _holders(value: Any) -> list[Json]:
    """The objects of a reply or an event whose members may be among _SAID."""
    if type(value) is list:
        return [each for each in value if type(each) is dict]
    if type(value) is not dict:
        return []
    if value.keys().isdisjoint(_WRAPPERS):
        return [value]
    return [value, *(value[name] for name in _WRAPPERS if type(value.get(name)) is dict)]


def _names_said(holder: Json) -> list[str]:
    # A response's own `text` is the format that was asked for.
    return [name for name in holder if name in _SAID and not (name == "text" and type(holder[name]) is dict)]


def _with_data(event: bytes, value: Any) -> bytes:
    """An event with this value as its data. One whose data was not JSON stays as it is."""
    if value is None:
        return event
    other_lines = _DATA.sub(b"", event).strip(b"\n")
    return b"".join((other_lines, b"\ndata: " if other_lines else b"data: ", dumps_sized(value, len(event))))


def _objects(value: Any) -> list[Json]:
    """Every object in a value, but those inside a tool's input."""
    found = []
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if type(each) is dict:
            found.append(each)
            for name, member in each.items():
                if type(member) in _CONTAINERS and name not in _CALLERS_OWN:
                    waiting.append(member)
        elif type(each) is list:
            waiting += [element for element in each if type(element) is dict]
    return found


def _drop_logprobs(holder: Json) -> None:
    """Empties the lists that give a text token by token, or word by word."""
    for each in _objects(holder):
        for name in _TOKEN_BY_TOKEN.intersection(each):
            value = each[name]
            if type(value) is list or (type(value) is Raw and memoryview(value)[0] == LIST):
                each[name] = []
            elif type(value) in (dict, Raw):
                each[name] = None


def _reasoning(value: Any) -> list[Any]:
    return [each.get(name) for each in _objects(value) for name in ("thinking", "reasoning_details") if name in each]


def _drop_signatures(holders: list[Json]) -> None:
    for each in _objects(holders):
        if type(each.get("signature")) is str:
            each["signature"] = ""


def _join_pieces(events: list[Json]) -> None:
    """Moves the pieces of each text into the first of them."""
    pieces = _Pieces()
    for event in events:
        if "choices" in event or "candidates" in event:
            pieces.add(event, ())
        elif "delta" in event:
            pieces.add(event, (str(event.get("type")),))
    for (first, name), *others in pieces.by_text.values():
        first[name] += "".join(holder[name] for holder, _ in others)
        for holder, _ in others:
            holder[name] = ""


class _Pieces:
    """The places in a stream that hold pieces, by the text that they belong to."""

    def __init__(self) -> None:
        self.by_text: dict[Hashable, list[tuple[Json, str]]] = {}
        self._calls: dict[Hashable, str] = {}  # the id of the latest tool call at a place, as some share an index

    def add(self, holder: Json, place: tuple[str, ...]) -> None:
        for name in _POSITIONS:
            if holder.get(name):
                place = (*place, f"{name}={holder[name]}")
        if "function" in holder:
            self._calls[place] = str(holder.get("id") or self._calls.get(place))
            place = (*place, self._calls[place])
        for name, value in holder.items():
            if name in _PIECES and type(value) is str and value:
                self.by_text.setdefault((*place, name), []).append((holder, name))
            elif type(value) in _CONTAINERS and name not in _CALLERS_OWN:
                for each in value if type(value) is list else (value,):
                    if type(each) is dict:
                        self.add(each, (*place, name))
