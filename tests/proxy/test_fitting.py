"""Calls that were written for one model, served by another that is as strict as the real one."""

import pytest

from gateway.sim import Answer, ToolCall
from tests.apis.test_settings import TOOLS, USER, budget
from tests.harness import STREAMING_APIS

STRICT = {
    "gpt-5-mini": "openai",
    "gpt-5.5": "openai",
    "gpt-5.6": "openai",
    "gpt-6-astra": "openai",
    "claude-haiku-4-5": "anthropic",
    "claude-sonnet-4-6": "anthropic",
    "claude-opus-4-7": "anthropic",
    "claude-sonnet-5-5": "anthropic",
}
HINTS = {
    "chat": {"temperature": 0.2, "top_p": 0.5, "reasoning_effort": "xhigh"},
    "responses": {"temperature": 0.2, "top_p": 0.5, "reasoning": {"effort": "minimal"}},
    "messages": {"temperature": 0.2, "top_p": 0.5, "max_tokens": 8000, **budget(2000)},
}

both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    address = {"base_url": module_sim.url, "keys": ["k"]}
    providers = {kind: {"type": kind, **address} for kind in ("openai", "anthropic")}
    providers["own"] = {**address, "profile": {"refused": ["seed"], "sampling": "never"}}
    models = {name: {"provider": kind} for name, kind in STRICT.items()}
    models["small"] = {"provider": "own", "context": 32768, "profile": {"sampling": "always", "efforts": ["low"]}}
    roles = {name: {"chain": [name]} for name in models}
    roles["prefill"] = {"chain": ["claude-sonnet-4-6", "claude-haiku-4-5"]}
    roles["thoughtful"] = {"chain": ["gpt-5.5"], "effort": "max"}
    return start_module_gateway({"providers": providers, "models": models, "roles": roles})


@pytest.fixture
def sim(module_sim):
    module_sim.reset()
    for name, kind in STRICT.items():
        module_sim.strict(name, like=kind)
    return module_sim


@both_ways
@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("model", STRICT)
def test_hints_for_another_model_are_taken_at_the_first_attempt(gateway, sim, model, api, stream):
    reply = gateway.call(api, model, stream=stream, **HINTS[api])
    assert (reply.status, len(sim.seen())) == (200, 1), reply
    assert reply.text
    assert "temperature" in reply.headers["X-Gateway-Adjusted"]


@both_ways
@pytest.mark.parametrize(
    ("role", "more", "api"),
    [
        ("gpt-5.6", {}, "responses"),
        ("gpt-5.6", {"reasoning_effort": "none"}, "chat"),
        ("gpt-5.6", {"n": 2}, "chat"),
        ("gpt-5.5", {}, "chat"),
        ("gpt-5.5", {"reasoning_effort": "low"}, "responses"),
        ("thoughtful", {}, "responses"),
        ("gpt-6-astra", {"reasoning_effort": "none"}, "responses"),
    ],
)
def test_a_chat_call_with_tools_goes_to_the_api_that_takes_it(gateway, sim, role, more, api, stream):
    reply = gateway.call("chat", role, stream=stream, tools=TOOLS["chat"], **more)
    assert reply.status == 200, reply
    assert [seen.api for seen in sim.seen()] == [api]
    assert ("api=responses" in reply.headers.get("X-Gateway-Adjusted", "")) == (api == "responses")


def test_a_model_is_skipped_if_neither_api_would_do(gateway, sim):
    reply = gateway.call("chat", "gpt-6-astra", tools=TOOLS["chat"], n=2)
    assert (reply.code, sim.seen()) == ("no_eligible_model", [])
    assert "takes tools only on Responses" in reply.error["message"]


@both_ways
@pytest.mark.parametrize("api", STREAMING_APIS)
def test_a_prefill_goes_to_the_first_model_that_takes_one(gateway, sim, api, stream):
    turns = {"input" if api == "responses" else "messages": [USER, {"role": "assistant", "content": "{"}]}
    assert gateway.call(api, "prefill", stream=stream, **turns).model == "claude-haiku-4-5"
    assert [seen.model for seen in sim.seen()] == ["claude-haiku-4-5"]


