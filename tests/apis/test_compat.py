import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.apis.draft import Destination, Draft
from gateway.core.model import Model, Provider
from gateway.core.request import RequestFeatures
from gateway.providers.presets import PRESETS
from gateway.providers.profiles import profile_of
from tests.apis.bodies import body_of, sent

ALL_FOREIGN = 10**9
USER = {"role": "user", "content": "Hi"}
THINKING = {"type": "thinking", "thinking": "Hm", "signature": "signed"}
SIGNED = {"google": {"thought_signature": "signed"}}
BLANK = {"type": "text", "text": " "}
TEXT = {"type": "text", "text": "Hi"}


def fitted(preset, api, data, own_from=0, model_id="m", max_output=None):
    """The request as the provider gets it, and the notes."""
    provider = Provider(preset, "", (), {}, (), {}, {}, profile_of(preset, model_id))
    model = Model("m", provider, model_id, max_output=max_output, profile=provider.profile)
    body = body_of(api, data)
    draft = Draft(body)
    body.api.fit(draft, Destination(model=model, features=RequestFeatures(), own_from=own_from))
    request = sent(draft.body())
    assert request.pop("model") == model_id
    assert sent(body.edited({body.api.input_field: body.input}) if body.input else body) == data
    assert (request != data) == bool(draft.notes)
    assert all(re.fullmatch(r"[\w.=]+", note) for note in draft.notes)
    return request, draft.notes


def without_foreign(api, data, own_from):
    draft = Draft(body_of(api, data))
    draft.original.api.drop_foreign(draft, own_from)
    return sent(draft.body()), draft.notes


