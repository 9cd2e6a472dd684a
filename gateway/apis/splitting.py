"""Splits JSON into parts that are still the bytes that came (`msgspec.Raw`), which is far quicker than parsing it.

One call of msgspec holds the GIL to its end. So a text of many values is taken in steps, between which other threads
get their turn. An image or a recording has few, however large.
"""

from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from gateway.core.json_steps import parse_in_steps
from gateway.core.offload import LARGE
from gateway.core.slices import SLICE_BYTES, count_byte

Scalar = str | int | float | bool | None
_SplitElement = dict[str, Raw] | list[Any] | Scalar
SplitList = list[_SplitElement]  # split down to the members of its objects
SplitField = SplitList | dict[str, Raw] | Scalar  # a top-level one

STRING, LIST, OBJECT = b'"[{'  # the byte that each opens with

MANY_VALUES = 30_000  # which take some 8 ms to make

# The members that make most replies of very many objects so. Those who do not read them leave them unparsed.
LOG_PROBABILITIES = frozenset({"logprobs", "logprobsResult"})
UNOBSERVED = LOG_PROBABILITIES | {"input", "args", "words"}  # with a tool's input, and timed words

split_members = Decoder(dict[str, Raw]).decode
split_elements = Decoder(list[Raw]).decode
split_list = Decoder(SplitList).decode
_split_field = Decoder(SplitField).decode
_split_element = Decoder(_SplitElement).decode


def split_in_steps(written: Raw) -> Any:
    """Splits a field, or a list of parts, as one step would."""
    opening = memoryview(written)[0]
    if len(written) <= LARGE or opening == OBJECT:
        return _split_field(written)
    objects = _count_objects(written) if opening == LIST else 0
    if not objects:  # so nothing in it stays `Raw`
        return parse_in_steps(bytes(written))
    return list(map(_split_element, split_elements(written))) if objects > MANY_VALUES else split_list(written)


def _count_objects(written: Raw) -> int:
    view = memoryview(written)
    return sum(count_byte(bytes(view[at : at + SLICE_BYTES]), b"{") for at in range(0, len(view), SLICE_BYTES))
