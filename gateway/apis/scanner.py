"""Reads a provider's reply as it arrives, and says what may go on to the caller.

A stream is handled by reads, not by events: once content flows, a read is searched for a few markers and passed on
whole. An unstreamed reply is one piece that comes at the end.
"""

import re

from gateway.apis.base import Api, ReplyState
from gateway.apis.sse import data_of, last_boundary, lf_only
from gateway.core.jsontext import MALFORMED, loads

MAX_EVENT = 16 * 1024 * 1024
BYTES_PER_TOKEN = 4

# The first two start with fixed bytes, which are searched for many times faster.
_BLANK_LINE = re.compile(rb"\n(?:\n|\r\n?)|\r\n?+(?:\n|\r\n?)")
_NAMED_ERROR = re.compile(rb"event:(?<![^\n]event:) ?error\s*$", re.MULTILINE)
_COMMENTS = re.compile(rb"(?:[\r\n]++|:[^\r\n]*+)*+")
_SAYING = frozenset(
    {"content", "delta", "text", "thinking", "reasoning", "reasoning_content", "arguments", "partial_json"}
)
_WRONG_SHAPE = (*MALFORMED, AttributeError, TypeError, KeyError)


class TooLarge(Exception):
    pass


class Scanner:
    """An unstreamed reply."""

    def __init__(self, wire: Api) -> None:
        self.wire = wire
        self.seen = ReplyState()
        self.lively = False  # whether the last read that was inspected had real content
        self._answered = False
        self._pending: list[bytes] = []
        self._pending_size = 0
        self._passed = 0

    def feed(self, chunk: bytes, inspect: bool = False) -> bytes:
        self._keep(chunk, self.wire.max_reply)
        return b""

    def finish(self) -> bytes:
        """The provider has ended cleanly."""
        reply = self._take()
        self._passed = len(reply)
        try:
            self._answered = bool(self.wire.observe_reply(self.wire.parse_reply(reply), self.seen))
        except _WRONG_SHAPE:
            if reply.lstrip().startswith(b"{") and not _is_json(reply):
                return b""  # cut short, which is no error of the provider's wording
        if self._answered:
            return reply
        self.seen.error = reply
        return b""

    @property
    def complete(self) -> bool:
        return self._answered

    def output_estimate(self) -> int:
        return self._passed // BYTES_PER_TOKEN if self._answered and self.wire.generates else 0

    def _keep(self, chunk: bytes, limit: int) -> None:
        self._pending.append(chunk)
        self._pending_size += len(chunk)
        if self._pending_size > limit:
            self._pending.clear()  # the next attempt may need as much
            raise TooLarge

    def _take(self) -> bytes:
        data = b"".join(self._pending)
        self._pending, self._pending_size = [], 0
        return data


