import copy
import json
import re

import pytest

from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps, loads
from gateway.core.surrogates import unmask_surrogates
from tests.apis.test_compat import without_foreign
from tests.apis.translation.samples import DIRECTIONS, SCHEMA, TOOLS, chat_stream, events, model, request, translate

every_direction = pytest.mark.parametrize(("source", "target"), DIRECTIONS)
CACHED = {"cache_control": {"type": "ephemeral"}}
CLAUDE_CODE = {
    "model": "role",
    "max_tokens": 32000,
    "system": [{"type": "text", "text": "You are a coding agent.", **CACHED}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
                {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "No", "is_error": True, **CACHED}],
        },
    ],
    "tools": [{"name": "weather", "input_schema": SCHEMA, "input_examples": [{"city": "Lima"}], **CACHED}],
    "metadata": {"user_id": "u" * 150},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "max"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
}
CODEX = {
    "model": "role",
    "instructions": "You are a coding agent.",
    "input": [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be careful."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAAA"},
        {"type": "custom_tool_call", "call_id": "call_1", "name": "apply_patch", "input": "*** Begin Patch"},
        {"type": "custom_tool_call_output", "call_id": "call_1", "output": "Done"},
    ],
    "tools": [
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "syntax": "lark", "definition": "x"}},
        {"type": "namespace", "name": "mcp", "description": "More.", "tools": TOOLS["responses"]},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread",
    "text": {"verbosity": "low"},
    "client_metadata": {"turn": "1"},
}
CLAUDE_CODE_HINTS = {"cache_control", "context_management", "input_examples", "is_error", "metadata", "reasoning"}
CODEX_HINTS = {
    *("client_metadata", "include", "prompt_cache_key", "reasoning", "reasoning_summary", "store", "verbosity"),
    "tool_grammar",
}


def call(name, arguments, index=0, id="call_0"):
    return {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}


