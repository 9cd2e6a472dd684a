"""Reading and editing requests, against the standard library's parser."""

import json
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import UNSET, Raw

from gateway.apis import APIS, CONVERSATION_APIS, body, limits, splitting, values
from gateway.apis import body as body_module
from gateway.apis import turns as turns_module
from gateway.apis.body import parse_body
from gateway.apis.content import is_blank
from gateway.apis.cost_factors import density
from gateway.apis.draft import Destination, Draft
from gateway.core import slices
from gateway.core.answer import ToolCall
from gateway.core.errors import GatewayError
from tests.apis.bodies import body_of, sent, strings

CHAT = APIS["chat"]
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.sampled_from(["model", "stream", "x"]) | strings, anything, max_size=4)
turns = st.recursive(
    anything,
    lambda inner: st.lists(
        st.dictionaries(st.sampled_from(["content", "output", "text", "x"]), inner) | anything, max_size=3
    ),
    max_leaves=6,
)


def read(api, document):
    return APIS[api].read({}, document if type(document) is bytes else json.dumps(document).encode())


@given(objects, st.sampled_from([None, 2]), st.booleans())
@example({"x": "\ud83d", "y": "\ufdd0d83d"}, None, False)
def test_an_edit_changes_only_what_was_asked(document, indent, large):
    text = json.dumps(document, indent=indent).encode()
    expected = {name: value for name, value in json.loads(text).items() if name != "stream"} | {"model": "m"}
    original = parse_body(CHAT, text)
    with patch.object(values, "RUN", 2), patch.object(body, "LARGE", 0 if large else 1 << 30):
        assert sent(original.edited({"model": "m", "stream": UNSET})) == expected
    assert sent(original) == json.loads(text)


@pytest.mark.parametrize("api", CONVERSATION_APIS)
@given(
    st.fixed_dictionaries(dict.fromkeys(("messages", "input", "contents", "tools"), turns)), st.sampled_from([None, 2])
)
def test_every_way_of_reading_a_body_has_all_of_it(api, document, indent):
    text = json.dumps(document, indent=indent).encode()
    with patch.object(turns_module, "LONG_TEXT", 3), patch.object(values, "RUN", 2):
        parsed = parse_body(APIS[api], text)
        for copy in parsed, parsed.edited(parsed.document()), parsed.edited({parsed.api.input_field: parsed.input}):
            assert sent(copy) == json.loads(text)


@given(st.one_of(objects, st.fixed_dictionaries({"messages": turns, "tools": turns})), st.sampled_from([None, 2]))
@example({"messages": [{"role": "user", "content": [{"text": "\ud83d" * 100}]}]}, None)
def test_a_body_that_is_split_in_steps_is_the_same(document, indent):
    text = json.dumps(document, indent=indent).encode()
    at_once = parse_body(CHAT, text)
    with (
        patch.multiple(body_module, LARGE=0, MANY_VALUES=1),
        patch.object(limits, "LARGE", 0),
        patch.object(turns_module, "LARGE", 0),
        patch.multiple(splitting, LARGE=0, MANY_VALUES=1),
    ):
        in_steps = parse_body(CHAT, text)
        written_in_steps = b"".join(in_steps.encode())
    with patch.object(values, "LARGE", 0):
        fingerprint = in_steps.fingerprint([])
    assert fingerprint == at_once.fingerprint([])
    assert (written_in_steps, in_steps.input) == (b"".join(at_once.encode()), at_once.input)


def test_an_input_of_one_large_text_is_not_parsed():
    text = json.dumps({"model": "m", "input": "é\n" * 200_000 + "\ud83d"}, separators=",:").encode()
    parsed = parse_body(APIS["responses"], text)
    assert (type(parsed.input), b"".join(parsed.encode())) == (Raw, text)


def test_a_long_text_goes_on_without_being_copied():
    document = {"messages": [{"role": "system", "content": "Hi"}, {"role": "user", "content": "x" * 2_000_000, "n": 1}]}
    pieces = read("chat", document).encode()
    assert json.loads(b"".join(pieces)) == document and type(max(pieces, key=len)) is memoryview


def test_a_number_out_of_range_is_refused_whenever_it_is_read():
    parsed = read("chat", b'{"messages":[{"role":"user"},{"role":"assistant"},{"tool_calls":[1e999]}]}')
    for reading in parsed.document, parsed.turns.as_list:
        with pytest.raises(GatewayError, match="out of range"):
            reading()


def test_the_members_of_turns_and_objects_go_on_as_the_callers_bytes():
    text = rb'{"messages":[{"content":"caf\u00e9","x":[1.10, 1e2]}],"metadata":{"n":0.10000000000000000001}}'
    assert b"".join(read("chat", text).encode()) == text


def test_changing_what_was_read_changes_no_request():
    document = {"messages": [{"role": "user", "content": "?"}], "tools": [{"function": {"name": "look"}}]}
    first, second = read("chat", document), read("chat", document)
    first.get("tools")[0]["function"]["name"] = "delete"
    first.get("messages").clear()
    first.document()["tools"].clear()
    assert sent(first) == sent(second) == sent(read("chat", document)) == document