class StreamScanner(Scanner):
    """Passes on whole events only, byte for byte, up to the first error."""

    def __init__(self, wire: Api, *, choices: int = 1, hide_usage: bool = False) -> None:
        super().__init__(wire)
        self._choices = choices
        self._hide_usage = hide_usage
        self._last_bytes = b""  # of what is pending, since a blank line can straddle two reads
        self._lines = 0
        self._sample = b""  # an event with content

    def feed(self, chunk: bytes, inspect: bool = False) -> bytes:
        """With `inspect`, also finds out whether the read has real content or only keep-alives."""
        if self._pending or chunk[-2:] != b"\n\n":
            chunk = self._whole_events(chunk)
        self.lively = False
        if inspect or not self.seen.content:
            chunk = self._scan(chunk, None)
        elif marks := self._marks(chunk, 0):
            chunk = self._scan(chunk, marks)
        if self.seen.content:
            self._passed += len(chunk)
            self._lines += len(chunk) - len(chunk.replace(b"\n", b""))  # several times quicker than `count`
        return chunk

    def finish(self) -> bytes:
        """A last event may lack its blank line. Half of one is dropped."""
        rest = self._take()
        data = _event_data(rest)
        if not rest.strip() or rest.endswith(b"\r\r") or (data and (data == self.wire.terminator or _is_json(data))):
            return self._scan(rest, None)
        if not (self.seen.content or self.complete):
            self.seen.error = rest  # an error page or object, where a stream should be
        return b""

    @property
    def complete(self) -> bool:
        seen = self.seen
        finished = seen.finishes >= self._choices
        # An opener and then the terminator is an empty reply, unless that terminator is itself a result.
        ended = seen.ended and (seen.content or seen.refused or (self.wire.terminator is None and seen.usage_final))
        return seen.error is None and (finished or ended)

    def output_estimate(self) -> int:
        """The bytes left when each event's wrapping is taken off, and at least a token an event."""
        if not self.seen.content:
            return 0
        wrapping = len(self._sample) - len(_longest_text(loads(_event_data(self._sample) or b"null")))
        events = self._lines // max(self._sample.count(b"\n"), 2)
        return max(events, (self._passed - events * wrapping) // BYTES_PER_TOKEN, 1)

    def _whole_events(self, chunk: bytes) -> bytes:
        window = self._last_bytes + chunk
        end = last_boundary(window) - len(self._last_bytes)
        if end <= 0:
            self._keep(chunk, MAX_EVENT)
            self._last_bytes = window[-3:]
            return b""
        self._pending.append(chunk[:end])
        events, rest = self._take(), chunk[end:]
        if rest:
            self._keep(rest, MAX_EVENT)
        self._last_bytes = rest[-3:]
        return events

    def _marks(self, events: bytes, start: int) -> list[int]:
        """Where the events that need parsing are, last first."""
        marks: list[int] = []
        for marker in self.wire.markers:
            if first := marker.search(events, start):
                marks += (found.start() for found in marker.finditer(events, first.start()))
                marks.sort(reverse=True)
        return marks

    def _scan(self, events: bytes, marks: list[int] | None) -> bytes:
        """Parses the marked events; with no marks yet, every event up to the first that has content."""
        kept: list[bytes] = []
        kept_to = position = 0
        while position < len(events) and marks != []:
            if marks:
                position += last_boundary(events[position : marks[-1] + 1])
            elif events[position] in b":\r\n" and (quiet := _COMMENTS.match(events, position)):
                position += last_boundary(quiet[0])
            boundary = _BLANK_LINE.search(events, position)
            end = boundary.end() if boundary else len(events)
            kind = self._observe(events[position:end])
            if kind == "error":
                events = events[:position]
            elif kind == "content":
                self.lively = True
                marks = self._marks(events, end) if marks is None else marks
            elif kind == "usage" and self._hide_usage:
                kept.append(events[kept_to:position])
                kept_to = end
            position = end
            while marks and marks[-1] < position:
                marks.pop()
        return b"".join((*kept, events[kept_to:])) if kept else events

    def _observe(self, event: bytes) -> str:
        seen, data = self.seen, _event_data(event)
        if data is None:
            # Not an event: a comment, or an error page or object where a stream should be.
            kind, data = "error" if event.lstrip().startswith((b"{", b"[", b"<", b"error:")) else "", event
        elif data == self.wire.terminator or data == b"[DONE]":
            seen.ended |= self.wire.terminator is not None
            return ""
        else:
            try:
                kind = self.wire.observe_event(loads(data), seen)
            except _WRONG_SHAPE:
                kind = "error" if data else ""
            if kind == "content":
                self._sample = event
            elif _NAMED_ERROR.search(event):
                kind = "error"
        if kind == "error":
            seen.error = data.removeprefix(b"error:")
        return kind


def _event_data(event: bytes) -> bytes | None:
    return next(iter(data_of(lf_only(event))), None)


def _is_json(data: bytes) -> bool:
    try:
        loads(data)
    except MALFORMED:
        return False
    return True


def _longest_text(document: object) -> str:
    """What an event says, as against its ids and names."""
    if isinstance(document, dict):
        said = (value for name, value in document.items() if name in _SAYING or not isinstance(value, str))
        return max(map(_longest_text, said), key=len, default="")
    if isinstance(document, list):
        return max(map(_longest_text, document), key=len, default="")
    return document if isinstance(document, str) else ""
