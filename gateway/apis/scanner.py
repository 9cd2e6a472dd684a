"""Reads a provider's reply as it arrives, and says what may go on to the caller.

A stream is handled by socket reads, not by events. Until its first content, every event is parsed. After that a read
is searched for the API's few markers, only the events that have one are parsed, and the read is passed on whole. An
unstreamed reply is one piece that comes at the end, and a binary one is not read at all.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from types import MappingProxyType

import msgspec

from gateway.apis.base import Api, EventKind, ReplyState
from gateway.apis.splitting import UNOBSERVED
from gateway.apis.sse import data_of, event_at, event_end, last_boundary, lf_only
from gateway.core.jsontext import MALFORMED, loads
from gateway.core.slices import count_byte

MAX_EVENT = 16 * 1024 * 1024
_LONGEST_HEADER = 1024

# This starts with fixed bytes, which are searched for many times faster.
_NAMED_ERROR = re.compile(rb"event:(?<![^\n]event:) ?error\s*$", re.MULTILINE)
_COMMENTS = re.compile(rb"(?:[\r\n]++|:[^\r\n]*+)*+")
_NOT_A_STREAM = (b"{", b"[", b"<", b"error:")  # how an error object or page begins
_ENDS_BLOCK = re.compile(rb'\.done"|content_block_stop"')
_STRAY_LINE = re.compile(rb"\n(?!data\b|event:|id:|retry:|:|\n|\Z)")
_TEXT_MEMBERS = frozenset(
    {"content", "delta", "text", "thinking", "reasoning", "reasoning_content", "arguments", "partial_json"}
)
_WRONG_SHAPE = (*MALFORMED, AttributeError, TypeError, KeyError)


class TooLarge(Exception):
    """A reply, or one event of it, is past its limit."""


class NotJson(Exception):
    """A stream has a line that is neither an event's JSON nor a part of its framing."""


class _AnyObject(msgspec.Struct):
    """A JSON object whose members are checked and passed over."""


_check_object = msgspec.json.Decoder(_AnyObject).decode


class Scanner:
    """Reads an unstreamed reply."""

    headers: Mapping[str, str] = MappingProxyType({})  # for the caller, in place of its API's usual ones

    def __init__(self, api: Api, state: ReplyState | None = None) -> None:
        self.api = api
        self.state = state or ReplyState()
        self.saw_content = False  # in the last read, if that was inspected
        self._answered = False
        self._pending: list[bytes] = []
        self.pending_size = 0  # bytes of the reply, or of a stream's event, that is not whole yet
        self._passed = 0

    def feed(self, chunk: bytes, inspect: bool = False) -> bytes:
        """Takes one read, and returns what may go on to the caller now."""
        self._keep(chunk, self.api.max_reply)
        return b""

    def finish(self) -> bytes:
        """Returns the rest of what may go on, once the provider has ended cleanly."""
        reply = self._take()
        self._passed = len(reply)
        try:
            self._answered = bool(self.api.observe_reply(self.api.parse_reply(reply), self.state))
        except _WRONG_SHAPE:
            if reply.lstrip().startswith(b"{") and not _is_json(reply):
                return b""  # cut short, which is no error of the provider's wording
        if self._answered:
            return reply
        self.state.error = reply
        return b""

    @property
    def complete(self) -> bool:
        """Whether the reply is a whole answer."""
        return self._answered

    @property
    def between_blocks(self) -> bool:
        """Whether the last thing to come was the end of a block or an item, which may have been the last."""
        return False

    def output_estimate(self) -> int:
        """A guess at the output so far, for a reply that does not report its usage."""
        return self.api.output_in(self._passed) if self._answered else 0

    def _keep(self, chunk: bytes, limit: int) -> None:
        self._pending.append(chunk)
        self.pending_size += len(chunk)
        if self.pending_size > limit:
            self._pending.clear()  # the next attempt may need as much
            raise TooLarge

    def _take(self) -> bytes:
        data = b"".join(self._pending)
        self._pending = []
        self.pending_size = 0
        return data