def test_an_edited_body_has_its_own_features():
    original = read("chat", {"messages": [], "tools": [{"function": {"name": "look"}}]})
    edited = original.edited({"tools": [{"function": {"name": "act"}}], "messages": [{"content": "x" * 5000}]})
    assert (original.features.tools, original.features.turns) == (("look",), 0)
    assert (edited.features.tools, edited.features.turns) == (("act",), 1)
    assert edited.features.text_bytes == len(b"".join(edited.encode())) > 5000


@pytest.mark.parametrize("length", [600, 3000, 20_000])
def test_a_conversations_opening_is_the_same_however_long_it_grows(length):
    def opening(*more, question="?"):
        start = [{"role": "system", "content": "é" * 600}, {"role": "user", "content": question.center(length, "ü")}]
        return read("chat", {"messages": [*start, *more]}).features.opening

    assert len({opening(*[{"role": "assistant", "content": "x" * 9000}] * turns) for turns in (0, 5, 500)}) == 1
    assert opening() != opening(question="!")


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize(
    "said", ["中" * 8000, "abcdefg\n" * 2000, "é" + "a" * 20_000, "🙂" * 1400, "é" * 2_000_000], ids=len
)
def test_a_conversation_that_opens_with_one_text_is_the_same_once_that_is_a_turn(said, escaped):
    def opening(turns):
        return read("responses", json.dumps({"input": turns}, ensure_ascii=escaped).encode()).features.opening

    assert opening(said) == opening([{"role": "user", "content": said}, {"role": "assistant", "content": "x" * 9000}])


def test_digests_are_those_that_earlier_releases_stored():
    turns = [{"role": "system", "content": "é" * 300}, {"role": "user", "content": "ü" * 20_000}]
    parsed = read("chat", {"messages": turns * 9, "tools": [{"function": {"name": "look"}}], "n": 1})
    digests = parsed.features.opening, parsed.features.tools_digest, parsed.fingerprint(["chat", None, None, None])
    assert digests == (
        "fc1ec906dc20cfaac4aa8f824db0aa8e2bda2cec",
        "af3d43b448741e56",
        "062db6aba6fbafbc44ac6457de49e9ad",
    )


@pytest.mark.parametrize("broken", ["中".encode()[:-1], b"\xed\xa0\xbd", b"\xff"])
def test_a_text_that_is_not_utf_8_is_refused_wherever_it_is(broken):
    history = [{"role": role, "content": "語" * 100 + role} for role in ("user", "assistant", "tool")]
    text = json.dumps({"messages": history}, ensure_ascii=False).encode()
    with pytest.raises(GatewayError, match="UTF-8"):
        read("chat", text.replace("語tool".encode(), broken))


@given(st.binary(max_size=20) | objects.map(lambda document: json.dumps(document).encode()[:-1]))
def test_what_is_not_a_json_object_is_refused(text):
    with pytest.raises(GatewayError, match="JSON object"):
        read("chat", text + b",")


def test_a_repeated_or_escaped_key_reaches_the_provider_once_as_we_read_it():
    text = rb'{"model":"a","mod\u0065l":"b","stream":true,"stream":false,'
    text += rb'"max_tokens":9999,"max_\u0074okens":5,"messages":[]}'
    parsed = read("chat", text)
    assert (parsed.features.model, parsed.features.streamed, parsed.features.max_output) == ("b", False, 5)
    edited = parsed.edited({"model": "m"})
    assert b"".join(edited.encode()) == b'{"model":"m","stream":false,"max_tokens":5,"messages":[]}'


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
        read("chat", {"messages": []} | field)
    assert refused.value.status == 400


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("inner", [(b"[", b"]"), (b'{"content":', b"}")])
@pytest.mark.parametrize(
    "outer",
    [b'{"messages":[{"role":"assistant"},{"x":%b}]}', b'{"input":[{"content":%b}]}', b'{"tools":%b}', b'{"x":%b}'],
)
def test_nesting_is_refused_from_level_201(api, inner, outer):
    def nested(levels):
        levels -= 3 if b"[" in outer else 1
        return outer % (inner[0] * levels + b"1" + inner[1] * levels)

    assert parse_body(APIS[api], nested(200)).size == len(nested(200))
    for levels in (201, 100_000):
        with pytest.raises(GatewayError, match="nested"):
            parse_body(APIS[api], nested(levels))


@pytest.mark.parametrize("outer", [b"%b", b'{"x":%b}', b'{"messages":[{},%b]}', b'{"x":[0,%b]}', b'{"x":[[%b]]}'])
def test_an_object_is_refused_past_its_limit_of_keys(outer):
    def keys(count):
        return outer % json.dumps(dict.fromkeys(range(count))).encode()

    with patch.object(limits, "MAX_KEYS", 50):
        assert parse_body(CHAT, keys(50)).document() == json.loads(keys(50))
        with pytest.raises(GatewayError, match="keys"):
            parse_body(CHAT, keys(51))