def more(arguments, index=0):
    return {"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}


def whole(delta, finish="stop"):
    return json.dumps({"choices": [{"message": delta, "finish_reason": finish}]}).encode()


def from_chat(source, stream, body=None):
    translation = translate(source, "chat", body or request(source), model())
    return events(translation.feed(stream) + translation.finish())


@pytest.mark.parametrize(
    ("source", "target", "body", "hints"),
    [
        ("messages", "chat", CLAUDE_CODE, CLAUDE_CODE_HINTS),
        ("messages", "responses", CLAUDE_CODE, CLAUDE_CODE_HINTS),
        ("responses", "chat", CODEX, CODEX_HINTS),
        ("responses", "messages", CODEX, CODEX_HINTS),
    ],
)
def test_the_coding_agents_hints_are_dropped_and_named(source, target, body, hints):
    before = copy.deepcopy(body)
    translation = translate(source, target, body, model(), fit=False)
    assert set(translation.dropped) == hints
    sent = json.dumps(translation.request)
    for private in (
        *hints - {"reasoning", "store", "include"},
        "thinking_blocks",
        "provider_specific",
        "gAAAA",
        "c2ln",
    ):
        assert private not in sent
    assert "You are a coding agent." in sent
    assert body == before


@every_direction
def test_unknown_fields_are_named_safely(source, target):
    translation = translate(source, target, request(source, **{"api_base": "x", "a\r\nb": 1}), model("their-id"))
    assert translation.dropped == ["api_base", "unknown_field"]
    assert translation.request["model"] == "their-id"
    assert "api_base" not in translation.request


@every_direction
@pytest.mark.parametrize("turns", [None, 7, [], ["private"], [{"role": "user", "content": 7}], [{"role": "private"}]])
def test_a_malformed_body_is_refused_without_being_quoted(source, target, turns):
    with pytest.raises(GatewayError) as refused:
        translate(source, target, {"input": turns, "messages": turns}, model())
    assert (refused.value.status, refused.value.code) == (400, "invalid_request")
    assert "private" not in refused.value.message


@every_direction
def test_a_forced_tool_stays_forced(source, target):
    forced = {
        "chat": {"type": "function", "function": {"name": "weather"}},
        "responses": {"type": "function", "name": "weather"},
        "messages": {"type": "tool", "name": "weather"},
    }
    body = request(source, tools=TOOLS[source], tool_choice=forced[source])
    assert translate(source, target, body, model()).request["tool_choice"] == forced[target]


@pytest.mark.parametrize(
    ("fields", "expected", "dropped"),
    [
        ({}, {"max_tokens": 4096}, []),
        ({"max_completion_tokens": 9}, {"max_tokens": 9}, []),
        ({"temperature": 0.5, "top_p": 0.5}, {"temperature": 0.5, "top_p": None}, ["top_p"]),
        ({"temperature": 1.5}, {"temperature": None}, ["temperature"]),
        ({"reasoning_effort": "low", "max_tokens": 100}, {"thinking": None}, ["reasoning"]),
        ({"reasoning_effort": "odd"}, {"thinking": None}, ["reasoning"]),
        ({"reasoning_effort": "low", "temperature": 0}, {"temperature": None}, ["temperature"]),
        (
            {"reasoning_effort": "high"},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
            ["budget_tokens=2048"],
        ),
        (
            {"reasoning_effort": "low", "tools": TOOLS["chat"], "tool_choice": "required"},
            {"thinking": None},
            ["reasoning"],
        ),
    ],
)
def test_settings_are_fitted_to_what_anthropic_accepts(fields, expected, dropped):
    translation = translate("chat", "messages", request("chat", **fields), model())
    assert {name: translation.request.get(name) for name in expected} == expected
    assert translation.dropped == dropped


def test_an_output_limit_that_had_to_be_invented_is_reported():
    assert translate("chat", "messages", request("chat"), model(max_output=None)).dropped == ["max_tokens=4096"]


def test_a_model_with_native_schemas_gets_one_but_not_for_any_json():
    claude = model("claude-sonnet-4-5", max_output=64000, native_schema=True)
    schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    sent = translate("chat", "messages", request("chat", response_format=schema), claude).request
    assert (sent["output_config"]["format"]["schema"], sent["max_tokens"]) == (SCHEMA, 64000)
    sent = translate("chat", "messages", request("chat", response_format={"type": "json_object"}), claude).request
    assert sent["tools"][0]["input_schema"]["additionalProperties"] is True


@pytest.mark.parametrize("source", ["responses", "messages"])
def test_the_terminator_waits_for_finish(source):
    translation = translate(source, "chat", request(source), model())
    before = translation.feed(b": ping\n\n" + chat_stream({"content": "Hi"}) + b"data: [DONE]\n\n")
    terminator = {"responses": b"response.completed", "messages": b"message_stop"}[source]
    assert b'"Hi"' in before
    assert terminator not in before
    assert terminator in translation.finish()


def test_a_chat_caller_gets_no_usage_chunk_unless_it_asked():
    translation = translate("chat", "messages", request("chat", stream=True), model())
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
    assert translation.feed(b"data: %s\n\n" % dumps(ending)) == b""
    assert [chunk["choices"][0]["finish_reason"] for chunk in events(translation.finish())] == [None, "stop"]


@pytest.mark.parametrize(
    "deltas",
    [
        [call("f", '{"a"'), call("g", '{"b"', 1, "call_1"), more(":1}"), {"content": "!"}, more(":2}", 1)],
        [call("f", '{"a":1}'), call("g", '{"b":2}', 0, "call_1")],
        [call("f", '{"a"'), call("f", ":1}"), call("g", {"b": 2}, 1, None)],
        [
            {
                "content": "So",
                "tool_calls": call("f", '{"a":1}')["tool_calls"] + call("g", '{"b":2}', 1, "x")["tool_calls"],
            }
        ],
    ],
    ids=["interleaved", "one index", "repeated or missing id", "one chunk"],
)
def test_every_way_of_streaming_calls_gives_the_same_calls(deltas):
    output = from_chat("responses", chat_stream(*deltas))[-1]["response"]["output"]
    calls = [(item["name"], item["arguments"]) for item in output if item["type"] == "function_call"]
    assert calls == [("f", '{"a":1}'), ("g", '{"b":2}')]

    said = from_chat("messages", chat_stream(*deltas))
    blocks = [(event["index"], event["content_block"].get("name")) for event in said if "content_block" in event]
    parts = [
        (event["index"], event["delta"].get("partial_json", ""))
        for event in said
        if "index" in event and "delta" in event
    ]
    assert [(name, "".join(part for at, part in parts if at == index)) for index, name in blocks if name] == calls
    assert said[-2]["delta"]["stop_reason"] == "tool_use"


def test_a_long_stream_ends_with_all_of_its_text():
    words = [f"{number} " for number in range(700)]
    stream = chat_stream({"content": "A"}, {"reasoning": "late"}, *({"content": word} for word in words))
    said = from_chat("responses", stream)
    first, thought, rest = said[-1]["response"]["output"]
    deltas = "".join(event["delta"] for event in said if event["type"] == "response.output_text.delta")
    assert first["content"][0]["text"] + rest["content"][0]["text"] == deltas == "A" + "".join(words)
    assert thought["summary"][0]["text"] == "late"


def test_custom_and_namespaced_calls_come_back_as_they_were_declared():
    sent = translate("responses", "chat", CODEX, model()).request["tools"]
    patch, weather = (tool["function"]["name"] for tool in sent)
    deltas = [call(patch, '{"content":'), more('"*** Patch"}'), call(weather, "", 1, "call_1")]
    streamed = from_chat("responses", chat_stream(*deltas), CODEX)
    both = call(patch, '{"content":"*** Patch"}')["tool_calls"] + deltas[2]["tool_calls"]
    unstreamed = json.loads(translate("responses", "chat", CODEX, model()).reply(whole({"tool_calls": both})))
    for custom, function in (streamed[-1]["response"]["output"], unstreamed["output"]):
        assert (custom["type"], custom["input"]) == ("custom_tool_call", "*** Patch")
        assert (function["namespace"], function["name"], function["arguments"]) == ("mcp", "weather", "{}")
    assert [event["delta"] for event in streamed if "delta" in event] == ["{}"]


def test_half_a_call_is_never_made_whole():
    half = call("weather", '{"city": "Os')
    with pytest.raises(ValueError, match="cannot be translated"):
        translate("messages", "chat", request("messages"), model()).reply(whole(half, "tool_calls"))
    with pytest.raises(ValueError, match="cannot be translated"):
        from_chat("messages", chat_stream(half, finish="tool_calls"))
    cut = json.loads(translate("messages", "chat", request("messages"), model()).reply(whole(half, "length")))
    assert (cut["content"], cut["stop_reason"]) == ([], "max_tokens")
    response = from_chat("responses", chat_stream(half, finish="length"))[-1]["response"]
    assert (response["status"], response["output"][0]["status"]) == ("incomplete", "incomplete")


@every_direction
@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}"])
def test_a_reply_that_is_not_one_raises(source, target, body):
    with pytest.raises(ValueError, match="cannot be translated"):
        translate(source, target, request(source), model()).reply(body)


