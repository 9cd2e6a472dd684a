r"""Half an emoji: JSON with one half of a UTF-16 surrogate pair, such as "\ud83d".

JavaScript cuts strings between the halves, so agents that shorten a text send these, and providers accept them.
msgspec does not. A document that has one is therefore *masked* before it is parsed: each half becomes the noncharacter
U+FDD0 followed by its four hex digits. It is unmasked as it is sent on, and arrives as it was written. U+FDD0 masks
itself too, so that unmasking is exact.
"""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from gateway.core.slices import SLICE_BYTES, slices, string_slices

T = TypeVar("T")

MASK = "\ufdd0"
_MASK_BYTES = MASK.encode()
_MASK_ESCAPE = rb"\ufdd0"
_MASKABLE = "d[89a-f][0-9a-f]{2}|fdd0"
# A whole pair matches first, with no group, and is left alone.
_ESCAPES = re.compile(rb"\\u(?:d[89ab]\w\w\\ud[c-f]\w\w|(%b))" % _MASKABLE.encode(), re.IGNORECASE)
_MASKED_ESCAPES = re.compile(rb"\\ufdd0(%b)" % _MASKABLE.encode(), re.IGNORECASE)
_MASKED_CHARACTERS = re.compile(f"{MASK}({_MASKABLE})", re.IGNORECASE)
_MASKABLE_CHARACTERS = re.compile(f"[\ud800-\udfff{MASK}]")
_ESCAPED_BACKSLASH = b"\\\\"
_PLACEHOLDER = b"\0\0"  # which no JSON holds


def parse_leniently(parse: Callable[[bytes], T], text: bytes) -> tuple[T, bool]:
    """What `parse` makes of the text, and whether that needed masks."""
    try:
        return parse(text), False
    except msgspec.DecodeError:
        if not any(b"\\ud" in part or b"\\uD" in part for part in slices(text)):
            raise
    return parse(mask_surrogates(text)), True


def mask_surrogates(text: bytes) -> bytes:
    """JSON text with each half masked."""
    return _rewritten(text, _ESCAPES, lambda escape: _MASK_ESCAPE + escape[1] if escape[1] else escape[0])


def unmask_surrogates(text: bytes) -> bytes:
    """JSON text with each mask turned back into its half."""
    for part in slices(text) if len(text) > SLICE_BYTES else (text,):
        if part.rfind(_MASK_BYTES) >= 0 or part.rfind(_MASK_ESCAPE) >= 0:  # three times as quick as `in`
            return _rewritten(text, _MASKED_ESCAPES, lambda masked: b"\\u" + masked[1])
    return text


def replace_surrogates(text: bytes) -> bytes:
    """JSON text with U+FFFD for each half, for when no mask could come off again."""

    def replacement(escape: re.Match[bytes]) -> bytes:
        is_half = escape[1] is not None and escape[1][0] in b"dD"
        return rb"\ufffd" if is_half else escape[0]

    return _rewritten(text, _ESCAPES, replacement)


def with_escapes_masked(inner: str) -> bytes:
    """JSON text from inside a string of a masked document, fit to stand in that document as JSON."""
    return _MASK_BYTES.join(map(mask_surrogates, inner.encode().split(_MASK_BYTES)))


def beneath_masks(edit: Callable[[str], str]) -> Callable[[str], str]:
    """An edit for the strings of a masked document, in which `edit` sees the halves and not their masks."""

    def edit_masked(text: str) -> str:
        plain = _MASKED_CHARACTERS.sub(lambda masked: chr(int(masked[1], 16)), text)
        edited = edit(plain)
        if edited == plain:
            return text
        return "".join(_MASKABLE_CHARACTERS.sub(_mask_of, part) for part in string_slices(edited))

    return edit_masked


def _mask_of(half: re.Match[str]) -> str:
    return f"{MASK}{ord(half[0]):04x}"


def _rewritten(text: bytes, escapes: re.Pattern[bytes], rewrite: Callable[[re.Match[bytes]], bytes]) -> bytes:
    if b"\0" in text:  # malformed in any case
        return text
    rewritten = []
    for part in slices(text):
        # With escaped backslashes out of the way, each that is left begins an escape.
        plain = part.replace(_ESCAPED_BACKSLASH, _PLACEHOLDER).replace(_MASK_BYTES, _MASK_ESCAPE)
        rewritten.append(escapes.sub(rewrite, plain).replace(_PLACEHOLDER, _ESCAPED_BACKSLASH))
    return b"".join(rewritten)
