"""A string as a guard reads it, and with what the guard found replaced.

Much of what a model is sent is JSON inside a string: a tool's arguments, and often its result. A guard reads that as
one text with its escapes read, so that they hide nothing and a value stays beside its key. A mask then changes only
the strings and numbers in it, so that it is still JSON.
"""

import json
import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from gateway.core.jsontext import MALFORMED, check_json
from gateway.core.slices import string_slices, utf8
from gateway.core.surrogates import parse_leniently

_DEEPEST = 4  # levels of JSON within JSON
_OPENS_JSON = re.compile(r'\s*[\[{"]')
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
_FOLLOWS_KEY = re.compile(r"\s*:")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # half of an emoji, which UTF-8 cannot hold


class Span(NamedTuple):
    """Where something was found, in the characters of a reading."""

    start: int
    end: int
    kind: str


def reading(text: str) -> str:
    """The string as a guard reads it."""
    return _without_surrogates(_unescaped(text, _DEEPEST))


def masked(text: str, spans: Iterable[Span], form: str) -> str:
    """The string with each span of its reading replaced by its kind, written as `form` has it."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda each: (each.start, -each.end, each.kind)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return _masked(text, merged, form, _DEEPEST)


def _without_surrogates(text: str) -> str:
    try:
        utf8(text)  # several times quicker than the search
    except UnicodeEncodeError:
        return "".join(_LONE_SURROGATE.sub("\ufffd", part) for part in string_slices(text))
    return text


def _is_json(text: str, depth: int) -> bool:
    if not depth or not _OPENS_JSON.match(text):
        return False
    try:
        parse_leniently(check_json, utf8(_without_surrogates(text)))
    except MALFORMED:
        return False
    return True


def _unescaped(text: str, depth: int) -> str:
    if "\\" not in text or not _is_json(text, depth):
        return text
    return _SCALAR.sub(lambda scalar: _scalar_unescaped(scalar[0], depth), text)


def _scalar_unescaped(written: str, depth: int) -> str:
    return f'"{_unescaped(json.loads(written), depth - 1)}"' if "\\" in written else written


def _masked(text: str, spans: list[Span], form: str, depth: int) -> str:
    """Like `masked`, for spans that are in order and do not overlap."""
    if _is_json(text, depth):
        return _masked_json(text, deque(spans), form, depth)
    pieces: list[str] = []
    at = 0
    for span in spans:
        pieces += (text[at : span.start], form.format(span.kind))
        at = span.end
    return "".join(pieces) + text[at:]


def _masked_json(text: str, spans: deque[Span], form: str, depth: int) -> str:
    """Masks JSON one string or number at a time, so that it stays JSON. `spans` are places in its reading."""
    shrunk = 0  # characters by which the reading is shorter than the text, so far
    keys = KeyNames()

    def rewrite(scalar: re.Match[str]) -> str:
        nonlocal shrunk
        written = scalar[0]
        quote = int(written[0] == '"')
        start = scalar.start() - shrunk
        length = len(_scalar_unescaped(written, depth))
        shrunk += len(written) - length
        inside = _take_within(spans, start + quote, start + length - quote)
        if not inside:
            return written
        before = json.loads(written) if quote else written
        after = _masked(before, inside, form, depth - 1)
        if _FOLLOWS_KEY.match(text, scalar.end()):
            after = keys.distinct(before, after)
        return json.dumps(after, ensure_ascii="\\u" in written)

    return _SCALAR.sub(rewrite, text)


def _take_within(spans: deque[Span], start: int, end: int) -> list[Span]:
    """What lies of the spans between two places, counted from the first. Those that end by then are removed."""
    inside = []
    while spans and spans[0].start < end:
        span = spans[0]
        if span.end > start and end > start:
            inside.append(Span(max(span.start, start) - start, min(span.end, end) - start, span.kind))
        if span.end > end:
            break
        spans.popleft()
    return inside


class KeyNames:
    """Numbers the keys that a mask would make alike, so that none takes another's place."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}

    def distinct(self, before: str, after: str) -> str:
        numbers = self._numbers.setdefault(after, {})
        number = numbers.setdefault(before, len(numbers) + 1)
        return after if number == 1 else f"{after}{number}"
