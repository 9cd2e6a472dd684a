"""Replies that are slow to begin, broken in the middle, or in another encoding than was asked for."""

import base64
import json
import struct

import openai
import pytest

from gateway import sim as steps
from gateway.sim import TEXT, Answer, Raw, ToolCall, Usage
from tests.harness import STREAMING_APIS

ROLES = {
    "plain": {},
    "buffered": {"stream": "buffered"},
    "enforced": {"contract": "enforce"},
    "strict": {"timeouts": {"first_token": 0.3, "idle": 0.3}},
    "keepalive": {"keepalive": 0.05, "timeouts": {"first_token": 0.3}},
}
TOOL = {
    "chat": {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}},
    "responses": {"type": "function", "name": "f", "parameters": {"type": "object"}},
    "messages": {"name": "f", "input_schema": {"type": "object"}},
}


@pytest.fixture(scope="module")
def running(module_sim, start_module_gateway):
    providers, models, roles = {}, {}, {}
    for api in (*STREAMING_APIS, "embeddings"):
        providers[api] = {"base_url": module_sim.url, "apis": [api], "keys": ["a-provider-key"]}
        models |= {f"{name}-{api}": {"provider": api, "id": name} for name in "ab"}
        roles |= {f"{role}-{api}": {"chain": [f"a-{api}", f"b-{api}"], **options} for role, options in ROLES.items()}
        models[f"unforced-{api}"] = {"provider": api, "id": "unforced", "profile": {"required_tool": "never"}}
        roles[f"unforced-{api}"] = {"chain": [f"unforced-{api}", f"b-{api}"], "retries": 2}
    return start_module_gateway({"providers": providers, "models": models, "roles": roles, "defaults": {"retries": 0}})


@pytest.fixture
def gateway(running, module_sim):
    module_sim.reset()
    running.admin("/health/reset", "POST", {})
    return running


def outcomes(gateway, reply):
    return [attempt["outcome"] for attempt in gateway.trace(reply)["attempts"]]


def good_events(gateway, api):
    """The events of a sound stream, each with its blank line."""
    return [event + b"\n\n" for event in gateway.call(api, f"plain-{api}", stream=True).raw.split(b"\n\n")[:-1]]


