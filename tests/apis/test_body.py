"""Reading and patching requests, against the standard library's parser."""

import contextlib
import json
import re
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import UNSET, Raw

from gateway.apis import APIS, body, outline
from gateway.apis.body import parse_body
from gateway.apis.compat.common import is_blank
from gateway.apis.expectations import expectation, without_history
from gateway.core import jsontext
from gateway.core.answer import ToolCall
from gateway.core.errors import GatewayError

strings = st.lists(
    st.sampled_from(["a", "\\", '"', "\ud83d", "\ude42", "🙂", "\\ud83d", "{", "\ufdd0", "\\ufdd0", "d83d"])
).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from(["model", "stream", "x"]) | strings, values, max_size=4)


runs = st.sampled_from(["plain words, long enough to cut", "\\" * 70, "\ude42" * 15])
SIZES = ["small", "outlined", "large"]


@contextlib.contextmanager
def treated_as(size):
    """Shrinks the thresholds, so that short documents take the ways of long ones."""
    outlined, large = {"small": (1 << 30, 1 << 30), "outlined": (0, 1 << 30), "large": (0, 10)}[size]
    with (
        patch.multiple(body, OUTLINED=outlined, LARGE=large, AT_ONCE=large, _WRITTEN_AT_ONCE=2),
        patch.multiple(outline, LONG_TEXT=3, LARGE=large),
        patch.multiple(jsontext, AT_ONCE=large, _SHORT_TEXT=3, _WINDOW=min(large, jsontext._WINDOW)),
    ):
        yield


@given(objects, st.sampled_from([None, 2]), st.sampled_from(SIZES))
@example({"x": "\ud83d", "y": "\ufdd0d83d"}, None, "small")
def test_patching_changes_only_what_was_asked(document, indent, size):
    text = json.dumps(document, indent=indent).encode()
    expected = {name: value for name, value in json.loads(text).items() if name != "stream"} | {"model": "m"}
    with treated_as(size):
        assert json.loads(b"".join(parse_body(text).encode({"model": "m", "stream": UNSET}))) == expected


@given(
    st.lists(strings | runs, min_size=3).map("".join),
    st.integers(2, 40),
)
def test_half_an_emoji_is_masked_alike_wherever_a_window_ends(said, window):
    def unescaped(text):
        return re.sub(rb"(\\\\)|\\ufdd0", lambda found: found[1] or "\ufdd0".encode(), text)

    for text in json.dumps(said).encode(), unescaped(json.dumps(said).encode()):
        whole = jsontext.mask_surrogates(text)
        rewritten = unescaped(whole)
        expected = whole, jsontext.unmask_surrogates(whole), jsontext.unmask_surrogates(rewritten)
        with patch.object(jsontext, "_WINDOW", window):
            masked = jsontext.mask_surrogates(text)
            assert (masked, jsontext.unmask_surrogates(whole), jsontext.unmask_surrogates(rewritten)) == expected


@given(
    st.lists(strings | runs | st.sampled_from(["é" * 20, "語" * 9, "🙂" * 9, "\0"])).map("".join), st.integers(2, 40)
)
def test_a_long_text_is_read_and_written_alike_wherever_a_window_ends(said, window):
    for escaped in True, False:
        text = jsontext.mask_surrogates(json.dumps(said, ensure_ascii=escaped).encode(errors="backslashreplace"))
        whole = jsontext.decode(text)
        document = [{"b": whole, "a": [1, whole[::-1]]}, "and one more"]
        with patch.multiple(jsontext, _WINDOW=window, AT_ONCE=0, _SHORT_TEXT=0):
            assert jsontext.read_text(Raw(text)) == whole
            assert b"".join(jsontext.dumps_in_pieces(document)) == jsontext.dumps(document)


turns = st.recursive(
    values,
    lambda inner: st.lists(
        st.dictionaries(st.sampled_from(["content", "output", "text", "x"]), inner) | values, max_size=3
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("size", SIZES)
@given(st.fixed_dictionaries({"messages": turns, "input": turns, "tools": turns}), st.sampled_from([None, 2]))
def test_an_outline_holds_all_of_the_request(size, document, indent):
    text = json.dumps(document, indent=indent).encode()
    with treated_as(size):
        parsed = parse_body(text)
        for sent in parsed.encode({}), parsed.encode(parsed.data), parsed.encode_other(parsed.in_full(parsed.data)):
            assert json.loads(b"".join(sent)) == json.loads(text)


plain_turns = st.sampled_from(
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "x" * 300},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "a"}]},
        {"role": "assistant", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x" * 500}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "u"}}]},
        {"role": "tool", "content": [{"type": "text", "text": "y" * 300}]},
    ]
)


@pytest.mark.parametrize("size", SIZES[1:])
@given(st.lists(plain_turns, max_size=10))
def test_an_excerpt_is_routed_like_the_whole_history(size, history):
    text = json.dumps({"messages": history, "tools": [{"function": {"name": "act"}}]}).encode()
    whole = APIS["chat"].read(parse_body(text))
    with treated_as(size):
        parsed = parse_body(text)
        assert APIS["chat"].read(parsed) == whole
        assert parsed.in_full(parsed.data) == json.loads(text)