@given(anything, st.integers(2, 40))
def test_only_values_count_towards_their_limit(value, length):
    def count(each):
        inner = list(each.values()) if type(each) is dict else each
        return max(len(inner), 1) + sum(map(count, inner)) if type(inner) is list else 0

    document = {"table": '1,"2",[3]\\' * 20, "x": json.loads(json.dumps(value))}
    with patch.object(slices, "SLICE_BYTES", length), patch.object(limits, "LARGE", 0):
        with patch.object(limits, "MAX_VALUES", count(document)):
            assert body_of("chat", document).size
        with patch.object(limits, "MAX_VALUES", count(document) - 1), pytest.raises(GatewayError, match="values"):
            body_of("chat", document)


def test_a_body_may_have_a_million_values():
    assert read("embeddings", {"input": [10] * 999_999}).features.batched
    with pytest.raises(GatewayError, match="1,000,000 values"):
        read("embeddings", {"input": [10] * 1_000_000})


@pytest.mark.parametrize(
    ("api", "written"),
    [
        ("chat", '"messages":[],"stream_options":{"include_usage":"hidden","include_usage":true}'),
        ("chat", '"messages":[],"provider":{"max_price":{"prompt":"hidden","prompt":1}}'),
        ("messages", '"messages":[],"thread":{"previous_message_id":"hidden","previous_message_id":"mine"}'),
        ("responses", '"input":[{"id":"hidden","id":"mine"}]'),
        ("responses", '"input":[{"type":"additional_tools","tools":[{"name":"hidden"}],"tools":[]}]'),
        ("responses", '"input":[{"type":"additional_tools","tools":[{"name":"hidden","name":"look"}]}]'),
    ],
)
def test_a_repeated_key_cannot_hide_in_what_decides_money_or_access(api, written):
    parsed = read(api, f"{{{written}}}".encode())
    draft = Draft(parsed)
    parsed.api.adapt(draft, Destination(model=None, features=parsed.features))
    assert b"hidden" not in b"".join(draft.body().encode())


def test_a_tool_that_a_later_turn_declares_is_known_even_without_the_prompt():
    declaring = {"role": "system", "tools": [{"name": "late", "parameters": {"title": "Late"}}]}
    history = [{"role": "user", "content": "SECRET"}, {"role": "assistant", "content": "!"}, declaring]
    parsed = read("chat", {"messages": history, "tools": [{"name": "early", "parameters": {"title": "Early"}}]})
    for _ in range(2):
        expected = CHAT.expectation(parsed)
        assert [expected.schema_of(ToolCall(name))["title"] for name in ("early", "late")] == ["Early", "Late"]
        parsed.release_prompt()
    assert "SECRET" not in json.dumps(sent(parsed))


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
    features = read(api, PARTS[api]).features
    assert features.needs == {"vision"}
    assert features.text_bytes < 200


OPAQUE = {
    "responses": {"input": [{"type": "image_generation_call", "result": IMAGE}]},
    "chat": {"messages": [{"reasoning_details": [{"type": "reasoning.encrypted", "data": IMAGE}]}]},
}


@pytest.mark.parametrize("api", OPAQUE)
def test_what_the_model_does_not_read_as_text_is_not_counted(api):
    assert read(api, OPAQUE[api]).features.text_bytes < 200


def test_tools_that_come_as_input_items_count_and_can_be_withheld():
    tools = [{"type": "function", "name": name} for name in ("look", "delete")]
    parsed = read("responses", {"input": [{"type": "additional_tools", "tools": tools}]})
    assert parsed.features.tools == ("look", "delete")
    draft = Draft(parsed)
    parsed.api.keep_only_tools(draft, frozenset({"look"}))
    assert sent(draft.body())["input"][0]["tools"] == tools[:1]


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
        assert read(api, text).features.text_bytes <= len(text)
    except GatewayError as error:
        assert error.status == 400


@pytest.mark.parametrize("size", [3000, 10_000, 65_536, 230_000, 1_000_000])
@pytest.mark.parametrize("period", [2, 3, 4, 10, 64, 128, 512, 1000])
def test_dense_text_is_found_however_it_repeats(size, period):
    digits = period // 3 or 1
    pattern = "7" * digits + "a" * (period - digits)
    request = {"model": "m", "messages": [{"role": "user", "content": pattern * (size // period)}]}
    read = APIS["chat"].read({}, json.dumps(request).encode())
    assert density(read, read.size) == pytest.approx(0.5 + digits / period, abs=0.05)


def test_a_list_of_texts_is_copied_without_copying_the_texts():
    body = APIS["chat"].read({}, b'{"messages": [{"role": "user", "content": "Hi"}], "stop": ["the end"]}')
    first = body.get("stop")
    text = first.pop()
    assert body.get("stop")[0] is text
