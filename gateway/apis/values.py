"""Copies, writes and digests a field of a body. A long list goes a run at a time, so that other threads get the GIL."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from msgspec import DecodeError, Raw

from gateway.apis import limits
from gateway.core.json_steps import RUN, written_in_steps
from gateway.core.jsontext import decode, dumps
from gateway.core.slices import SLICE_BYTES

COPIED = frozenset({list, dict, Raw})  # the types that `parsed` does not return as they are


def parsed(value: Any) -> Any:
    """A copy that shares nothing, with every `Raw` part parsed."""
    if type(value) is list and len(value) > RUN:
        copy = []
        for start in range(0, len(value), RUN):
            copy += parsed(value[start : start + RUN])
        return copy
    try:
        return decode(dumps(value)) if type(value) in COPIED else value
    except DecodeError as error:  # a number out of range, which is all that splitting a body lets through
        raise limits.malformed(error) from None


def written(value: Any) -> Iterator[bytes | memoryview]:
    """Its JSON, in pieces."""
    if type(value) is Raw:
        yield memoryview(value)
    elif type(value) is list and len(value) > RUN:
        for start in range(0, len(value), RUN):
            yield b"," if start else b"["
            yield memoryview(dumps(value[start : start + RUN]))[1:-1]
        yield b"]"
    else:
        yield dumps(value)


def written_sparingly(value: Any) -> Iterator[bytes | memoryview]:
    """Like `written`, but a list's long texts are not copied. One of many megabytes would hold the GIL meanwhile."""
    if type(value) is Raw or (type(value) is list and len(value) > RUN):
        yield from written(value)
        return
    if type(value) is not list or not any(map(_has_long_text, value)):
        yield b"".join(written_in_steps(value))
        return
    for index, element in enumerate(value):
        yield b"," if index else b"["
        if _has_long_text(element):
            for at, (name, member) in enumerate(element.items()):
                yield b"%b%b:" % (b"," if at else b"{", dumps(name))
                yield from written(member)
            yield b"}"
        else:
            yield dumps(element)
    yield b"]"


def _has_long_text(element: Any) -> bool:
    return type(element) is dict and any(type(each) is Raw and len(each) > SLICE_BYTES for each in element.values())


def digest(value: Any) -> str:
    """A short hash of a parsed value, as traces show it."""
    hashed = sha256()
    for piece in written(value):
        hashed.update(piece)
    return hashed.hexdigest()[:16]
