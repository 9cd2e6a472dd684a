import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.apis.turn_order import NO_RESULT
from tests.apis.histories import complaint, fit, history, steps_of

APIS = ("chat", "responses", "messages")
OPENAI = ("openai", "gpt-5.5")
HAIKU = ("anthropic", "claude-haiku-4-5")
OPUS = ("anthropic", "claude-opus-5")
DEEPSEEK = ("deepseek", "deepseek-v4-flash")
QWEN = ("", "Qwen/Qwen3.5-27B")
GEMMA = ("vllm", "google/gemma-3-27b-it")
DEVSTRAL = ("llamacpp", "Devstral-Small")
MISTRAL = ("mistral", "mistral-large-latest")
A, B = "aaaaaaaaa", "bbbbbbbbb"


def reshaped(model, api, steps, **terms):
    request, draft = fit(*model, api, history(api, steps), **terms)
    return steps_of(request), draft.notes


@pytest.mark.parametrize(
    ("model", "api", "given", "sent", "notes"),
    [
        (QWEN, "chat", "system:A developer:B user:C", ["system:A\n\nB", "user:C"], ["developer_role", "system_joined"]),
        (("vllm", "gpt-oss-20b"), "chat", "system:A system:B user:C", ["system:A\n\nB", "user:C"], ["system_joined"]),
        (("ollama", "m"), "chat", "user:A assistant:B system:C", "user:A assistant:B user:C", ["system_as_user"]),
        (("openai", "o1-mini"), "chat", "system:A user:B", "user:A user:B", ["system_as_user"]),
        (("gemini", "m"), "chat", "system:A system:B", "system:A user:B", ["system_as_user"]),
        (QWEN, "chat", "system:A assistant:B", "system:A user:. assistant:B", ["turns_filled"]),
        (GEMMA, "chat", "assistant:A user:B user:C", ["user:.", "assistant:A", "user:B\n\nC"],
         ["turns_filled", "turns_joined"]),
        (DEVSTRAL, "chat", f"user:A calls:{A} result:{A}:B user:C", f"user:A calls:{A} result:{A}:B assistant:. user:C",
         ["turns_filled"]),
        (("vllm", "Llama-3.1-8B"), "chat", "user:A calls:a,b result:b:B result:a:C",
         "user:A calls:b result:b:B calls:a result:a:C", ["tool_calls_split"]),
        (OPENAI, "chat", "user:A calls:a user:B result:a:C", "user:A calls:a result:a:C user:B", ["turns_moved"]),
        (OPENAI, "chat", "user:A calls:a assistant:B calls:b result:a:C result:b:D",
         "user:A assistant:B calls:a,b result:a:C result:b:D", ["turns_joined"]),
        (DEEPSEEK, "responses", "user:A calls:a assistant:B calls:b result:a:C result:b:D user:E",
         "user:A assistant:B calls:a calls:b result:a:C result:b:D user:E", ["turns_moved"]),
        (DEEPSEEK, "responses", "user:A calls:a result:a:B", ["user:A", "reasoning: ", "calls:a", "result:a:B"],
         ["reasoning_filled"]),
        (HAIKU, "messages", "user:A calls:a system:B result:a:C", "user:A calls:a result:a:C user:B",
         ["turns_moved", "system_as_user"]),
        (OPUS, "messages", "user:A calls:a system:B result:a:C", "user:A calls:a result:a:C system:B", ["turns_moved"]),
        (OPUS, "messages", "user:A assistant:B system:C user:D", "user:A assistant:B user:C user:D",
         ["system_as_user"]),
        (OPUS, "messages", "system:A user:B", "system:A user:B", ["system_moved"]),
    ],
)  # fmt: skip
def test_a_history_is_reshaped_for_a_model_that_would_refuse_it(model, api, given, sent, notes):
    assert reshaped(model, api, given.split()) == (sent.split() if type(sent) is str else sent, notes)
    assert reshaped(("", "m"), api, given.split())[1] == []


@pytest.mark.parametrize(
    ("model", "api", "steps"),
    [
        (OPENAI, "chat", "system:A developer:B assistant:C user:D user:E system:F"),
        (OPENAI, "responses", "user:A calls:a assistant:B user:C calls:b result:a:D result:b:E"),
        (OPENAI, "responses", f"user:A calls:{'a' * 64} result:{'a' * 64}:B"),
        (OPENAI, "chat", "user:A calls:a result:a:B calls:a,a result:a:C result:a:D"),
        (OPUS, "messages", "user:A system:B assistant:C assistant:D user:E user:F system:G"),
        (HAIKU, "messages", "user:A calls:a,b result:b:B result:a:C user:D"),
        (MISTRAL, "chat", f"system:A system:B user:C calls:{A} result:{A}:D user:E"),
        (("vllm", "GLM-4.7"), "chat", "system:A system:B user:C system:D"),
    ],
)
def test_a_history_that_the_model_accepts_is_not_touched(model, api, steps):
    assert reshaped(model, api, steps.split())[1] == []


