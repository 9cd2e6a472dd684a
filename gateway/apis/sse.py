"""Server-sent events: where they end, what data they carry, and how ours are written."""

import re
from codecs import BOM_UTF8

from gateway.core.jsontext import Json, dumps

_DATA_ONWARD = re.compile(rb"\ndata:([^\n]*(?:\n[^\n]+)*)")  # to the end of its event
_NOT_DATA = re.compile(rb"(?<=\n)(?:data:|.*)")


def lf_only(events: bytes) -> bytes:
    return events.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in events else events


def data_of(events: bytes) -> list[bytes]:
    """For each event that has any. Lines end in LF."""
    found = _DATA_ONWARD.findall(b"\n" + events.removeprefix(BOM_UTF8))
    return [_NOT_DATA.sub(b"", data).strip() if b"\n" in data else data.strip() for data in found]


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


def data_event(event: Json) -> bytes:
    return b"data: %s\n\n" % dumps(event)


def named_event(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), dumps(event))
