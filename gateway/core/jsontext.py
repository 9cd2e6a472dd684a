"""JSON as callers and providers write it, half an emoji included."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

# JavaScript slices strings between surrogates, and msgspec rejects the halves. While a document is parsed, each
# half stands as this noncharacter followed by its four hex digits.
_MASK_ESCAPED = rb"\ufdd0"
_MASK = "\ufdd0".encode()
_MASKABLE = rb"d[89a-f][0-9a-f]{2}|fdd0"  # the noncharacter masks itself too, so that unmasking is exact
_ESCAPES = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|u(%s))" % _MASKABLE, re.IGNORECASE)
# Two patterns, since one that starts with a fixed byte is searched for many times faster.
_MASKED = [re.compile(form % _MASKABLE, re.IGNORECASE) for form in (rb"\\(?:\\|ufdd0(%s))", _MASK + b"(%s)")]
_WINDOW = 256 * 1024
# Before an escape that cannot be the second of a pair, before what may be a mask, or well clear of both.
_SEAM = re.compile(rb"(?<!\\)\\(?=[^u]|u[^d]|ud[^c-f])|\xef|(?<=[^\\\xef]{12})", re.IGNORECASE)

MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

Json = dict[str, Any]
Pieces = list[bytes | memoryview]  # of one document, which are never joined if it is large

dumps = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode  # refuses half an emoji, which `loads` takes


def windows(text: bytes) -> Iterator[bytes]:
    """For searching a long text without holding the GIL throughout. No escape, pair of them or mask is split."""
    start = 0
    while start < len(text):
        seam = _SEAM.search(text, start + _WINDOW, start + 2 * _WINDOW)
        yield text[start : (start := seam.start() if seam else len(text))]


def mask_surrogates(text: bytes) -> bytes:
    def mask(escape: re.Match[bytes]) -> bytes:
        return _MASK_ESCAPED + escape[1] if escape[1] else escape[0]

    return b"".join([_ESCAPES.sub(mask, window.replace(_MASK, _MASK_ESCAPED)) for window in windows(text)])


def unmask_surrogates(text: bytes) -> bytes:
    def unmask(masked: re.Match[bytes]) -> bytes:
        return b"\\u" + masked[1] if masked[1] else masked[0]

    return b"".join([_MASKED[1].sub(unmask, _MASKED[0].sub(unmask, window)) for window in windows(text)])


def loads(text: bytes) -> Any:
    """Raises one of MALFORMED."""
    try:
        return decode(text)
    except msgspec.DecodeError:
        return decode(mask_surrogates(text))
