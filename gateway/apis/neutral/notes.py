"""The notes in which translation reports what it left out or changed."""

import re
from collections.abc import Container, Iterable
from typing import Any

from gateway.apis.body import Body
from gateway.apis.loosening import STRICT
from gateway.apis.schema_fitting import is_closed
from gateway.core.jsontext import Json

REASONING = "reasoning"
DRAWN_IMAGES = "drawn_images"
IS_ERROR = "is_error"

_SAFE_NAME = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII)
_MAX_NAMED = 24
_UNSET: tuple[Any, ...] = (None, [], {})


def hints_in(body: Body, read: frozenset[str]) -> Json:
    """The fields of a body that are set, other than those that its reader has read."""
    if body.names <= read:
        return {}
    others = {name: body.get(name) for name in body.names if name not in read}
    return {name: value for name, value in others.items() if value not in _UNSET}


def stays_strict(schema: Any, notes: list[str]) -> bool:
    """Whether chat and Responses can enforce a schema that another API would have. It is reported if they cannot."""
    if type(schema) is not dict or is_closed(schema):
        return True
    notes.append(STRICT)
    return False


def note_others(fields: Json, known: Container[str], notes: list[str]) -> None:
    """Reports the fields that are set and not known."""
    note_names([name for name, value in fields.items() if name not in known and value not in _UNSET], notes)


def note_names(names: Iterable[str], notes: list[str]) -> None:
    """Reports fields by their own names, where those are safe in a header."""
    for name in names:
        if len(notes) >= _MAX_NAMED:
            notes[:] = dict.fromkeys(notes)
        note = name if _SAFE_NAME.fullmatch(name) and len(notes) < _MAX_NAMED else "unknown_field"
        notes.append(note)