class ByteScanner(Scanner):
    """Passes on a reply of any content and length as it comes. Only the clean end of its HTTP message completes it."""

    def __init__(self, api: Api, state: ReplyState, headers: Mapping[str, str], *, may_be_empty: bool = False) -> None:
        super().__init__(api, state)
        self.headers = headers
        self._may_be_empty = may_be_empty

    def feed(self, chunk: bytes, inspect: bool = False) -> bytes:
        self.saw_content = inspect
        self.state.content = True
        return chunk

    def finish(self) -> bytes:
        self._answered = self.state.content or self._may_be_empty
        return b""


class StreamScanner(Scanner):
    """Reads a stream, and passes on whole events only, byte for byte, up to the first error.

    With `strict`, it also checks that every event is JSON. That is for a stream which is held, and can still fall back.
    """

    max_event = MAX_EVENT

    def __init__(
        self,
        api: Api,
        state: ReplyState | None = None,
        *,
        choices: int = 1,
        hide_usage: bool = False,
        strict: bool = False,
    ) -> None:
        super().__init__(api, state)
        self._strict = strict
        self._choices = choices
        self._hide_usage = hide_usage
        self._last_bytes = b""  # of what is pending, since a blank line can straddle two reads
        self._lines = 0
        self._sample = b""  # an event with content
        self._sample_parsed: object = None
        self._last_read = b""

    def feed(self, chunk: bytes, inspect: bool = False) -> bytes:
        """Takes one read. With `inspect`, it also finds out whether that has real content or only keep-alives."""
        if self._pending or chunk[-2:] != b"\n\n":
            chunk = self._whole_events(chunk)
        self.saw_content = False
        if inspect or not self.state.content:
            chunk = self._scan(chunk, None)
        elif marks := self._marks(chunk, 0):
            chunk = self._scan(chunk, marks)
        if self._strict and self.state.error is None:
            _check_events(chunk)
        if chunk and self.state.content:
            self._last_read = chunk
            self._passed += len(chunk)
            self._lines += count_byte(chunk, b"\n")
        return chunk

    def finish(self) -> bytes:
        """Returns a last event that lacks only its blank line. Half of one is dropped."""
        rest = self._take()
        data = _event_data(rest)
        is_whole = data and (data == self.api.terminator or _is_json(data))
        if is_whole or not rest.strip() or rest.endswith(b"\r\r"):
            return self._scan(rest, None)
        if not (self.state.content or self.complete):
            self.state.error = rest  # an error page or object, where a stream should be
        return b""

    @property
    def complete(self) -> bool:
        state = self.state
        if state.error is not None:
            return False
        if state.finishes >= self._choices:
            return True
        # An opener and then the terminator is an empty reply, unless that terminator is itself a result.
        return state.ended and (state.content or state.refused or (self.api.terminator is None and state.usage_final))

    @property
    def between_blocks(self) -> bool:
        events = self._last_read.rstrip()
        return _ENDS_BLOCK.search(events, last_boundary(events)) is not None

    def output_estimate(self) -> int:
        """A guess from the bytes that are left without each event's wrapping, and at least a token an event."""
        if not self.state.content:
            return 0
        wrapping = len(self._sample) - len(_longest_text(self._sample_parsed))
        events = self._lines // max(self._sample.count(b"\n"), 2)
        return max(events, self.api.output_in(self._passed - events * wrapping), 1)

    def _whole_events(self, chunk: bytes) -> bytes:
        """The events that this read completes. The start of the next one is kept."""
        window = self._last_bytes + chunk
        end = last_boundary(window) - len(self._last_bytes)
        if end <= 0:
            self._keep(chunk, self.max_event)
            self._last_bytes = window[-3:]
            return b""
        self._pending.append(chunk[:end])
        events = self._take()
        rest = chunk[end:]
        if rest:
            self._keep(rest, self.max_event)
        self._last_bytes = rest[-3:]
        return events

    def _marks(self, events: bytes, start: int) -> list[int]:
        """Where the events that need parsing are, last first."""
        marks: list[int] = []
        for marker in self.api.markers:
            if first := marker.search(events, start):
                marks += (found.start() for found in marker.finditer(events, first.start()))
        for word in self.api.marker_words:
            at = len(events)
            while (at := events.rfind(word, start, at)) >= 0:  # three times as quick as any search forward
                marks.append(at)
        marks.sort(reverse=True)
        return marks

    def _scan(self, events: bytes, marks: list[int] | None) -> bytes:
        """Parses the marked events, or with None every event up to the first content. Returns what may go on."""
        kept: list[bytes] = []
        kept_to = 0
        position = 0
        while position < len(events) and marks != []:
            start, position = _next_event(events, position, marks)
            kind = self._observe(events[start:position])
            if kind == "error":
                events = events[:start]
            elif kind == "content":
                self.saw_content = True
                if marks is None:
                    marks = self._marks(events, position)
            elif kind == "usage" and self._hide_usage:
                kept.append(events[kept_to:start])
                kept_to = position
            while marks and marks[-1] < position:
                marks.pop()
        return b"".join((*kept, events[kept_to:])) if kept else events

    def _observe(self, event: bytes) -> EventKind:
        data = _event_data(event)
        if data is None:  # a comment, or an error page or object where a stream should be
            if not event.lstrip().startswith(_NOT_A_STREAM):
                return ""
            self.state.error = event.removeprefix(b"error:")
            return "error"
        if data == self.api.terminator or data == b"[DONE]":
            if self.api.terminator is not None:
                self.state.ended = True
            return ""
        try:
            document = loads(data, UNOBSERVED)
            kind = self.api.observe_event(document, self.state)
        except _WRONG_SHAPE:
            kind = "error" if data else ""
        if kind == "content":
            self._sample = event
            self._sample_parsed = document
        elif kind == "error" or _NAMED_ERROR.search(event):
            self.state.error = data.removeprefix(b"error:")
            return "error"
        return kind