def test_ids_are_unique_and_one_callers_call_never_reaches_another():
    replies = [
        json.loads(translate("responses", "chat", request("responses"), model()).reply(whole(call("f", '{"pin":1}'))))
        for _ in range(2)
    ]
    ids = [holder["id"] for reply in replies for holder in (reply, *reply["output"])]
    assert len(set(ids)) == 4
    assert max(map(len, ids)) <= 40
    guess = {"input": [{"type": "function_call_output", "call_id": "call_0", "output": "?"}]}
    assert "pin" not in json.dumps(translate("responses", "chat", guess, model()).request)


@every_direction
def test_half_an_emoji_passes(source, target):
    body = loads(json.dumps(request(source, "cut \ud83d")).encode())
    assert rb"cut \ud83d" in unmask_surrogates(dumps(translate(source, target, body, model()).request))
    if target == "chat":
        assert rb"cut \ud83d" in translate(source, target, body, model()).reply(whole({"content": "cut \ud83d"}))


def test_a_call_that_arrives_whole_in_its_opening_event_keeps_its_input():
    block = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
    stream = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_stop", "index": 0},
    ]
    translation = translate("responses", "messages", request("responses"), model())
    translation.feed(b"".join(b"data: %s\n\n" % dumps(event) for event in stream))
    assert events(translation.finish())[-1]["response"]["output"][0]["arguments"] == '{"city":"Oslo"}'


def test_a_tool_name_too_long_for_chat_comes_back_whole():
    body = request("messages", tools=[{"name": "n" * 100, "input_schema": SCHEMA}])
    short = translate("messages", "chat", body, model()).request["tools"][0]["function"]["name"]
    assert len(short) <= 64
    assert from_chat("messages", chat_stream(call(short, "{}")), body)[1]["content_block"]["name"] == "n" * 100


def test_cache_marks_and_signed_thinking_are_kept_for_providers_that_litellm_calls():
    bedrock = model()
    bedrock.provider.through_litellm["chat"] = "bedrock"
    sent = json.dumps(translate("messages", "chat", CLAUDE_CODE, bedrock).request)
    assert (sent.count("cache_control"), sent.count("c2ln")) == (3, 1)


def streamed(source, target, *said):
    translation = translate(source, target, request(source, stream=True), model())
    return events(translation.feed(b"".join(b"data: %s\n\n" % dumps(event) for event in said)) + translation.finish())


def spoken(chunks):
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    functions = [call["function"] for delta in deltas for call in delta.get("tool_calls", ())]
    return (
        "".join(delta.get("content", "") for delta in deltas),
        "".join(function.get("name", "") + function["arguments"] for function in functions),
    )