@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("role", ["buffered", "enforced"])
@pytest.mark.parametrize(
    "line", [b'data: {"choices": [{"del\n\n', b"data: oops\n\n", b"data: 7\n\n", b"<h1>Bad Gateway</h1>\n\n", b"oops\n"]
)
def test_a_held_stream_with_a_line_that_is_not_json_falls_back(gateway, module_sim, api, role, line):
    events = good_events(gateway, api)
    events.insert(len(events) // 2, line)
    module_sim.script("a", Raw(b"".join(events)))
    reply = gateway.call(api, f"{role}-{api}", stream=True, tools=[TOOL[api]])
    assert (reply.model, outcomes(gateway, reply)) == (f"b-{api}", ["server_error", "ok"])
    assert line not in reply.raw


@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_a_held_stream_may_have_all_that_the_framing_allows(gateway, module_sim, api, ending):
    events = good_events(gateway, api)
    events.insert(len(events) // 2, b': note\n\nid: 1\nretry: 5\ndata:\n\n\ndata: {"half":\ndata: "\\ud83d"}\n\n')
    stream = b"".join(events).replace(b"\n", ending)
    module_sim.script("a", Raw(stream, split=41))
    reply = gateway.call(api, f"buffered-{api}", stream=True)
    assert (reply.model, reply.raw) == (f"a-{api}", stream)


def with_thinking(gateway, api):
    """A stream in two parts, of which the first ends by opening an empty block of reasoning."""
    opener = {
        "messages": {"type": "content_block_start", "index": 9, "content_block": {"type": "thinking", "thinking": ""}},
        "responses": {"type": "response.output_item.added", "item": {"type": "reasoning", "id": "rs_1", "summary": []}},
    }[api]
    first, *rest = good_events(gateway, api)
    first += f"event: {opener['type']}\ndata: {json.dumps(opener)}\n\n".encode()
    return first, b"".join(rest)


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_model_that_thinks_in_silence_can_still_be_replaced(gateway, module_sim, api):
    opening, _ = with_thinking(gateway, api)
    module_sim.script("a", Raw(opening, then="keepalives"))
    reply = gateway.call(api, f"strict-{api}", stream=True)
    assert (reply.text, outcomes(gateway, reply)) == (TEXT, ["timeout", "ok"])
    assert gateway.trace(reply)["attempts"][0]["duration_ms"] > 1400  # the long limit, and not `first_token`


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_model_that_thinks_is_not_slow(sim, gateway, start_gateway, api):
    sim.script("a", Raw(b"".join(with_thinking(gateway, api)), delay=0.01))
    sim.script("b", Answer(delay=0.01))
    settings = {
        "providers": {"p": {"base_url": sim.url, "apis": [api], "keys": ["a-provider-key"]}},
        "models": {name: {"provider": "p", "id": name} for name in "abc"},
        "roles": {"thinks": {"chain": ["a", "c"]}, "dawdles": {"chain": ["b", "c"]}},
        "health": {"slow": 0.001},
    }
    own = start_gateway(settings)
    for role, model in ("thinks", "a"), ("dawdles", "c"):
        assert [own.call(api, role, stream=True).model for _ in range(21)][-1] == model


@pytest.mark.parametrize("target", STREAMING_APIS)
@pytest.mark.parametrize(
    "fault", [steps.CUT, steps.ERROR_AFTER_CONTENT, Answer(after="content", then="abort", pace=0.01)]
)
@pytest.mark.parametrize("headers", [{}, {"originator": "codex_cli_rs"}])
def test_a_cut_response_keeps_its_id_and_its_numbering(gateway, module_sim, target, fault, headers):
    module_sim.script("a", fault)
    events = gateway.call("responses", f"plain-{target}", stream=True, headers=headers).events
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    created, failed = events[0]["response"], events[-1]["response"]
    assert (failed["status"], failed["error"]["code"]) == ("failed", "server_error")
    assert all(failed[name] == created[name] for name in ("id", "model", "created_at"))


def test_a_response_that_is_too_long_to_copy_keeps_them_too(gateway, module_sim):
    module_sim.script("a", Answer("x" * 32_768, events=2, repeat=1100, after="content", then="abort"))
    events = gateway.call("responses", "plain-responses", stream=True).events
    assert events[-1]["response"]["id"] == events[0]["response"]["id"]
    assert events[-2]["sequence_number"] == events[-3]["sequence_number"] + 1


def test_a_response_that_never_began_has_an_id_of_its_own(gateway, module_sim):
    module_sim.script("a", steps.SILENCE)
    module_sim.script("b", steps.Error(500))
    first, second = (gateway.call("responses", "keepalive-responses", stream=True).events for _ in range(2))
    assert [event["sequence_number"] for event in first] == [0, 1, 2]
    assert first[0]["response"]["id"] == first[2]["response"]["id"] != second[0]["response"]["id"]


VECTORS = [[0.5, -1.25, 3.0], [1.0, 2.0, 0.0]]
PACKED = [base64.b64encode(struct.pack("<3f", *vector)).decode() for vector in VECTORS]


def embeddings(vectors):
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return Raw(json.dumps({"object": "list", "data": data, "model": "a", "usage": {"prompt_tokens": 2}}))


@pytest.mark.parametrize(
    ("asked", "given", "expected"),
    [
        ({"encoding_format": "base64"}, VECTORS, PACKED),
        ({"encoding_format": "float"}, PACKED, VECTORS),
        ({"encoding_format": "base64"}, PACKED, PACKED),
        ({"encoding_format": "base64", "output_dtype": "int8"}, [[1, 2]], [[1, 2]]),
        ({}, PACKED, PACKED),
    ],
)
def test_vectors_come_in_the_encoding_that_was_asked_for(gateway, module_sim, asked, given, expected):
    module_sim.script("a", embeddings(given))
    reply = gateway.call("embeddings", "plain-embeddings", input=["x", "y"], **asked)
    assert reply.json == json.loads(embeddings(expected).body)
    assert reply.headers["X-Gateway-Adjusted"] == (None if given == expected else "encoding_format_converted")


def test_the_sdk_reads_vectors_that_were_converted(gateway, module_sim):
    module_sim.script("a", embeddings(VECTORS))
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="x") as client:
        reply = client.embeddings.create(model="plain-embeddings", input=["x", "y"])
    assert [entry.embedding for entry in reply.data] == VECTORS


@pytest.mark.parametrize(("asked", "given"), [("base64", [["a"]]), ("base64", [[1.0], None]), ("float", ["AAA="])])
def test_vectors_that_cannot_be_converted_are_a_failure(gateway, module_sim, asked, given):
    module_sim.script("a", embeddings(given))
    reply = gateway.call("embeddings", "plain-embeddings", encoding_format=asked)
    assert (reply.status, reply.code) == (502, "server_error")


FORCED = {"chat": "required", "responses": "required", "messages": {"type": "any"}}


@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("target", STREAMING_APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_without_its_forced_call_is_billed_and_replaced(gateway, module_sim, api, target, stream):
    module_sim.script("unforced", Answer("I would rather not.", usage=Usage(70, 9), pace=0.002))
    module_sim.script("b", Answer(tools=[ToolCall("f", {})]))
    reply = gateway.call(api, f"unforced-{target}", stream=stream, tools=[TOOL[api]], tool_choice=FORCED[api])
    assert (reply.model, reply.text, reply.arguments) == (f"b-{target}", "", "{}")
    failed, _ = gateway.trace(reply)["attempts"]
    assert (failed["detail"], failed["input_tokens"], failed["output_tokens"]) == ("no_tool_call", 70, 9)
    assert not any(status["failures"] for status in gateway.admin("/health").json["data"])


def test_a_rejection_comes_as_it_was_although_the_reply_would_have_been_edited(gateway, module_sim):
    body = b'{"error": {"message": "No.", "code": "their_own"}}'
    module_sim.script("a", Raw(body, status=400))
    assert gateway.call("chat", "plain-chat", stream=True, tools=[TOOL["chat"]]).raw == body
