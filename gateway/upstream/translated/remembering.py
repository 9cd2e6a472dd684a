"""An agent sends the same tools and settings with every call, so litellm's answers about them are kept."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from gateway.core.jsontext import decode, dumps

ANSWERS = 64  # for each function
LARGEST = 128 * 1024  # bytes of arguments


def remembered(rewrite: Callable[..., Any]) -> Callable[..., Any]:
    """For a function from JSON to JSON alone. It works on a copy, and so does whoever gets its answer."""

    @lru_cache(ANSWERS)
    def answer(written: bytes) -> bytes:
        args, kwargs = decode(written)
        return dumps(rewrite(*args, **kwargs))

    def recall(*args: Any, **kwargs: Any) -> Any:
        written = dumps((args, kwargs))
        return decode(answer(written) if len(written) <= LARGEST else answer.__wrapped__(written))

    return recall
