"""Edits some events of a stream, and leaves every other byte as it is."""

import re
from collections.abc import Callable

from gateway.apis.sse import data_of, event_at, lf_only, parse_object
from gateway.core.jsontext import Json, dumps_sized
from gateway.core.surrogates import unmask_surrogates

Search = Callable[[bytes, int], re.Match[bytes] | None]  # from a position, as a pattern's `search`


def edit_events(events: bytes, search: Search, edit: Callable[[Json], bool]) -> bytes:
    """Shows `edit` the data of each event that `search` finds. It changes that in place, and says whether it did."""
    pieces: list[bytes] = []
    copied_to = 0
    position = 0
    while position < len(events) and (found := search(events, position)):
        start, position = event_at(events, position, found.start())
        event = events[start:position].rstrip(b"\r\n")
        if (edited := _edited(event, edit)) is not None:
            pieces += (events[copied_to:start], edited)
            copied_to = start + len(event)
    return b"".join((*pieces, events[copied_to:])) if pieces else events


def _edited(event: bytes, edit: Callable[[Json], bool]) -> bytes | None:
    lines = lf_only(event)
    document = parse_object(b"".join(data_of(lines)))
    if not document or not edit(document):
        return None
    others = [line for line in lines.split(b"\n") if line.startswith((b"event:", b"id:"))]
    return b"\n".join([*others, b"data: " + unmask_surrogates(dumps_sized(document, len(event)))])
