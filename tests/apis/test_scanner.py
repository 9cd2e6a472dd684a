"""The stream scanner against a plain reference that parses every event."""

import json
import re
from codecs import BOM_UTF8
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gateway.apis import APIS, scanner, sse
from gateway.apis.scanner import Scanner, StreamScanner, TooLarge
from gateway.core import json_steps, jsontext, slices
from gateway.core.money import Usage

LOOKALIKES = ["[DONE]", '"error": {"a": 1}', '"usage": {', '"finish_reason": "stop"', "\n\n", "message_stop", "error"]
texts = st.lists(st.sampled_from([*LOOKALIKES, "response.completed", "é🙂", "\r\n", "word "]), min_size=1).map("".join)


def chat(delta, finish=None):
    return {"model": "v1", "choices": [{"delta": delta, "finish_reason": finish}], "usage": None}


COUNTS = {"input_tokens": 5, "output_tokens": 3}
VOCABULARY = {
    "chat": {
        "open": [chat({"role": "assistant", "content": ""})],
        "text": lambda text: chat({"content": text}),
        "idle": chat({}),
        "error": {"error": {"message": "boom"}},
        "close": [chat({}, "stop"), {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 3}}, "[DONE]"],
    },
    "responses": {
        "open": [{"type": "response.created", "response": {"id": "r", "error": None}}],
        "text": lambda text: {"type": "response.output_text.delta", "delta": text},
        "idle": {"type": "response.in_progress", "response": {"id": "r", "error": None}},
        "error": {"type": "error", "code": "server_error", "message": "boom"},
        "close": [{"type": "response.completed", "response": {"id": "r", "error": None, "usage": COUNTS}}],
    },
    "messages": {
        "open": [{"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 5}}}],
        "text": lambda text: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
        "idle": {"type": "ping"},
        "error": {"type": "error", "error": {"message": "boom"}},
        "close": [
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
            {"type": "message_stop"},
        ],
    },
}


@st.composite
def streams(draw):
    api = draw(st.sampled_from(sorted(VOCABULARY)))
    words, newline = VOCABULARY[api], draw(st.sampled_from(["\n", "\r\n", "\r"]))
    middle = draw(st.lists(st.one_of(texts.map(words["text"]), st.sampled_from([words["idle"], None])), max_size=8))
    error = [words["error"]] * draw(st.booleans())
    closing = words["close"] * draw(st.booleans())
    space, separators = draw(st.sampled_from([(" ", (", ", ": ")), ("", (",", ":"))]))

    def render(event):
        if event is None:
            return f": comment{newline * 2}".encode()
        data = event if isinstance(event, str) else json.dumps(event, separators=separators, ensure_ascii=False)
        return f"data:{space}{data}{newline * 2}".encode()

    good = b"".join(map(render, [*words["open"], *middle]))
    whole = good + b"".join(map(render, [*error, *closing]))
    cuts = sorted(draw(st.sets(st.integers(1, len(whole) - 1), max_size=40)))
    reads = [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    content = any(event not in (words["idle"], None) for event in middle)
    return api, reads, good if error else whole, content, bool(error), bool(closing)


def scan(reading, reads):
    passed = b""
    for read in reads:
        passed += reading.feed(read)
        if reading.state.error is not None:
            return passed
    return passed + reading.finish()


@given(streams())
def test_any_split_gives_the_same_bytes_and_the_same_verdict(stream):
    api, reads, expected, content, error, closed = stream
    reading = StreamScanner(APIS[api])
    assert scan(reading, reads) == expected
    assert (reading.state.content, reading.complete) == (content, closed and not error)
    assert (b"boom" in (reading.state.error or b"")) == error
    if reading.complete:
        assert reading.state.usage == Usage(5, 3)


@given(streams())
def test_only_whole_events_go_out(stream):
    reading = StreamScanner(APIS[stream[0]])
    for read in stream[1]:
        assert re.search(rb"(^|\n\n|\r\r|\r\n\r\n)\Z", reading.feed(read))
        if reading.state.error is not None:
            break


# Some servers confirm a deletion with no body at all.
NEED_A_BODY = sorted(name for name, api in APIS.items() if api.method != "DELETE")


@given(st.sampled_from(NEED_A_BODY), st.booleans(), st.lists(st.binary(max_size=30) | texts.map(str.encode)))
@example("chat", True, [b'data: {"choices": [null], "model": {}}\n\n'])
@example("messages", True, [b"data: [1]\n\n", b'data: {"type": "message_start"}\n\n'])
def test_junk_is_never_an_answer(api, streamed, reads):
    reading = StreamScanner(APIS[api]) if streamed else Scanner(APIS[api])
    scan(reading, [read for read in reads if read])
    assert not reading.complete


def events(*documents):
    return b"".join(b"data: %s\n\n" % json.dumps(document).encode() for document in documents)


def test_several_choices_must_all_finish():
    reading = StreamScanner(APIS["chat"], choices=2)
    scan(reading, [events(chat({"content": "a"}), chat({}, "stop"))])
    assert not reading.complete


def test_a_last_event_needs_no_blank_line_but_half_of_one_is_dropped():
    start = events(chat({"content": "a"}))
    whole, half = StreamScanner(APIS["chat"]), StreamScanner(APIS["chat"])
    assert (scan(whole, [start + b"data: [DONE]"]), whole.complete) == (start + b"data: [DONE]", True)
    assert (scan(half, [start + b'data: {"choi']), half.complete) == (start, False)


@pytest.mark.parametrize("error", [{"code": "x", "message": "boom"}, {"detail": "boom"}, {"type": "error"}])
def test_an_error_without_the_usual_wrapping_is_still_one(error):
    reading = StreamScanner(APIS["chat"])
    scan(reading, [events(chat({"content": "a"})), events(error) + b"data: [DONE]\n\n"])
    assert (reading.complete, json.loads(reading.state.error)) == (False, error)


@pytest.mark.parametrize(("choice", "answers"), [({"message": {"content": ""}}, True), ({}, False)])
def test_a_whole_reply_needs_a_message_and_may_have_null_extras(choice, answers):
    reading, reply = Scanner(APIS["chat"]), {"choices": [choice | {"finish_reason": "stop"}]}
    scan(reading, [json.dumps(reply | {"base_resp": None, "x_groq": None}).encode()])
    assert reading.complete == answers


def test_an_endless_line_is_given_up_on(monkeypatch):
    monkeypatch.setattr(scanner.StreamScanner, "max_event", 100)
    with pytest.raises(TooLarge):
        scan(StreamScanner(APIS["chat"]), [b"data: ", *[b"x" * 40] * 3])


@pytest.mark.parametrize("words_an_event", [1, 20])
def test_a_cut_streams_output_is_estimated_from_its_text(words_an_event):
    reading = StreamScanner(APIS["chat"])
    scan(reading, [events(chat({"content": "the " * words_an_event}))] * 50)
    assert reading.output_estimate() == pytest.approx(50 * words_an_event, rel=0.1)


PLAIN = {"prompt_tokens": 100, "completion_tokens": 10}
USAGE_SHAPES = {
    "own chunk": ({"choices": [], "usage": PLAIN}, Usage(100, 10)),
    "groq": (chat({}, "stop") | {"x_groq": {"usage": PLAIN}}, Usage(100, 10)),
    "in the choice": ({"choices": [{"delta": {}, "finish_reason": "stop", "usage": PLAIN}]}, Usage(100, 10)),
    "deepseek counts the cache twice": (
        {"usage": PLAIN | {"prompt_cache_hit_tokens": 60, "prompt_tokens_details": {"cached_tokens": 60}}},
        Usage(100, 10, cached=60),
    ),
    "reasoning only in the total": ({"usage": PLAIN | {"total_tokens": 150}}, Usage(100, 50, reasoning=40)),
    "nonsense": ({"usage": {"prompt_tokens": -5, "completion_tokens": "many"}}, None),
}


@pytest.mark.parametrize("shape", USAGE_SHAPES)
def test_usage_is_found_wherever_a_provider_puts_it(shape):
    chunk, usage = USAGE_SHAPES[shape]
    reading = StreamScanner(APIS["chat"])
    scan(reading, [events(chat({"content": "a"})), events(chat({}, "stop")), events(chunk)])
    assert reading.state.usage == usage


@given(st.lists(st.sampled_from([b"\n", b"\r", b"a"]), max_size=9).map(b"".join), st.integers(0, 3))
def test_an_event_ends_at_its_first_blank_line(events, start):
    blank_line = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}").search(events, start)
    assert sse.event_end(events, start) == (blank_line.end() if blank_line else len(events))


@given(st.lists(st.sampled_from([b"\n", b"\n\n", b"data:", b"data: ", b"id: 1", b" a ", BOM_UTF8])).map(b"".join))
def test_a_large_stream_is_split_as_a_small_one_is(stream):
    def split():
        return sse.data_of(stream), sse.split_events(stream), sse.data_from(stream, re.compile(b"a "))

    expected = split()
    with patch.object(sse, "LARGE", 0), patch.object(slices, "SLICE_BYTES", 4):
        assert split() == expected


def test_a_dense_reply_is_read_in_steps_and_goes_on_whole():
    choice = {"message": {"content": "Hi \ud83d"}, "logprobs": {"content": [{"token": "Hi"}]}, "finish_reason": "stop"}
    reply = b" " + json.dumps({"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": 3}}).encode()
    reader = Scanner(APIS["chat"])
    reader.feed(reply)
    with patch.object(jsontext, "LARGE", 0), patch.object(json_steps, "STEP_BYTES", 32):
        assert reader.finish() == reply
    assert (reader.state.usage.input, reader.state.usage.output) == (5, 3)
    assert json.loads(bytes(reader.state.usage_report["choices"][0]["logprobs"])) == choice["logprobs"]
