"""Edits some events of a stream, and leaves every other byte as it is."""

import re
from collections.abc import Callable

from gateway.apis.sse import data_of, lf_only, parse_object
from gateway.core.jsontext import Json, dumps
from gateway.core.surrogates import unmask_surrogates

_EVENT_END = re.compile(rb"(\r?\n\r?\n|\r\r)")


def edit_events(events: bytes, matters: Callable[[bytes], object], edit: Callable[[Json], bool]) -> bytes:
    """Shows `edit` the data of each event whose bytes matter. It changes that in place, and says whether it did."""
    if not matters(events):
        return events
    pieces = _EVENT_END.split(events) if b"\r" in events else _with_ends(events.split(b"\n\n"))
    for index in range(0, len(pieces), 2):
        if matters(pieces[index]):
            pieces[index] = _edited(pieces[index], edit)
    return b"".join(pieces)


def _with_ends(events: list[bytes]) -> list[bytes]:
    pieces = [b"\n\n"] * (2 * len(events) - 1)
    pieces[::2] = events
    return pieces


def _edited(event: bytes, edit: Callable[[Json], bool]) -> bytes:
    lines = lf_only(event)
    document = parse_object(b"".join(data_of(lines)))
    if not document or not edit(document):
        return event
    others = [line for line in lines.split(b"\n") if line.startswith((b"event:", b"id:"))]
    return b"\n".join([*others, b"data: " + unmask_surrogates(dumps(document))])
