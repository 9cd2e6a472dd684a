"""Parses long JSON a level at a time. Long texts, which are most of a history and are not read, stay as `Raw` bytes.

Passing over JSON is some five times quicker than building it. A value is first opened, down to the members of its
objects, and then outlined. One past `LARGE` is opened in steps, since a call into msgspec holds the GIL throughout.
"""

import gc
import re
import time
from collections.abc import Container, Hashable, Iterator
from itertools import count
from types import GeneratorType
from typing import Any

import msgspec
from msgspec import Raw

from gateway.core.errors import GatewayError
from gateway.core.jsontext import decode, dumps, read_text

MAX_DEPTH = 200
MAX_KEYS = 250_000  # in one object, whose dict would otherwise take too long to grow and to free
LARGE = 1024 * 1024  # past this, a body is worked on by a thread
LONG_TEXT = 200
_DEEPEST_OPENED = 32  # each level is another pass over the same bytes
_PAUSE_PER_BYTE = 1e-10
_LIST, _STRING = b'["'
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")

_Scalar = str | int | float | bool | None
_Element = dict[str, Raw] | list[Any] | _Scalar
_LargeElement = dict[Hashable, Raw] | list[object] | _Scalar
_Opened = list[_Element] | dict[str, Raw] | _Scalar
_open = msgspec.json.Decoder(_Opened).decode
_open_element = msgspec.json.Decoder(_Element).decode
_open_members = msgspec.json.Decoder(dict[str, _Opened]).decode


def top_level(text: bytes) -> dict[str, Any]:
    """Its members are opened in the same pass, unless it is large."""
    members: dict[str, Any] = _open_members(text) if len(text) <= LARGE else _gently(text, dict[Hashable, Raw])
    return members


def opened(value: Any) -> Any:
    """A large list comes as a generator."""
    if type(value) is not Raw:
        return value
    if len(value) <= LARGE:
        return _open(value)
    if is_unread_text(value):
        return read_text(value)
    return _one_by_one(value) if memoryview(value)[0] == _LIST else _gently(value, _LargeElement)


def outline(value: Any, depth: int, texts: Container[str] = ()) -> Any:
    """Finishes parsing what is opened, but for the long strings named in `texts`."""
    if type(value) is dict:
        return _members(value, depth, texts)
    if not is_list(value):
        return value
    depth += 1
    return [
        _members(each, depth, texts) if type(each) is dict else check_depth(each, depth) if type(each) is list else each
        for each in value
    ]


def is_list(value: Any) -> bool:
    return type(value) is list or type(value) is GeneratorType


def is_unread_text(value: Any) -> bool:
    return type(value) is Raw and memoryview(value)[0] == _STRING


def in_full(part: Any) -> Any:
    """A copy of some part of an outline, with every text parsed."""
    if type(part) is dict:
        return {name: value if type(value) is str else in_full(value) for name, value in part.items()}
    if type(part) is list:
        return [in_full(each) for each in part]
    return read_text(part) if type(part) is Raw else part


def check_depth(value: Any, depth: int) -> Any:
    """`depth` is the level of `value` itself, the whole document's being 1. Raises RecursionError, as msgspec does."""
    level = [value]
    for _ in range(MAX_DEPTH + 1 - depth):
        holders, level = level, gc.get_referents(*level)  # every member of every list and dict, without a Python loop
        if not level:
            return value
        if len(level) > MAX_KEYS and any(map(_has_too_many_keys, holders)):
            raise _too_many_keys()
    if any(isinstance(member, list | dict) for member in level):
        raise RecursionError
    return value


def _members(members: dict[str, Raw], depth: int, texts: Container[str]) -> dict[str, Any]:
    parsed = {}
    for name, value in members.items():
        if len(value) <= LONG_TEXT:  # and so too short to be nested too deeply
            parsed[name] = decode(value)
        elif (opener := memoryview(value)[0]) == _STRING:
            parsed[name] = value if name in texts else read_text(value)
        elif depth < _DEEPEST_OPENED and (len(value) > LARGE or (opener == _LIST and name in texts)):
            parsed[name] = outline(opened(value), depth + 1, texts)
        else:
            parsed[name] = check_depth(decode(value), depth + 1)
    return parsed


def _one_by_one(elements: Raw) -> Iterator[Any]:
    if _LIST_OF_OBJECTS.match(elements):
        for each in _gently(elements, list[Raw]):
            yield _open_element(each) if len(each) <= LARGE else _gently(each, _LargeElement)
    else:  # such as numbers, of which there can be too many to find in one call
        for each in _gently(elements, list[object]):
            if type(each) is not dict:
                yield each
            elif _has_too_many_keys(each):
                raise _too_many_keys()
            else:
                yield _open_element(dumps(each))


def _gently(value: bytes | Raw, shape: Any) -> Any:
    """Each `object` and `Hashable` in `shape` goes through the hook, and Python code lets other threads run."""
    keys = count(1)

    def hook(kind: type, found: object) -> object:
        if kind is Hashable and next(keys) > MAX_KEYS:
            raise _too_many_keys()
        return found

    time.sleep(len(value) * _PAUSE_PER_BYTE)  # between two passes, the calls that waited get time to finish
    return msgspec.json.decode(value, type=shape, dec_hook=hook)


def _has_too_many_keys(value: Any) -> bool:
    return type(value) is dict and len(value) > MAX_KEYS


def _too_many_keys() -> GatewayError:
    return GatewayError(413, "request_too_large", f"An object has more than {MAX_KEYS:,} keys. Send less.")