def passed_header(headers: Mapping[str, str], name: str, default: str) -> str:
    """One of a provider's headers, if it is fit to go on to the caller."""
    value = headers.get(name, "")
    return value if 0 < len(value) <= _LONGEST_HEADER and value.isascii() and value.isprintable() else default


def _next_event(events: bytes, position: int, marks: list[int] | None) -> tuple[int, int]:
    """Where the next event to parse starts and ends: the one with the next mark, or the next that is no comment."""
    if marks:
        return event_at(events, position, marks[-1])
    if events[position] in b":\r\n" and (comments := _COMMENTS.match(events, position)):
        position += last_boundary(comments[0])
    return position, event_end(events, position)


def _check_events(events: bytes) -> None:
    """Raises NotJson unless these are whole events, each with a JSON object or nothing for its data."""
    events = lf_only(events).removeprefix(BOM_UTF8)
    if _STRAY_LINE.search(b"".join((b"\n", events))):  # unlike `+`, a long join lets go of the GIL
        raise NotJson
    for data in data_of(events):
        try:
            _check_object(data)
        except MALFORMED:
            if data not in (b"", b"[DONE]") and not (data.startswith(b"{") and _is_json(data)):  # half an emoji
                raise NotJson from None


def _event_data(event: bytes) -> bytes | None:
    return next(iter(data_of(lf_only(event))), None)


def _is_json(data: bytes) -> bool:
    try:
        loads(data, UNOBSERVED)
    except MALFORMED:
        return False
    return True


def _longest_text(document: object) -> str:
    """What an event says, as against its ids and names."""
    if isinstance(document, dict):
        said = (value for name, value in document.items() if name in _TEXT_MEMBERS or not isinstance(value, str))
        return max(map(_longest_text, said), key=len, default="")
    if isinstance(document, list):
        return max(map(_longest_text, document), key=len, default="")
    return document if isinstance(document, str) else ""
