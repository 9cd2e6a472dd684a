"""Parses and writes large JSON in short steps, since one call of msgspec holds the GIL to its end.

The result is what one call would give. RE2, which lets go of the GIL, finds where a step may end.
"""

from collections.abc import Container, Iterator
from functools import cache
from itertools import islice
from typing import Any, Literal, NamedTuple

import re2
from msgspec import Raw
from msgspec.json import decode, encode

from gateway.core.slices import SLICE_BYTES, slices, string_slices

Order = Literal["sorted"] | None  # of an object's members

STEP_BYTES = 64 * 1024  # of a list or an object, parsed in one step
RUN = 500  # elements or members, written in one step
_DEEPEST = 24  # levels that are taken in steps

_QUOTE = ord('"')
_LIST = ord("[")
_OBJECT = ord("{")
_CLOSING = b"]}"


class _Patterns(NamedTuple):
    """Expressions for text that is known to be JSON."""

    gap: Any  # what stands before or after a value, short of a comma
    string: Any
    value: Any  # a string, a list or an object
    run: Any  # whole elements or members, and the comma or the bracket that follows them


@cache
def _patterns() -> _Patterns:
    string = rb'"(?:[^"\\]|\\.)*"'
    inside = rb'(?:[^"\[\]{}]|%b)*' % string
    for _ in range(_DEEPEST):
        inside = rb'(?:[^"\[\]{}]|%b|[\[{]%b[\]}])*' % (string, inside)
    nested = rb"[\[{]%b[\]}]" % inside
    run = rb'(?:[^"\[\]{}]|%b|%b)*[,\]}]' % (string, nested)
    return _Patterns(*map(re2.compile, (rb"[\s:]*", string, b"%b|%b" % (string, nested), run)))


class _NeedsOneStep(Exception):
    """The text is not worth steps, or cannot be cut: it is nested very deeply, or is not UTF-8."""


def parse_in_steps(text: bytes, unread: Container[str] = ()) -> Any:
    """Parses JSON. A long member with a name in `unread` is left as `Raw`."""
    decode(text, type=Raw)  # a quick pass that builds nothing, and raises if this is not JSON
    try:
        return _Parser(text, unread).value()
    except (_NeedsOneStep, RecursionError):
        return decode(text)


class _Parser:
    """Goes through one text. Short values are parsed a run at a time, and a long one is entered."""

    def __init__(self, text: bytes, unread: Container[str]) -> None:
        self._text = text
        self._unread = unread
        self._patterns = _patterns()
        self._at = 0

    def value(self) -> Any:
        self._pass(self._patterns.gap)
        opening = self._text[self._at]
        if opening == _QUOTE:
            return self._string()
        if opening == _LIST:
            return self._list()
        if opening == _OBJECT:
            return self._object()
        raise _NeedsOneStep

    def _string(self) -> str:
        start = self._pass(self._patterns.string)
        return "".join([decode(b'"%b"' % part) for part in slices(self._text, start + 1, self._at - 1)])

    def _list(self) -> list[Any]:
        elements: list[Any] = []
        for run in self._runs():
            elements += [self.value()] if run is None else decode(b"[%b]" % run)
        return elements

    def _object(self) -> dict[str, Any]:
        members = {}
        for run in self._runs():
            if run is None:
                name = self.value()
                members[name] = self._raw() if name in self._unread else self.value()
            else:
                members |= decode(b"{%b}" % run)
        return members

    def _raw(self) -> Raw:
        self._pass(self._patterns.gap)
        start = self._pass(self._patterns.value)
        return Raw(memoryview(self._text)[start : self._at])

    def _runs(self) -> Iterator[bytes | None]:
        """What is inside the list or the object that opens here. None is for a long part, which the caller reads."""
        text = self._text
        while text[self._at] not in _CLOSING:
            self._at += 1  # past the opening or a comma
            start = self._at
            if run := self._patterns.run.match(text, start, start + STEP_BYTES):
                self._at = run.end() - 1
                yield text[start : self._at]
                continue
            yield None
            self._pass(self._patterns.gap)
            if self._at - start < STEP_BYTES:  # so it was deep, and to enter many such would be very slow
                raise _NeedsOneStep
        self._at += 1

    def _pass(self, pattern: Any) -> int:
        """Moves past a match, and returns where that began."""
        start = self._at
        found = pattern.match(self._text, start)
        if found is None:
            raise _NeedsOneStep
        self._at = found.end()
        return start


def written_in_steps(value: Any, order: Order = None, depth: int = 0) -> Iterator[bytes | memoryview]:
    """A value's JSON, in pieces."""
    if type(value) is str and len(value) > SLICE_BYTES:
        yield b'"'
        for part in string_slices(value):
            yield encode(part)[1:-1]
        yield b'"'
    elif type(value) not in (list, dict) or not value or depth > _DEEPEST:
        yield encode(value, order=order)
    elif len(value) > RUN:
        yield from _written_in_runs(value, order)
    elif type(value) is list:
        for index, element in enumerate(value):
            yield b"," if index else b"["
            yield from written_in_steps(element, order, depth + 1)
        yield b"]"
    else:
        for index, (name, member) in enumerate(_members(value, order)):
            yield b"%b%b:" % (b"," if index else b"{", encode(name))
            yield from written_in_steps(member, order, depth + 1)
        yield b"}"


def _written_in_runs(value: list[Any] | dict[str, Any], order: Order) -> Iterator[bytes | memoryview]:
    parts = iter(_members(value, order) if isinstance(value, dict) else value)
    for start in range(0, len(value), RUN):
        run = encode(type(value)(islice(parts, RUN)), order=order)
        yield b"," if start else run[:1]
        yield memoryview(run)[1:-1]
    yield run[-1:]


def _members(value: dict[str, Any], order: Order) -> Iterator[tuple[str, Any]]:
    return ((name, value[name]) for name in (sorted(value) if order else value))


def free_in_steps(value: Any, depth: int = 0) -> None:
    """Empties a parsed value that nothing else has a part of. To free it in one step would hold the GIL."""
    if type(value) is dict and depth <= _DEEPEST:
        while value:
            free_in_steps(value.popitem()[1], depth + 1)
    elif type(value) is list and len(value) > RUN:
        while value:
            del value[-RUN:]
    elif type(value) is list and depth <= _DEEPEST:
        while value:
            free_in_steps(value.pop(), depth + 1)
