"""The ids in a reply of files, containers, audio and tokens that the provider has made and now holds.

Only what the provider itself reports counts. It is not read from what a model writes, what an MCP server returns, or
what a reply repeats of its request.
"""

import re
from collections.abc import Iterator
from typing import Any

from gateway.apis.body import Body
from gateway.apis.shapes import as_list, as_text, text_at
from gateway.apis.sse import data_of, event_end, lf_only, parse_object
from gateway.core.jsontext import Json
from gateway.core.slices import search

# Each starts with fixed bytes, which are searched for many times faster.
_FILE = re.compile(rb'file_id"')
# By API: a reply, or an event, that matches none of these has no such id.
MARKERS = {
    "chat": (re.compile(rb'udio"\s*:\s*\{'),),
    "messages": (_FILE, re.compile(rb'ainer"\s*:\s*\{'), re.compile(rb'p_details"\s*:\s*\{')),
    "responses": (_FILE, re.compile(rb'r_id"')),
}
ITEM_MARKER = re.compile(rb"m\.(?:added|done)")

FOUND_FILE = "found file"  # the kind of one that was there already, in a vector store

_A_FILE = {"file_id": "file"}
_A_FOUND_FILE = {"file_id": FOUND_FILE}
_A_CONTAINER = {"container_id": "container"}
# By the `type` of a part, or of the nearest around it that has one: its members that hold an id, and the kind of each.
_ISSUING = {
    **dict.fromkeys(("code_interpreter_call", "container_file_citation"), _A_FILE | _A_CONTAINER),
    **dict.fromkeys(("file_search_call", "file_citation"), _A_FOUND_FILE),
    **dict.fromkeys(("file_path", "files", "container_upload"), _A_FILE),
    **dict.fromkeys(("code_execution_output", "bash_code_execution_output"), _A_FILE),
    "container_reference": _A_CONTAINER,
}
# By their path in a part of any type.
_ISSUED_AT = {
    ("container", "id"): "container",
    ("audio", "id"): "audio",
    ("stop_details", "resumption", "token"): "token",
    ("stop_details", "fallback_credit_token"): "token",
}
_NESTING = frozenset(
    {
        *("response", "output", "item", "part", "message", "choices", "delta", "content", "content_block"),
        *("annotation", "annotations", "results", "outputs", "files", "environment"),
    }
)


def may_issue_midway(body: Body) -> bool:
    """Whether a stream may issue an id after its first content. On chat, only audio that was asked for comes then."""
    return body.api.name != "chat" or "audio" in body.names


def issued_ids(part: Any, part_type: str = "") -> Iterator[tuple[str, str]]:
    """The kind and id of each, in a reply, an event or a part of either."""
    if type(part) is not dict:
        return
    part_type = as_text(part.get("type")) or part_type
    if part_type.startswith("mcp_") or part_type.endswith("_call_output"):
        return
    for name, kind in _ISSUING.get(part_type, {}).items():
        if id := text_at(part, name):
            yield kind, id
    for path, kind in _ISSUED_AT.items():
        if id := text_at(part, *path):
            yield kind, id
    for name in _NESTING.intersection(part):
        for inner in as_list(part[name]) or [part[name]]:
            yield from issued_ids(inner, part_type)


def events_with(markers: tuple[re.Pattern[bytes], ...], events: bytes) -> list[Json]:
    """Parses those of a stream's events that have a marker, and looks at no other."""
    events = lf_only(events)
    marked: dict[int, bytes] = {}  # by where each starts
    for marker in markers:
        end = 0
        while found := search(marker, events, end):
            start = events.rfind(b"\n\n", 0, found.start()) + 1
            end = event_end(events, found.start())
            marked[start] = events[start:end]
    return [parse_object(data) for start in sorted(marked) for data in data_of(marked[start])]
