"""The limits on a request's JSON, which bound the time and memory that reading it can take."""

import gc
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.offload import LARGE
from gateway.core.slices import count_byte, slices

MAX_BYTES = 64 * 1024 * 1024
MAX_VALUES = 1_000_000  # counted by commas and brackets; each takes far more memory parsed than written
MAX_KEYS = 250_000  # in one object
MAX_DEPTH = 200


def check_text(text: bytes) -> int:
    """Refuses text that has too many values, and returns the most that it can have, or 0 if it is not large.

    Raises UnicodeDecodeError for text that is not UTF-8.
    """
    most_values = _count_values(slices(text)) if len(text) > LARGE else 0
    if most_values > MAX_VALUES and _count_values(outside_strings(text)) > MAX_VALUES:  # the slower count comes last
        msgspec.json.decode(text, type=msgspec.Raw)  # builds nothing, and raises if the real fault is nesting
        raise GatewayError(413, "request_too_large", f"The body has more than {MAX_VALUES:,} values. Send less.")
    if not text.isascii():
        for part in slices(text):
            part.decode()  # since nothing else reads the long texts
    return most_values


def check_value(value: Any, depth: int = 2) -> None:
    """Refuses a parsed value with too many keys. Raises RecursionError, as msgspec does, for one that is too deep.

    `depth` is its own level: the body's is 1, and so a top-level field's is 2.
    """
    level = [value]
    for _ in range(MAX_DEPTH + 1 - depth):
        inside = gc.get_referents(*level)  # every member of every list and dict, without a Python loop
        if not inside:
            return
        if len(inside) > MAX_KEYS and any(type(each) is dict and len(each) > MAX_KEYS for each in level):
            raise too_many_keys()
        level = inside
    if any(isinstance(each, list | dict) for each in level):
        raise RecursionError


def too_many_keys() -> GatewayError:
    return GatewayError(413, "request_too_large", f"An object has more than {MAX_KEYS:,} keys. Send less.")


def malformed(error: Exception) -> GatewayError:
    """What a caller is told when parsing its body raises this."""
    if isinstance(error, RecursionError):
        return GatewayError(400, "invalid_json", f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
    return GatewayError(400, "invalid_json", f"The body must be a JSON object: {cause}.")


def _count_values(parts: Iterable[bytes]) -> int:
    """The most values that JSON text can have, by its commas and brackets."""
    return sum(count_byte(part, mark) for part in parts for mark in (b",", b"[", b"{"))


def outside_strings(text: bytes) -> Iterator[bytes]:
    """JSON text without its strings, in slices."""
    first_outside = 0  # 1 when a slice begins inside a string
    for part in slices(text):
        if b"\\" in part:  # an image has none, and one byte is found twenty times as quickly as two
            part = part.replace(b"\\\\", b"").replace(b'\\"', b"")
        between_quotes = part.split(b'"') if b'"' in part else [part]  # and `split` is as slow as that
        yield b"".join(between_quotes[first_outside::2])
        first_outside = (first_outside + len(between_quotes) - 1) % 2
