"""What translating a request leaves behind: for the headers, and for translating its reply."""

import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from gateway.core.jsontext import MALFORMED, loads

Json = dict[str, Any]

_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII)
_MAX_UNKNOWN_FIELDS = 24


class Notes(Struct):
    asked: Json  # the caller's request
    token: str  # makes this reply's ids unique, and tells the mends whose they are
    dropped: list[str] = []
    headers: dict[str, str] = {}  # for the provider
    chat_names: dict[str, str] = {}  # of tools, by the names that the provider was given
    declared: dict[str, Json] = {}  # fields of a call to the caller's tool, by its name in chat, where they differ
    structured: bool = False  # a Responses provider was asked for JSON
    schema_tool: Json | None = None  # a Messages provider was given this schema as a tool


def keep(fields: Json, known: Collection[str], dropped: list[str]) -> Json:
    """The known fields that are set. The others are reported, under names that are safe in a header."""
    kept = {name: value for name, value in fields.items() if name in known and value is not None}
    if len(kept) < len(fields):
        lost = [name for name, value in fields.items() if name not in known and value not in (None, [], {})]
        dropped += (name if _FIELD_NAME.fullmatch(name) else "unknown_field" for name in lost[:_MAX_UNKNOWN_FIELDS])
    return kept


def json_object(arguments: str) -> Json | None:
    """A tool call's arguments, if they are an object. Nothing else is repaired into one that was never said."""
    try:
        parsed = loads(arguments.encode())
    except MALFORMED:
        return None
    return parsed if type(parsed) is dict else None