@pytest.mark.parametrize(("model", "api"), [(OPENAI, "chat"), (OPENAI, "responses"), (HAIKU, "messages")])
def test_a_call_gets_a_result_and_a_result_with_no_call_becomes_text(model, api):
    steps, notes = reshaped(model, api, ["user:A", "calls:a", "user:B"])
    assert (steps, notes) == (["user:A", "calls:a", f"result:a:{NO_RESULT}", "user:B"], ["tool_results_filled"])
    assert reshaped(model, api, ["result:a:A", "user:B"]) == (["user:A", "user:B"], ["tool_results_as_user"])


@pytest.mark.parametrize(
    ("model", "api", "held"),
    [
        (OPENAI, "responses", {"previous_response_id": "resp_1"}),
        (HAIKU, "messages", {"thread": {"previous_message_id": "msg_1"}}),
    ],
)
def test_a_result_may_answer_a_call_that_the_provider_holds(model, api, held):
    assert fit(*model, api, history(api, ["result:a:Rain"]) | held)[1].notes == []


def test_repeated_ids_are_made_unique_for_claude_and_each_result_follows_its_call():
    given = "user:A calls:call_0 result:call_0:B calls:call_0,call_0 result:call_0:C result:call_0:D"
    steps, notes = reshaped(HAIKU, "messages", given.split())
    second, third = steps[3].removeprefix("calls:").split(",")
    assert len({"call_0", second, third}) == 3
    assert steps == [*given.split()[:3], steps[3], f"result:{second}:C", f"result:{third}:D"]
    assert notes == ["tool_call_ids"]


def test_instructions_count_as_the_first_system_message():
    request = history("responses", ["developer:B", "user:C"]) | {"instructions": "A"}
    assert steps_of(fit(*QWEN, "responses", request)[0]) == ["system:A\n\nB", "user:C"]
    assert fit(*OPENAI, "responses", request, translated=True)[0] == request


def test_a_translated_history_of_nothing_but_system_turns_has_a_turn():
    system = [{"type": "text", "text": text} for text in "AB"]
    request, draft = fit("", "m", "messages", {"system": system, "messages": []}, translated=True)
    assert (steps_of(request), draft.notes) == (["system:A", "user:B"], ["system_as_user"])
    request, _ = fit("", "m", "responses", {"instructions": "A", "input": []}, translated=True)
    assert request == {"input": [{"role": "system", "content": "A"}]}


def test_a_translated_call_to_a_plain_server_gets_what_any_server_needs():
    steps = ["system:A", "developer:B", "user:C", "assistant:D", "developer:E"]
    sent = ["system:A\n\nB", "user:C", "assistant:D", "system:E"]
    assert reshaped(("", "m"), "chat", steps, translated=True) == (sent, ["developer_role", "system_joined"])
    steps = ["user:A", "assistant: ", "system:B", "user: "]
    sent = ["user:A", "user:B", "user:."]
    assert reshaped(("", "m"), "messages", steps, translated=True) == (sent, ["empty_blocks", "system_as_user"])


@pytest.mark.parametrize(
    ("model_id", "sent", "notes"),
    [
        ("claude-opus-5", ["user:A", "system:B"], []),
        ("claude-opus-4-8", ["user:A", "system:B"], ["turn_effort_dropped"]),
        ("claude-haiku-4-5", ["user:A", "user:B"], ["turn_effort_dropped", "system_as_user"]),
    ],
)
def test_claude_codes_system_turn_keeps_what_the_model_takes(model_id, sent, notes):
    given = history("messages", ["user:A", "system:B"])
    given["messages"][1]["output_config"] = {"effort": "medium"}
    request, draft = fit("anthropic", model_id, "messages", given)
    assert (steps_of(request), draft.notes) == (sent, notes)


def test_a_prefill_takes_the_form_that_its_model_needs():
    assert reshaped(HAIKU, "messages", ["user:A", "assistant:B "]) == (["user:A", "assistant:B"], ["prefill_trimmed"])
    request, draft = fit(*MISTRAL, "chat", history("chat", ["user:A", "assistant:B"]))
    assert (request["messages"][-1]["prefix"], draft.notes) == (True, ["prefill_prefix"])


def test_reasoning_whose_answer_is_gone_is_not_sent_to_openai():
    request = history("responses", ["user:A", "user:B"])
    stranded = {"input": [request["input"][0], {"type": "reasoning", "id": "rs_1", "summary": []}, request["input"][1]]}
    fitted, draft = fit(*OPENAI, "responses", request | stranded)
    assert (fitted, draft.notes) == (request, ["reasoning_dropped"])


