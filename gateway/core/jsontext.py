"""Reading and writing JSON."""

from collections.abc import Container
from functools import partial
from typing import Any

import msgspec

from gateway.core.json_steps import parse_in_steps, written_in_steps
from gateway.core.offload import LARGE
from gateway.core.surrogates import parse_leniently

Json = dict[str, Any]
Pieces = list[bytes | memoryview]  # of one document, which are never joined if it is large

MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

dumps = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode  # for JSON that has been through the gateway's own hands
check_json = msgspec.json.Decoder(msgspec.Raw).decode  # builds nothing, and gives the text back as `Raw`


def loads(text: bytes, unread: Container[str] = ()) -> Any:
    """Parses JSON as callers and providers write it. Raises one of MALFORMED.

    In a large text, a long member with a name in `unread` is left as `Raw`.
    """
    return parse_leniently(decode if len(text) <= LARGE else partial(parse_in_steps, unread=unread), text)[0]


def dumps_sized(value: Any, size: int) -> bytes:
    """Like `dumps`, for a value that comes to about `size` bytes. A large one is written in steps."""
    return dumps(value) if size <= LARGE else b"".join(written_in_steps(value))
