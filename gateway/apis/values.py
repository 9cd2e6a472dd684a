"""Copies, writes and digests a field of a body. A long list goes a run at a time, so that other threads get the GIL."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any

from msgspec import DecodeError, Raw
from msgspec.json import Encoder

from gateway.apis import limits
from gateway.core.json_steps import RUN, written_in_steps
from gateway.core.jsontext import decode, dumps, dumps_sized, loads
from gateway.core.offload import LARGE
from gateway.core.slices import SLICE_BYTES

COPIED = frozenset({list, dict, Raw})  # the types that `parsed` does not return as they are
_SCALARS = frozenset({str, int, float, bool})
_CANONICAL_RUN = 16  # elements. Stored fingerprints depend on it

_sorted = Encoder(order="sorted").encode


def parsed(value: Any, size: int = 0) -> Any:
    """A copy that is yours to change, with every `Raw` part parsed. Give the `size` of one that may be large."""
    if type(value) is list and len(value) <= RUN and _SCALARS.issuperset(map(type, value)):
        return value.copy()  # its texts can be shared, and one of many megabytes is not written and read again
    if type(value) is list and len(value) > RUN:
        copy = []
        for start in range(0, len(value), RUN):
            copy += parsed(value[start : start + RUN])
        return copy
    if type(value) not in COPIED:
        return value
    try:
        return decode(dumps(value)) if size <= LARGE else loads(dumps_sized(value, size))
    except DecodeError as error:  # a number out of range, which is all that splitting a body lets through
        raise limits.malformed(error) from None


def written(value: Any) -> Iterator[bytes | memoryview]:
    """Its JSON, in pieces."""
    if type(value) is Raw:
        yield memoryview(value)
    elif type(value) is list and len(value) > RUN:
        yield from written_in_steps(value)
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


def canonical(name: str, value: Any, size: int) -> Iterator[bytes | memoryview]:
    """A field of at most `size` bytes, in a form in which spacing, escapes and the order of keys do not count."""
    parts: Iterable[Any] = [value]
    if type(value) is list and value:
        parts = (value[start : start + _CANONICAL_RUN] for start in range(0, len(value), _CANONICAL_RUN))
        size = min(size, size * _CANONICAL_RUN // len(value))
    for part in parts:
        named = [name, parsed(part, size)]
        if size <= LARGE:
            yield _sorted(named)
        else:
            yield from written_in_steps(named, "sorted")


def digest(value: Any) -> str:
    """A short hash of a parsed value, as traces show it."""
    hashed = sha256()
    for piece in written(value):
        hashed.update(piece)
    return hashed.hexdigest()[:16]