@pytest.mark.parametrize("with_deltas", [False, True])
@pytest.mark.parametrize("where", ["items", "response", "both"])
def test_what_a_responses_stream_gives_only_whole_arrives_once(where, with_deltas):
    output = [
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]},
        *({"type": "function_call", "call_id": name, "name": name, "arguments": '{"x":1}'} for name in "ab"),
    ]
    said = [{"type": "response.output_text.delta", "delta": "Hi"}] * with_deltas
    if where != "response":
        said += [{"type": "response.output_item.done", "output_index": n, "item": it} for n, it in enumerate(output)]
    said.append({"type": "response.completed", "response": {"output": [] if where == "items" else output}})
    chunks = streamed("chat", "responses", *said)
    assert spoken(chunks) == ("Hi", 'a{"x":1}b{"x":1}')
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


def test_a_tools_name_may_follow_its_id_but_must_come():
    early = call(None, '{"x"', id="call_7")
    item = from_chat("responses", chat_stream(early, call("a", ":1}", id=None)))[-1]["response"]["output"][0]
    assert (item["call_id"], item["name"], item["arguments"]) == ("call_7", "a", '{"x":1}')
    with pytest.raises(ValueError, match="cannot be translated"):
        from_chat("responses", chat_stream(early))


def test_a_messages_provider_may_leave_out_what_is_empty():
    reply = translate("chat", "messages", request("chat"), model()).reply(b'{"content":[{"type":"text","text":"Hi"}]}')
    assert loads(reply)["choices"][0]["message"]["content"] == "Hi"
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
    assert spoken(streamed("chat", "messages", start, delta)) == ("Hi", "")


@pytest.mark.parametrize(
    ("choice", "sent_choice", "offered"),
    [
        (None, {"type": "any"}, 2),
        ("auto", {"type": "any"}, 2),
        ("required", {"type": "any"}, 1),
        ({"type": "function", "function": {"name": "weather"}}, {"type": "tool", "name": "weather"}, 1),
        ("none", {"type": "tool", "name": "json_tool_call"}, 2),
    ],
)
def test_a_schema_sent_as_a_tool_leaves_the_callers_tools_callable(choice, sent_choice, offered):
    schema = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    body = request("chat", tools=TOOLS["chat"], tool_choice=choice, response_format=schema)
    translation = translate("chat", "messages", body, model())
    assert (translation.request["tool_choice"], len(translation.request["tools"])) == (sent_choice, offered)
    use = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}}
    reply = loads(translation.reply(dumps({"content": [use], "stop_reason": "tool_use"})))
    assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "weather"


@pytest.mark.parametrize(("target", "ids"), [("messages", ["a.0", "a:0"]), ("responses", ["a" * 65, "a" * 66])])
def test_tool_ids_that_an_api_refuses_are_hashed_apart_and_reported(target, ids):
    body = request("chat")
    body["messages"] += [
        {"role": "assistant", "tool_calls": [call("weather", "{}", id=id)["tool_calls"][0] for id in ids]},
        *({"role": "tool", "tool_call_id": id, "content": "Rain"} for id in ids),
    ]
    translation = translate("chat", target, body, model())
    sent = re.findall(r'id": "(call_\w{24})"', json.dumps(translation.request))
    assert (len(set(sent)), sent[:2], translation.dropped) == (2, sent[2:], ["tool_call_ids"])


def test_a_plain_chat_server_is_not_sent_the_developer_role():
    system, user, *_ = translate("responses", "chat", CODEX, model()).request["messages"]
    assert (system, user["role"]) == ({"role": "system", "content": "You are a coding agent.\n\nBe careful."}, "user")


@pytest.mark.parametrize("text", [None, "Looking."])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("source", ["responses", "messages"])
def test_geminis_signature_comes_back_on_its_call(source, stream, text):
    gemini = model(type="gemini")
    signed, body = {"google": {"thought_signature": "c2ln+/=="}}, request(source)
    calls = {"tool_calls": [call("weather", "{}")["tool_calls"][0] | {"extra_content": signed}]}
    if stream:
        said = from_chat(source, chat_stream({"content": text}, calls))
        blocks = [event["content_block"] for event in said if "content_block" in event]
        reply = said[-1].get("response") or {"content": blocks}
    else:
        reply = loads(translate(source, "chat", body, gemini).reply(whole({"content": text, **calls})))
    if source == "responses":
        body["input"] += [*reply["output"], {"type": "function_call_output", "call_id": "call_0", "output": "Rain"}]
    else:
        result = {"type": "tool_result", "tool_use_id": "call_0", "content": "Rain"}
        body["messages"] += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
        assert "gemini" not in json.dumps(without_foreign("messages", body, 1 << 20)[0]["messages"])
    again = translate(source, "chat", body, gemini)
    assert (again.request["messages"][-2]["tool_calls"][0]["extra_content"], again.dropped) == (signed, [])
