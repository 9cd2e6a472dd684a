"""JSON as callers and providers write it, half an emoji included."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

# JavaScript slices strings between surrogates, and msgspec rejects the halves. While a document is parsed, each
# half stands as this noncharacter followed by its four hex digits.
_MASK_ESCAPED = rb"\ufdd0"
MASK = "\ufdd0"
_MASK = MASK.encode()
_MASKABLE = rb"d[89a-f][0-9a-f]{2}|fdd0"  # the noncharacter masks itself too, so that unmasking is exact
_ESCAPES = re.compile(rb"\\u(?:d[89ab]\w\w\\ud[c-f]\w\w|(%s))" % _MASKABLE, re.IGNORECASE)
_MASKED = re.compile(rb"\\ufdd0(%s)" % _MASKABLE, re.IGNORECASE)
_BACKSLASH, _SET_ASIDE = b"\\\\", b"\0\0"  # an escaped one, and what no JSON holds
_WINDOW = 256 * 1024
_SHORT_TEXT = 8 * 1024
_GAP = msgspec.Raw(b'"\0"')
# Where no character, escape, pair or mask is split: before one, after the second of a pair, or well clear of them all.
_SEAM = re.compile(
    rb"(?<!\\)\\(?=[^u]|u[^d]|ud[^c-f])|\xef|(?<=\\ud[c-f]\w\w)|(?<=[^\\\xef]{12})[^\x80-\xbf]", re.IGNORECASE
)

AT_ONCE = 8 * 1024 * 1024  # of text; reading or writing more in one call would hold the GIL too long
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

Json = dict[str, Any]
Pieces = list[bytes | memoryview]  # of one document, which are never joined if it is large

dumps = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode  # refuses half an emoji, which `loads` takes


def windows(text: bytes | memoryview) -> Iterator[bytes]:
    """For going through a long text without holding the GIL throughout."""
    start = 0
    while (end := start + _WINDOW) < len(text):
        if seam := _SEAM.search(text, end, end + 64):
            end = seam.start()
        elif end + 64 >= len(text):
            break
        else:  # a run of backslashes, which is cut between two pairs
            end -= (_WINDOW - len(bytes(text[start:end]).rstrip(b"\\"))) % 2
        yield bytes(text[start : (start := end)])
    yield bytes(text[start:])


def read_text(written: msgspec.Raw) -> Any:
    """Decodes a JSON string."""
    if len(written) <= AT_ONCE:
        return decode(written)
    return "".join([decode(b'"%b"' % window) for window in windows(memoryview(written)[1:-1])])


def dumps_in_pieces(part: Any) -> Iterator[bytes]:
    """Long texts are taken out, and written a window at a time into the gaps that they leave."""
    texts: list[str] = []
    opening, *rest = dumps(_with_gaps(part, texts)).split(b"\0")
    yield opening
    for text, following in zip(texts, rest, strict=True):
        for start in range(0, len(text), _WINDOW):
            yield dumps(text[start : start + _WINDOW])[1:-1]
        yield following


def _with_gaps(part: Any, texts: list[str]) -> Any:
    if type(part) is dict:
        return {name: _with_gaps(value, texts) for name, value in part.items()}
    if type(part) is list:
        return [_with_gaps(each, texts) for each in part]
    if type(part) is str and len(part) > _SHORT_TEXT:
        texts.append(part)
        return _GAP
    return part


def mask_surrogates(text: bytes) -> bytes:
    return _rewritten(text, _ESCAPES, lambda escape: _MASK_ESCAPED + escape[1] if escape[1] else escape[0])


def unmask_surrogates(text: bytes) -> bytes:
    if not any(_MASK in window or _MASK_ESCAPED in window for window in windows(text)):
        return text
    return _rewritten(text, _MASKED, lambda masked: b"\\u" + masked[1])


def replace_surrogates(text: bytes) -> bytes:
    return _rewritten(text, _ESCAPES, lambda escape: rb"\ufffd" if escape[1] and escape[1][0] in b"dD" else escape[0])


def with_masks_bare(inner: str) -> str:
    """For JSON that goes inside a string, where an escaped mask would be escaped again and never unmasked."""
    if (escaped := _MASK_ESCAPED.decode()) not in inner:
        return inner
    return "\\\\".join(part.replace(escaped, MASK) for part in inner.split("\\\\"))


def _rewritten(text: bytes, escapes: re.Pattern[bytes], rewrite: Callable[[re.Match[bytes]], bytes]) -> bytes:
    if b"\0" in text:  # malformed in any case
        return text
    plain = (window.replace(_BACKSLASH, _SET_ASIDE).replace(_MASK, _MASK_ESCAPED) for window in windows(text))
    return b"".join([escapes.sub(rewrite, window).replace(_SET_ASIDE, _BACKSLASH) for window in plain])


def loads(text: bytes) -> Any:
    """Raises one of MALFORMED."""
    try:
        return decode(text)
    except msgspec.DecodeError:
        return decode(mask_surrogates(text))
