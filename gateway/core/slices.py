"""Works on long text a slice at a time. One search or replace over all of it would hold the GIL too long."""

import re
from collections.abc import Iterator

SLICE_BYTES = 256 * 1024
_LOOK_AHEAD = 64
_LONGEST_MATCH = 4096
# Where no character and no run of escapes for one character is split: before one, after it, or well clear of them all.
_BOUNDARY = re.compile(
    rb"(?<!\\)\\(?=[^u]|u[^d]|ud[^c-f])|\xef|(?<=\\ud[c-f]\w\w)|(?<=[^\\\xef]{12})[^\x80-\xbf]", re.IGNORECASE
)


def slices(text: bytes, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """JSON text in order, or a part of it, cut only between whole characters."""
    stop = len(text) if stop is None else stop
    while start + SLICE_BYTES < stop:
        end = start + SLICE_BYTES
        if boundary := _BOUNDARY.search(text, end, min(end + _LOOK_AHEAD, stop)):
            end = boundary.start()
        elif end + _LOOK_AHEAD >= stop:
            break
        else:  # a run of backslashes, which is cut between two pairs
            backslashes = SLICE_BYTES - len(text[start:end].rstrip(b"\\"))
            end -= backslashes % 2
        yield text[start:end]
        start = end
    yield text[start:stop]


def search(pattern: re.Pattern[bytes], text: bytes, start: int = 0) -> re.Match[bytes] | None:
    """A pattern's first match from `start` on, for one whose matches are short."""
    while start + SLICE_BYTES < len(text):
        end = start + SLICE_BYTES
        found = pattern.search(text, start, end + _LONGEST_MATCH)
        if found and found.start() < end:
            return found
        start = end
    return pattern.search(text, start)


def utf8(text: str) -> bytes:
    """Like `text.encode()`."""
    if len(text) <= SLICE_BYTES:
        return text.encode()
    return b"".join(map(str.encode, string_slices(text)))


def string_slices(text: str) -> Iterator[str]:
    """A string in order, cut anywhere."""
    return (text[start : start + SLICE_BYTES] for start in range(0, len(text), SLICE_BYTES))


def count_byte(text: bytes, byte: bytes) -> int:
    """How often a byte occurs. This is several times quicker than `bytes.count`."""
    return len(text) - len(text.replace(byte, b""))