@pytest.mark.parametrize("api", ["responses", "embeddings"])
def test_an_input_that_is_one_text_is_read_alike_at_any_size(api):
    text, asks = json.dumps({"input": "Say é, at some length."}).encode(), []
    for size in SIZES:
        with treated_as(size):
            asks.append(APIS[api].read(parsed := parse_body(text)))
            assert parsed.in_full(parsed.data) == json.loads(text)
    assert asks[0] == asks[1] == asks[2]


@pytest.mark.parametrize("length", [600, 3000, 20_000])
def test_a_conversations_opening_is_the_same_however_long_it_grows(length):
    def read(*more, question="?"):
        said = question.center(length, "ü")
        start = [{"role": "system", "content": "é" * 600}, {"role": "user", "content": said}]
        return APIS["chat"].read(parse_body(json.dumps({"messages": [*start, *more]}).encode()))

    assert len({read(*[{"role": "assistant", "content": "x" * 9000}] * turns).opening for turns in (0, 5, 500)}) == 1
    assert read().opening != read(question="!").opening


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize(
    "said", ["中" * 8000, "abcdefg\n" * 2000, "é" + "a" * 20_000, "🙂" * 1400, "é" * 2_000_000], ids=len
)
def test_a_conversation_that_opens_with_one_text_is_the_same_once_that_is_a_turn(said, escaped):
    def opening(turns):
        return APIS["responses"].read(parse_body(json.dumps({"input": turns}, ensure_ascii=escaped).encode())).opening

    assert opening(said) == opening([{"role": "user", "content": said}, {"role": "assistant", "content": "x" * 9000}])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("broken", ["中".encode()[:-1], b"\xed\xa0\xbd", b"\xff"])
def test_a_text_that_is_not_utf_8_is_refused_wherever_it_is(size, broken):
    turns = [{"role": role, "content": "語" * 100} for role in ("user", "assistant", "user")]
    text = json.dumps({"messages": [*turns, {"role": "user", "content": "語語@"}]}, ensure_ascii=False).encode()
    with treated_as(size), pytest.raises(GatewayError, match="UTF-8"):
        parse_body(text.replace(b"@", broken))


@given(st.binary(max_size=20) | objects.map(lambda document: json.dumps(document).encode()[:-1]))
def test_what_is_not_a_json_object_is_refused(text):
    with pytest.raises(GatewayError, match="JSON object"):
        parse_body(text + b",")


@pytest.mark.parametrize("size", SIZES)
def test_a_repeated_or_escaped_key_reaches_the_provider_once_as_we_read_it(size):
    text = rb'{"model":"a","mod\u0065l":"b","stream":true,"stream":false,'
    text += rb'"max_tokens":9999,"max_\u0074okens":5,"messages":[]}'
    with treated_as(size):
        parsed = parse_body(text)
        ask, sent = APIS["chat"].read(parsed), b"".join(parsed.encode({"model": "m"}))
    assert (ask.model, ask.streamed, ask.max_output) == ("b", False, 5)
    assert sent == b'{"model":"m","stream":false,"max_tokens":5,"messages":[]}'


@pytest.mark.parametrize(
    "field",
    [
        {"Model": "x"},
        {"Background": True},
        {"\u017ftream": True},
        {"stream": "yes"},
        {"max_tokens": "9"},
        {"models": ["x"]},
        {"n": -2},
    ],
)
def test_a_field_that_a_provider_could_read_differently_is_refused(field):
    with pytest.raises(GatewayError) as refused:
        APIS["chat"].read(parse_body(json.dumps({"messages": []} | field).encode()))
    assert refused.value.status == 400


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("inner", [(b"[", b"]"), (b'{"content":', b"}")])
@pytest.mark.parametrize(
    "outer",
    [b'{"messages":[{"role":"assistant"},{"x":%b}]}', b'{"input":[{"content":%b}]}', b'{"tools":%b}', b'{"x":%b}'],
)
def test_nesting_is_refused_from_level_201(size, inner, outer):
    def nested(levels):
        levels -= 3 if b"[" in outer else 1
        return outer % (inner[0] * levels + b"1" + inner[1] * levels)

    with treated_as(size):
        assert parse_body(nested(200)).size == len(nested(200))
        for levels in (201, 100_000):
            with pytest.raises(GatewayError, match="nested"):
                parse_body(nested(levels))


@pytest.mark.parametrize("outer", [b"%b", b'{"x":%b}', b'{"messages":[{},%b]}', b'{"x":[0,%b]}', b'{"x":[[%b]]}'])
def test_a_large_object_is_refused_past_its_limit_of_keys(outer):
    def keys(count):
        return outer % json.dumps(dict.fromkeys(range(count))).encode()

    with treated_as("large"), patch.object(outline, "MAX_KEYS", 50):
        assert parse_body(keys(50)).data == json.loads(keys(50))
        with pytest.raises(GatewayError, match="keys"):
            parse_body(keys(51))


