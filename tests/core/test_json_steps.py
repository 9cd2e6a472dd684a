"""Steps give what one call gives. They are made tiny here, so that small values take many."""

import json
import re
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core import json_steps, jsontext, slices
from gateway.core.json_steps import free_in_steps, parse_in_steps, written_in_steps

TEXTS = st.lists(st.sampled_from([*'"\\[]{},: \né😀', "\\\\", "plain words " * 3]), max_size=40).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(TEXTS, inner, max_size=8),
    max_leaves=30,
)


@pytest.fixture(autouse=True, scope="module")
def tiny_steps():
    with (
        patch.multiple(json_steps, STEP_BYTES=48, RUN=3, SLICE_BYTES=16),
        patch.multiple(slices, SLICE_BYTES=16),
        patch.multiple(jsontext, LARGE=0),
    ):
        yield


@given(VALUES, st.sampled_from([None, 1]), st.booleans())
def test_a_value_that_is_parsed_in_steps_is_the_same(value, indent, ensure_ascii):
    text = json.dumps({"value": value}, indent=indent, ensure_ascii=ensure_ascii).encode()
    assert repr(parse_in_steps(text)) == repr(msgspec.json.decode(text))


def test_no_step_parses_much():
    value = {"text": 'a "long" text\n' * 100, "rows": [{"id": number, "tags": ["a", "b"]} for number in range(100)]}
    with patch.object(json_steps, "decode", wraps=json_steps.decode) as decode:
        assert parse_in_steps(b" %b\n" % json.dumps(value).encode()) == value
    assert max(len(call.args[0]) for call in decode.call_args_list if not call.kwargs) < 100


def test_the_last_of_a_repeated_key_counts():
    text = b'{"a": 1, "b": "%b", "a": "%b", "b": 2}' % (b"x" * 100, b"y" * 100)
    assert list(parse_in_steps(text).items()) == [("a", "y" * 100), ("b", 2)]


@pytest.mark.parametrize("depth", [30, 600])
def test_a_deep_value_is_parsed(depth):
    text = b"[" * depth + b"1" + b"]" * depth
    assert msgspec.json.encode(parse_in_steps(text)) == text


@pytest.mark.parametrize("fault", [b"1,", b'"\xff"', b"1e999", b'"\\x"', b"[}"])
def test_a_fault_is_found_wherever_it_is(fault):
    for padding in range(60):
        with pytest.raises(jsontext.MALFORMED):
            jsontext.loads(b'{"list": ["%b", %b]}' % (b"x" * padding, fault))


def test_only_a_long_member_is_left_unread():
    value = jsontext.loads(b'{"a": {"skip": [1]}, "skip" : [%b1] , "half": "\\ud83d"}' % (b"1," * 50), {"skip"})
    assert value == {"a": {"skip": [1]}, "skip": msgspec.Raw(b"[%b1]" % (b"1," * 50)), "half": "\ufdd0d83d"}


@given(VALUES, st.sampled_from([None, "sorted"]))
def test_a_value_that_is_written_in_steps_is_the_same(value, order):
    assert b"".join(written_in_steps(value, order)) == msgspec.json.encode(value, order=order)


def test_freeing_empties_what_a_value_holds():
    rows = [{"id": number} for number in range(10)]
    value = {"few": [{"rows": rows}]}
    free_in_steps(value)
    assert (value, rows) == ({}, [])


@given(TEXTS, st.integers(0, 20))
def test_slices_are_searched_and_encoded_as_the_whole_is(text, start):
    data = slices.utf8(text)
    assert data == text.encode()
    pattern = re.compile(rb'[,:] *["\[{](?!plain)')
    assert repr(slices.search(pattern, data, start)) == repr(pattern.search(data, start))