def test_deepseek_gets_reasoning_in_plain_text_back_whoever_wrote_it():
    request = history("responses", ["user:A", "calls:a", "result:a:B"])
    request["input"].insert(1, {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]})
    assert fit(*DEEPSEEK, "responses", request, own_from=9)[0] == request
    assert fit(*OPENAI, "responses", request, own_from=9)[1].notes == ["reasoning_dropped"]


def test_bedrock_gets_a_tool_history_as_text_only_if_no_tools_are_offered():
    request = history("chat", ["user:A", "calls:a", "result:a:Rain"])
    assert fit("bedrock", "amazon.nova-pro-v1:0", "chat", request)[1].notes == []
    fitted, draft = fit("bedrock", "amazon.nova-pro-v1:0", "chat", {"messages": request["messages"]})
    assert draft.notes == ["tool_history_as_text"]
    assert steps_of(fitted)[2] == 'user:{"tool_call_id":"a"}\n\nRain'
    assert json.loads(fitted["messages"][1]["content"])["tool_calls"] == request["messages"][1]["tool_calls"]


@pytest.mark.parametrize(
    ("model", "api", "answer"),
    [
        (DEEPSEEK, "chat", {"content": "A", "reasoning_content": ""}),
        (MISTRAL, "chat", {"content": "A", "tool_calls": []}),
        (HAIKU, "messages", {"content": [{"type": "text", "text": text} for text in "A B"]}),
    ],
)
def test_an_empty_part_that_the_provider_takes_back_is_kept(model, api, answer):
    request = history(api, ["user:A", "assistant:B", "user:C"])
    request["messages"][1] |= answer
    assert fit(*model, api, request)[0] == request


STRICT_MODELS = [
    (OPENAI, "chat", "openai"),
    (OPENAI, "responses", "openai"),
    (HAIKU, "messages", "anthropic"),
    (OPUS, "messages", "anthropic"),
    (MISTRAL, "chat", "mistral"),
    (("gemini", "gemini-3.5-flash"), "chat", "gemini"),
    *((DEEPSEEK, api, "deepseek") for api in APIS),
    *((QWEN, api, "qwen") for api in APIS),
    (("vllm", "openai/gpt-oss-120b"), "chat", "gpt-oss"),
    (("vllm", "Llama-3.1-8B"), "chat", "llama"),
    (DEVSTRAL, "chat", "ministral"),
    (GEMMA, "chat", "gemma"),
]
IDS = st.sampled_from([A, B, "call_0", "functions.f.0"])
SPOKEN = st.sampled_from(["system:{}", "developer:{}", "user:{}", "user:{}", "assistant:{}"])
TOOL_USE = st.lists(IDS, min_size=1, max_size=2).map(lambda ids: "calls:" + ",".join(ids)) | IDS.map(
    lambda id: f"result:{id}:{{}}"
)


@pytest.mark.parametrize(("model", "api", "like"), STRICT_MODELS)
@settings(max_examples=150)
@given(data=st.data(), translated=st.booleans())
def test_any_history_is_accepted_with_all_its_text_and_a_note_for_any_change(model, api, like, data, translated):
    step = SPOKEN if like == "gemma" else SPOKEN | TOOL_USE  # Gemma's template has no tools
    forms = data.draw(st.lists(step, min_size=1, max_size=8))
    if model == OPUS and forms[-1].startswith("assistant"):  # it would be skipped for a prefill
        forms.append("user:{}")
    # Every third text is long enough to stay as bytes.
    texts = [f"<{index}{'x' * 300 * (index % 3 == 0)}>" for index in range(len(forms))]
    steps = list(map(str.format, forms, texts))
    request, _ = fit(*model, api, history(api, steps), translated=translated)
    assert complaint(like, model[1], api, request) is None
    for form, text in zip(forms, texts, strict=True):
        assert json.dumps(request).count(text) == form.count("{}")
    assert fit(*model, api, request, translated=translated)[0] == request


@pytest.mark.parametrize(("model", "api", "like"), STRICT_MODELS)
@settings(max_examples=60)
@given(before=st.lists(SPOKEN | TOOL_USE, max_size=6), after=st.lists(SPOKEN | TOOL_USE, max_size=4))
def test_the_next_turns_request_begins_with_this_ones(model, api, like, before, after):
    # On Responses a result may come at any time, and then takes the place of the one that said there was none.
    after = [form for form in after if api != "responses" or not form.startswith("result")]
    steps = [form.format(index) for index, form in enumerate([*before, "user:{}", "assistant:{}", *after, "user:{}"])]
    first, _ = reshaped(model, api, steps[: len(before) + 1], translated=True)
    second, _ = reshaped(model, api, steps, translated=True)
    assert second[: len(first)] == first