@given(values, st.integers(2, 40))
def test_only_values_count_towards_their_limit(value, window):
    def count(each):
        inner = list(each.values()) if type(each) is dict else each
        return max(len(inner), 1) + sum(map(count, inner)) if type(inner) is list else 0

    document = {"table": '1,"2",[3]\\' * 20, "x": json.loads(json.dumps(value))}
    text = json.dumps(document).encode()
    with treated_as("outlined"), patch.object(jsontext, "_WINDOW", window):
        with patch.object(body, "MAX_VALUES", count(document)):
            assert parse_body(text).size
        with patch.object(body, "MAX_VALUES", count(document) - 1), pytest.raises(GatewayError, match="values"):
            parse_body(text)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("api", "written"),
    [
        ("chat", '"messages":[],"stream_options":{"include_usage":"hidden","include_usage":true}'),
        ("messages", '"messages":[],"thread":{"previous_message_id":"hidden","previous_message_id":"mine"}'),
        ("responses", '"input":[{"id":"hidden","id":"mine"}]'),
        ("responses", '"input":[{"type":"additional_tools","tools":[{"name":"hidden"}],"tools":[]}]'),
    ],
)
def test_a_repeated_key_cannot_hide_in_what_decides_money_or_access(size, api, written):
    with treated_as(size):
        APIS[api].read(parsed := parse_body(f"{{{written}}}".encode()))
        assert b"hidden" not in b"".join(parsed.encode({}))


@pytest.mark.parametrize("size", SIZES)
def test_a_tool_that_a_later_turn_declares_is_known_even_without_the_history(size):
    declaring = {"role": "system", "tools": [{"name": "late", "parameters": {"title": "Late"}}]}
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}, declaring]
    with treated_as(size):
        excerpt = parse_body(json.dumps({"messages": turns}).encode()).excerpt
    for data in excerpt, without_history(excerpt):
        assert expectation("chat", data, always=True).schema_of(ToolCall("late")) == {"title": "Late"}


@pytest.mark.parametrize(("said", "blank"), [(" \n" * 150, True), ("\xa0" * 150, True), (" " * 300 + "a", False)])
def test_a_long_text_is_blank_whether_or_not_it_is_parsed(said, blank):
    for text in said, Raw(json.dumps(said).encode()), Raw(json.dumps(said, ensure_ascii=False).encode()):
        assert is_blank({"type": "text", "text": text}) is blank


IMAGE = "data:image/png;base64," + "A" * 400_000
PARTS = {
    "chat": {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}]}]},
    "responses": {"input": [{"type": "function_call_output", "output": [{"type": "input_image", "image_url": IMAGE}]}]},
    "messages": {
        "messages": [{"content": [{"type": "tool_result", "content": [{"type": "image", "source": {"data": IMAGE}}]}]}]
    },
}


@pytest.mark.parametrize("api", PARTS)
def test_an_image_needs_vision_and_is_not_text(api):
    ask = APIS[api].read(parse_body(json.dumps(PARTS[api]).encode()))
    assert ask.needs == {"vision"}
    assert ask.text_bytes < 200


OPAQUE = {
    "responses": {"input": [{"type": "image_generation_call", "result": IMAGE}]},
    "chat": {"messages": [{"reasoning_details": [{"type": "reasoning.encrypted", "data": IMAGE}]}]},
}


@pytest.mark.parametrize("api", OPAQUE)
def test_what_the_model_does_not_read_as_text_is_not_counted(api):
    assert APIS[api].read(parse_body(json.dumps(OPAQUE[api]).encode())).text_bytes < 200


def test_tools_that_come_as_input_items_count_and_can_be_withheld():
    tools = [{"type": "function", "name": name} for name in ("look", "delete")]
    parsed = parse_body(json.dumps({"input": [{"type": "additional_tools", "tools": tools}]}).encode())
    assert APIS["responses"].read(parsed).tools == ("look", "delete")
    assert APIS["responses"].only_tools(parsed.data, frozenset({"look"}))["input"][0]["tools"] == tools[:1]


FIELDS = ["messages", "input", "tools", "functions", "system", "text", "reasoning", "thinking", "thread", "n"]
shapes = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(["text", "image", "thinking", "assistant", "system"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["type", "role", "content", "function", "name", "id", "output"]), inner)
    ),
    max_leaves=10,
)


@given(st.sampled_from(sorted(APIS)), st.dictionaries(st.sampled_from(FIELDS), shapes))
def test_a_body_of_any_shape_is_read_or_refused(api, document):
    text = json.dumps(document).encode()
    try:
        assert APIS[api].read(parse_body(text)).text_bytes <= len(text)
    except GatewayError as refusal:
        assert refusal.status == 400