def test_a_turn_that_a_hosted_tool_paused_is_no_prefill(gateway, sim):
    paused = {
        "role": "assistant",
        "content": [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}],
    }
    assert (
        gateway.call("messages", "prefill", messages=[{"role": "user", "content": "Search"}, paused]).model
        == "claude-sonnet-4-6"
    )


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}, "has free keys"),
        (
            {"tools": TOOLS["messages"], "messages": [USER, {"role": "system", "content": [{"type": "tool_removal"}]}]},
            "no change of tools",
        ),
    ],
)
def test_a_model_is_skipped_where_fitting_would_change_the_meaning(gateway, sim, asked, why):
    reply = gateway.call("messages", "claude-haiku-4-5", **asked)
    assert (why in reply.error["message"], sim.seen()) == (True, [])


@both_ways
def test_a_model_that_cannot_be_forced_may_still_make_the_call(gateway, sim, stream):
    sim.script("claude-sonnet-5-5", Answer(tools=[ToolCall()]))
    forced = {"tools": TOOLS["messages"], "tool_choice": {"type": "any"}}
    reply = gateway.call("messages", "claude-sonnet-5-5", stream=stream, **forced)
    assert (reply.status, reply.headers["X-Gateway-Adjusted"]) == (200, "tool_choice=auto")


@both_ways
@pytest.mark.parametrize("api", STREAMING_APIS)
def test_an_answer_without_the_forced_call_fails(gateway, sim, api, stream):
    sim.script("claude-sonnet-5-5", Answer("No call."))
    choice = {"type": "any"} if api == "messages" else "required"
    reply = gateway.call(api, "claude-sonnet-5-5", stream=stream, tools=TOOLS[api], tool_choice=choice)
    assert sim.seen()[0].body["tool_choice"] == {"type": "auto"}
    assert reply.error
    gateway.admin("/health/reset", "POST", {})


@both_ways
@pytest.mark.parametrize(("api", "field"), [("chat", "stop"), ("messages", "stop_sequences")])
def test_the_text_ends_at_a_stop_that_the_model_refuses(gateway, sim, api, field, stream):
    sim.script("gpt-5-mini", Answer("one two END three"))
    reply = gateway.call(api, "gpt-5-mini", stream=stream, **{field: ["END"]})
    assert (reply.text, "stop_enforced" in reply.headers["X-Gateway-Adjusted"]) == ("one two ", True)


def test_what_needs_thinking_goes_when_thinking_does(gateway, sim):
    asked = {"thinking": {"type": "adaptive"}, "context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
    reply = gateway.call("messages", "claude-haiku-4-5", **asked)
    assert (reply.status, reply.headers["X-Gateway-Adjusted"]) == (200, "thinking_off")


def test_effort_none_turns_off_a_claude_that_thinks_by_default(gateway, sim):
    assert gateway.call("chat", "claude-sonnet-5-5", reasoning_effort="none").status == 200
    assert sim.seen()[0].body["thinking"] == {"type": "between_tools"}


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_limit_is_lowered_to_what_the_window_has_room_for(gateway, sim, api):
    reply = gateway.call(api, "small", max_tokens=32000, messages=[{"role": "user", "content": "word " * 4000}])
    limit = sim.seen()[0].body["max_tokens"]
    assert 20_000 < limit < 32768 - 5000
    assert f"max_tokens={limit}" in reply.headers["X-Gateway-Adjusted"]


def test_a_models_profile_setting_stands_over_its_providers(gateway, sim):
    reply = gateway.call("chat", "small", seed=1, temperature=0, reasoning_effort="high")
    body = sim.seen()[0].body
    assert ("seed" in body, body["temperature"], body["reasoning_effort"]) == (False, 0, "low")
    assert set(reply.headers["X-Gateway-Adjusted"].replace(",", " ").split()) == {"effort=low", "seed_dropped"}