def chat_turn(call_id="call_1", call=None, **fields):
    calls = [{"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}, **(call or {})}]
    assistant = {"role": "assistant", "content": None, "tool_calls": calls, **fields}
    result = {"role": "tool", "tool_call_id": call_id, "content": "ok"}
    return {"messages": [USER, assistant, result], "tools": [{"type": "function", "function": {"name": "f"}}]}


def messages_turn(call_id="toolu_1", before=(), **fields):
    use = {"role": "assistant", "content": [*before, {"type": "tool_use", "id": call_id, "name": "f", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}]}
    return {"messages": [USER, use, result], **fields}


def responses_turn(call_id="call_1", reasoning_id="rs_1", item_id="fc_1"):
    return {
        "input": [
            USER,
            {"type": "reasoning", "id": reasoning_id, "summary": [], "encrypted_content": "sealed"},
            {"type": "function_call", "id": item_id, "call_id": call_id, "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": call_id, "output": "ok"},
        ]
    }


TURNS = {"chat": chat_turn, "messages": messages_turn, "responses": responses_turn}


@pytest.mark.parametrize("api", [*TURNS, "embeddings"])
def test_a_plain_server_gets_the_request_unchanged(api):
    data = chat_turn("odd id!" * 20, {"extra_content": SIGNED}, reasoning_content="Hm") | responses_turn("x" * 99, "1")
    data["messages"] += [{"role": "developer", "content": [BLANK]}, {"role": "assistant", "tool_calls": []}]
    data |= {"store": False, "max_tokens": 9, "max_completion_tokens": 9, "thinking": {"type": "enabled"}}
    assert fitted("", api, data) == (data, [])


@pytest.mark.parametrize(
    ("preset", "api", "valid"),
    [
        ("mistral", "chat", "[A-Za-z0-9]{9}"),
        ("openai", "chat", ".{1,40}"),
        ("azure", "responses", ".{1,64}"),
        ("anthropic", "messages", "[A-Za-z0-9_-]{1,64}"),
        ("bedrock", "chat", "[A-Za-z0-9_-]{1,64}"),
    ],
)
def test_a_tool_call_and_its_result_get_the_same_accepted_id(preset, api, valid):
    def ids(call_id):
        request, notes = fitted(preset, api, TURNS[api](call_id))
        return re.findall(r'"(?:call_id|tool_call_id|tool_use_id|id)": "(?!rs_|fc_)(.*?)"', json.dumps(request)), notes

    (call, result), notes = ids("functions.f:0" * 6)
    assert call == result
    assert re.fullmatch(valid, call)
    assert notes == ["tool_call_ids"]
    assert ids("functions.f:0" * 6)[0][0] == call != ids("functions.f:1" * 6)[0][0]
    assert ids("abcDEF123") == (["abcDEF123"] * 2, [])


@pytest.mark.parametrize("own_from", [0, ALL_FOREIGN])
def test_gemini_keeps_real_signatures_and_gets_a_stand_in_for_missing_ones(own_from):
    signed = chat_turn(call={"extra_content": SIGNED})
    signed["messages"][1]["tool_calls"].append({"id": "parallel", "type": "function"})
    signed["messages"].append({"role": "tool", "tool_call_id": "parallel", "content": "ok"})
    assert fitted("gemini", "chat", signed, own_from) == (signed, [])
    stand_in = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
    assert fitted("gemini", "chat", chat_turn(), own_from) == (chat_turn(call=stand_in), ["thought_signatures"])


def test_foreign_signatures_leave_a_chat_history():
    data = chat_turn("call_1__thought__c2ln", {"extra_content": SIGNED}, thinking_blocks=[THINKING], custom=1)
    assert fitted("", "chat", data, 2) == (chat_turn(custom=1), ["reasoning_dropped", "tool_call_ids"])
    assert fitted("", "chat", data, 1) == (data, [])
    assert without_foreign("chat", data, 2)[0] == chat_turn(custom=1)
    assert without_foreign("chat", data, 0) == (data, [])


@pytest.mark.parametrize("preset", ["openai", "groq", "mistral"])
def test_a_strict_server_gets_no_reasoning_content(preset):
    data = chat_turn("abcDEF123", {"extra_content": SIGNED}, reasoning_content="Hm")
    assert fitted(preset, "chat", data) == (chat_turn("abcDEF123"), ["reasoning_dropped"])


@pytest.mark.parametrize("preset", ["deepseek", "moonshot"])
def test_reasoning_is_kept_or_filled_where_it_is_wanted_back(preset):
    kept = chat_turn(reasoning_content="Hm")
    assert fitted(preset, "chat", kept, ALL_FOREIGN) == (kept, [])
    assert fitted(preset, "chat", chat_turn()) == (chat_turn(reasoning_content=" "), ["reasoning_filled"])
    request, notes = fitted(preset, "messages", messages_turn(before=[THINKING]), ALL_FOREIGN)
    assert request == messages_turn(before=[{"type": "thinking", "thinking": " ", "signature": ""}])
    assert notes == ["reasoning_dropped", "reasoning_filled"]


@pytest.mark.parametrize("preset", ["anthropic", ""])
@pytest.mark.parametrize("thinking", [{"type": "enabled", "budget_tokens": 2000}, {"type": "adaptive"}])
def test_a_foreign_open_tool_turn_goes_on_without_thinking(preset, thinking):
    edits = {"edits": [{"type": "clear_thinking_20251015"}]}
    data = messages_turn(before=[THINKING], thinking=thinking, context_management=edits)
    assert fitted(preset, "messages", data, 1) == (data, [])
    assert fitted(preset, "messages", data, 2) == (messages_turn(), ["reasoning_dropped", "thinking_off"])


def test_thinking_stays_on_once_the_foreign_turn_is_over():
    data = messages_turn(before=[THINKING], thinking={"type": "enabled", "budget_tokens": 2000})
    data["messages"] += [{"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}]}, USER]
    request, notes = fitted("anthropic", "messages", data, ALL_FOREIGN)
    assert request == {"messages": [*messages_turn()["messages"], USER], "thinking": data["thinking"]}
    assert notes == ["reasoning_dropped"]


def test_anthropic_gets_no_unsigned_thinking_and_may_skip_adaptive_thinking_itself():
    data = messages_turn(before=[THINKING | {"signature": None}], thinking={"type": "enabled", "budget_tokens": 2000})
    assert fitted("anthropic", "messages", data) == (messages_turn(), ["reasoning_dropped", "thinking_off"])
    adaptive = messages_turn(thinking={"type": "adaptive"})
    assert fitted("anthropic", "messages", adaptive) == (adaptive, [])


def test_claude_behind_litellm_also_ends_a_tool_turn_without_thinking():
    effort = {"reasoning_effort": "high"}
    assert fitted("bedrock", "chat", chat_turn() | effort, model_id="claude") == (chat_turn(), ["thinking_off"])
    assert fitted("bedrock", "chat", chat_turn(thinking_blocks=[THINKING]) | effort, model_id="claude")[1] == []
    assert fitted("vertex", "chat", chat_turn() | effort, model_id="gemini")[1] == []


@pytest.mark.parametrize(
    ("preset", "data", "own_from"),
    [("", responses_turn(), 3), ("openai", responses_turn(reasoning_id="17", item_id="call_1"), 0)],
)
def test_foreign_reasoning_items_and_item_ids_are_dropped(preset, data, own_from):
    request, notes = fitted(preset, "responses", data, own_from)
    call = {"type": "function_call", "call_id": "call_1", "name": "f", "arguments": "{}"}
    assert request["input"] == [USER, call, data["input"][3]]
    assert notes == ["reasoning_dropped", "item_ids"]


def test_the_issuer_gets_its_own_items_and_references_back():
    data = responses_turn()
    data["input"] += [{"type": "item_reference", "id": "x"}, {"id": "y"}]
    assert fitted("openai", "responses", data, 1) == (data, [])


@pytest.mark.parametrize(
    ("preset", "api", "sent", "got", "notes"),
    [
        ("openai", "chat", {"max_tokens": 9}, {"max_completion_tokens": 9}, ["max_completion_tokens"]),
        ("deepseek", "chat", {"max_completion_tokens": 9000}, {"max_tokens": 8192}, ["max_tokens", "max_tokens=8192"]),
        ("", "chat", {"max_completion_tokens": 9000}, {"max_completion_tokens": 8192}, ["max_completion_tokens=8192"]),
        ("", "responses", {"max_output_tokens": 9000}, {"max_output_tokens": 8192}, ["max_output_tokens=8192"]),
        ("", "messages", {"max_tokens": 8192}, {"max_tokens": 8192}, []),
        ("mistral", "chat", {"store": False, "seed": 1, "x": 1}, {"random_seed": 1, "x": 1},
         ["random_seed", "store_dropped"]),
        ("groq", "responses", {"text": {"verbosity": "low", "format": 1}}, {"text": {"format": 1}},
         ["text.verbosity_dropped"]),
        ("anthropic", "messages", {"max_tokens": 32000, "thinking": {"budget_tokens": 31999}},
         {"max_tokens": 8192, "thinking": {"budget_tokens": 4096}}, ["max_tokens=8192", "budget_tokens=4096"]),
    ],
)  # fmt: skip
def test_settings_fit_the_provider_and_the_model(preset, api, sent, got, notes):
    assert fitted(preset, api, sent, max_output=8192) == (got, notes)


def test_thinking_is_turned_off_when_its_least_budget_does_not_fit():
    data = {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}}
    assert fitted("", "messages", data, max_output=1000)[0] == {"max_tokens": 1000}


def test_only_openais_older_models_lose_the_hints_for_newer_ones():
    data = {"input": "Hi", "text": {"verbosity": "low"}, "include": ["reasoning.encrypted_content", "other"]}
    assert fitted("openai", "responses", data, model_id="gpt-5.5") == (data, [])
    assert fitted("openai", "responses", data, model_id="gpt-4.1")[0] == {"input": "Hi", "include": ["other"]}


@pytest.mark.parametrize(("api", "field"), [("chat", "messages"), ("responses", "input")])
def test_the_developer_role_becomes_system(api, field):
    data = {field: [{"role": "developer", "content": "Be brief"}]}
    assert fitted("deepseek", api, data) == ({field: [{"role": "system", "content": "Be brief"}]}, ["developer_role"])
    assert fitted("openai", api, data) == (data, [])


@pytest.mark.parametrize(("preset", "api"), [("anthropic", "messages"), ("gemini", "chat")])
@pytest.mark.parametrize("nothing", ["", [], [BLANK]])
def test_empty_text_is_dropped(preset, api, nothing):
    history = [{"role": "user", "content": [BLANK, TEXT]}, {"role": "assistant", "content": nothing}, USER]
    wanted = [{"role": "user", "content": [TEXT]}, USER]
    assert fitted(preset, api, {"messages": history}) == ({"messages": wanted}, ["empty_blocks"])


def test_empty_text_is_dropped_from_the_system_prompt_and_tool_results():
    data = messages_turn(system=[BLANK, TEXT])
    data["messages"][2]["content"][0]["content"] = [BLANK]
    request, _ = fitted("anthropic", "messages", data)
    assert request["system"] == [TEXT]
    assert request["messages"][2]["content"][0]["content"] == ""


WORDS = st.sampled_from(
    ["role", "content", "type", "text", "id", "tool_calls", "call_id", "assistant", "user", "tool_use", "thinking",
     "reasoning", "function_call", "enabled", "budget_tokens", "edits", "verbosity", "extra_content", ""]
)  # fmt: skip
JUNK = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
FIELDS = st.sampled_from(["messages", "input", "system", "thinking", "max_tokens", "text", "include"])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.dictionaries(FIELDS, JUNK), st.sampled_from([0, ALL_FOREIGN]))
def test_an_odd_request_is_left_for_the_provider_to_refuse(data, own_from):
    for preset in PRESETS:
        for api in TURNS:
            request, _ = fitted(preset, api, data | {"unknown": [1]}, own_from, "claude", max_output=2000)
            assert request["unknown"] == [1]
