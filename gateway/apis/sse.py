"""Server-sent events: where they end, what data they carry, and how ours are written."""

import re
from codecs import BOM_UTF8
from functools import cache

from gateway.apis.shapes import as_object
from gateway.core.jsontext import MALFORMED, Json, dumps, dumps_sized, loads
from gateway.core.offload import LARGE
from gateway.core.slices import search

STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
KEEPALIVE_COMMENT = b": keep-alive\n\n"
EVERY_EVENT = re.compile(b"")

_DATA_ONWARD = re.compile(rb"\ndata: ?([^\n]*+(?:\n[^\n]+)*+)")  # to the end of its event
_BLANK_LINE = re.compile(rb"\n(?:\n|\r\n?)|\r\n?+(?:\n|\r\n?)")
_LF_BLANK_LINE = re.compile(rb"\n\n")
_FIRST_DATA = re.compile(rb"data: ?")
_MORE_DATA = re.compile(rb"data:")
_INSIDE_STRING = re.compile(rb'(?:[^"\\\n]++|\\.)*+')
_USUAL_LINES = 2  # of an event: its name and its data
_LF = ord("\n")
_NOT_DATA = re.compile(rb"(?<=\n)(?:data:|.*)")


def lf_only(events: bytes) -> bytes:
    """The events with every line ending in LF."""
    if b"\r" not in events:
        return events
    return events.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def data_of(events: bytes) -> list[bytes]:
    """The data of each event that has any. Lines must end in LF."""
    if len(events) > LARGE:
        return _data_by_line(events, len(BOM_UTF8) if events.startswith(BOM_UTF8) else 0)
    found = _DATA_ONWARD.findall(b"\n" + events.removeprefix(BOM_UTF8))
    if _LF in b"".join(found):  # some event has further lines
        found = [_NOT_DATA.sub(b"", data) for data in found]
    return list(map(bytes.strip, found))


def _data_by_line(events: bytes, start: int) -> list[bytes]:
    """`data_of` in short steps, from a line that starts here. A pattern would hold the GIL for all of a long line."""
    by_event: list[list[bytes]] = [[]]
    while start < len(events):
        end = events.find(b"\n", start)
        end = len(events) if end < 0 else end
        lines = by_event[-1]
        if data := (_MORE_DATA if lines else _FIRST_DATA).match(events, start, end):
            lines.append(events[data.end() : end])
        elif lines and start == end:
            by_event.append([])
        elif lines:
            lines.append(b"")
        start = end + 1
    return [b"\n".join(lines).strip() for lines in by_event if lines]


def split_events(stream: bytes) -> list[bytes]:
    """The events without their blank lines, and then what follows the last. Lines must end in LF."""
    if len(stream) <= LARGE:
        return stream.split(b"\n\n")
    events = []
    start = 0
    while blank_line := search(_LF_BLANK_LINE, stream, start):
        events.append(stream[start : blank_line.start()])
        start = blank_line.end()
    return [*events, stream[start:]]


def data_from(stream: bytes, marker: re.Pattern[bytes]) -> list[bytes]:
    """The data of the first event that has the marker, and of all that follow. Lines must end in LF."""
    first = search(marker, stream)
    if first is None:
        return []
    start = stream.rfind(b"\n\n", 0, first.start()) + 1
    return _data_by_line(stream, start) if start and len(stream) > LARGE else data_of(stream[start:])


def with_pieces_joined(stream: bytes, member: bytes) -> bytes:
    """The stream with one event in place of a run of them that differ only in the text of this member.

    A tool call's arguments come in hundreds of such events, which then take one parse. Only the run in the middle of
    the stream is tried, since that is likely to be the longest. Lines must end in LF.
    """
    found = _member_with_text(member).search(stream, len(stream) // 2)
    if found is None:
        return stream
    start = stream.rfind(b"\n\n", 0, found.start())
    end = stream.find(b"\n\n", found.end())
    if start < 0 or end < 0 or stream.count(member, start, end) > 1:
        return stream
    before = stream[start : found.start(1)]
    after = stream[found.end(1) : end]
    if stream.find(after + before, found.end(1), end + len(before)) < 0:  # some providers pad each event at random
        return stream
    earlier, _, onward = stream.partition(before)
    *pieces, last = onward.rsplit(after + before)  # twice as quick as `split`
    text = b"".join(pieces)
    return b"".join((earlier, before, text, last)) if _INSIDE_STRING.fullmatch(text) else stream


@cache
def _member_with_text(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb'"%b": ?"(%b)"' % (name, _INSIDE_STRING.pattern))


def marked_events(stream: bytes, marker: re.Pattern[bytes]) -> list[Json]:
    """Parses the events whose data has the marker. One that matches inside text costs a parse and nothing else."""
    return [parse_object(data) for data in data_from(stream, marker) if marker.search(data)]


def parse_object(text: bytes) -> Json:
    """A JSON object, or an empty one for text that is none."""
    try:
        return as_object(loads(text))
    except MALFORMED:
        return {}


def last_boundary(data: bytes) -> int:
    """Where the last whole event ends, or 0. A final CR may be half of a CRLF, so it waits for the next read."""
    if b"\r" not in data:
        found = data.rfind(b"\n\n")
        return found + 2 if found >= 0 else 0
    data = data.removesuffix(b"\r")
    found = max(data.rfind(b"\n\n"), data.rfind(b"\n\r"), data.rfind(b"\r\r"))
    if found < 0:
        return 0
    return found + (3 if data[found + 1 : found + 3] == b"\r\n" else 2)


def event_at(events: bytes, position: int, mark: int) -> tuple[int, int]:
    """Where the event that has the byte at `mark` starts and ends. Some event, no later, starts at `position`."""
    start = position + last_boundary(events[position : mark + 1])
    return start, event_end(events, start)


def event_end(events: bytes, start: int) -> int:
    """Where the event that starts here ends, with its blank line."""
    for _ in range(_USUAL_LINES):  # which may be megabytes long, and `find` is a hundred times quicker than a pattern
        line_end = events.find(b"\n", start)
        if line_end < 0 or events.find(b"\r", start, max(line_end - 1, 0)) >= 0:
            break
        if boundary := _BLANK_LINE.match(events, line_end):
            return boundary.end()
        start = line_end + 1
    boundary = _BLANK_LINE.search(events, start)
    return boundary.end() if boundary else len(events)


def data_event(event: Json) -> bytes:
    return b"data: %s\n\n" % dumps(event)


def named_event(event: Json, size: int = 0) -> bytes:
    """An event that is named for its type. Give the `size` of one that may be large."""
    return b"".join((b"event: ", event["type"].encode(), b"\ndata: ", dumps_sized(event, size), b"\n\n"))


def comment(label: str, facts: Json) -> bytes:
    """A line that clients pass over, for people who read the stream."""
    return b": %s %s\n\n" % (label.encode(), dumps(facts))
