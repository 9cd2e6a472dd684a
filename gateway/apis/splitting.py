"""Splits JSON into parts that are still the bytes that came (`msgspec.Raw`), which is far quicker than parsing it.

One call of msgspec holds the GIL to its end. So a *dense* text, one with very many objects, is taken in steps, between
which other threads get their turn.
"""

from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from gateway.core.offload import LARGE
from gateway.core.slices import count_byte, slices

Scalar = str | int | float | bool | None
_SplitElement = dict[str, Raw] | list[Any] | Scalar
SplitList = list[_SplitElement]  # split down to the members of its objects

STRING, LIST, OBJECT = b'"[{'  # the byte that each opens with

_MANY_OBJECTS = 30_000  # which take some 8 ms to make

# The members that make most dense replies so. Those who do not read them leave them unparsed.
LOG_PROBABILITIES = frozenset({"logprobs", "logprobsResult"})
UNOBSERVED = LOG_PROBABILITIES | {"input", "args"}  # with a tool's input

split_members = Decoder(dict[str, Raw]).decode
split_elements = Decoder(list[Raw]).decode
split_list = Decoder(SplitList).decode
_split_element = Decoder(_SplitElement).decode


def is_dense(text: bytes) -> bool:
    """Whether splitting JSON in one step could hold the GIL for too long."""
    return len(text) > LARGE and sum(count_byte(part, b"{") for part in slices(text)) > _MANY_OBJECTS


def split_in_steps(written: Raw) -> Any:
    """Splits a value as one step would, but a list an element at a time."""
    if memoryview(written)[0] != LIST:
        return _split_element(written)
    return [_split_element(element) for element in split_elements(written)]
