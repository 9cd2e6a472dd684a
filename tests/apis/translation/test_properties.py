"""Any conversation survives any translation, and litellm, as an oracle, agrees on what it becomes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.apis import APIS
from gateway.apis.draft import Draft
from gateway.apis.translate import translate as translate_draft
from tests.apis.bodies import body_of, strings
from tests.apis.translation.samples import DIRECTIONS, TOOLS, model, translate

quick = settings(max_examples=40)
every_direction = pytest.mark.parametrize(("source", "target"), DIRECTIONS)


def conversations(words):
    """Chat messages: rounds of a question, some steps with tool calls, and an answer."""
    texts = st.builds(lambda said, length: f"<{said}>" + "x" * length, words, st.sampled_from([0, 300]))
    steps = st.tuples(st.none() | texts, st.lists(st.tuples(texts, texts), min_size=1, max_size=2))
    rounds = st.lists(st.tuples(texts, st.lists(steps, max_size=2), texts), min_size=1, max_size=3)

    def messages(system, rounds):
        written = [{"role": "system", "content": system}]
        for question, steps, answer in rounds:
            written.append({"role": "user", "content": question})
            for said, calls in steps:
                ids = [f"call_{len(written)}_{number}" for number in range(len(calls))]
                functions = [{"name": "weather", "arguments": json.dumps({"city": city})} for city, _ in calls]
                made = [{"id": id, "type": "function", "function": f} for id, f in zip(ids, functions, strict=True)]
                written.append({"role": "assistant", "content": said, "tool_calls": made})
                for id, (_, result) in zip(ids, calls, strict=True):
                    written.append({"role": "tool", "tool_call_id": id, "content": result})
            written.append({"role": "assistant", "content": answer})
        return [*written, {"role": "user", "content": "Go on."}]

    return st.builds(messages, texts, rounds)


def in_api(api, messages):
    chat = {"model": "m", "messages": messages, "tools": TOOLS["chat"], "max_tokens": 100}
    return chat if api == "chat" else translate("chat", api, chat, model(), fit=False).request


def comparable(value):
    """With arguments parsed, and each half of an emoji joined to its other half as JSON would."""
    if isinstance(value, dict):
        return {name: json.loads(each) if name == "arguments" else comparable(each) for name, each in value.items()}
    return [comparable(each) for each in value] if isinstance(value, list) else value


@every_direction
@quick
@given(conversations(strings))
def test_a_conversation_is_the_same_by_any_way(source, target, messages):
    messages = json.loads(json.dumps(messages))
    translation = translate(source, target, in_api(source, messages), model(), fit=False)
    expected = in_api(target, messages)
    assert comparable(translation.request) == comparable({name: expected[name] for name in translation.request})
    assert expected.keys() - translation.request.keys() <= {"model"}
    assert set(translation.dropped) <= {"store"}


@every_direction
@quick
@given(conversations(st.text("ab")), st.data())
def test_each_turns_translation_begins_with_the_one_before(source, target, messages, data):
    ends = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    earlier, later = (
        translate(source, target, in_api(source, each), model(), fit=False).request
        for each in (messages[: data.draw(st.sampled_from(ends))], messages)
    )
    field = "input" if target == "responses" else "messages"
    assert later | {field: later[field][: len(earlier[field])]} == earlier


@every_direction
def test_a_long_text_is_sent_as_the_caller_spelled_it(source, target):
    body = body_of(source, in_api(source, [{"role": "user", "content": "é" * 500}]))
    draft, _ = translate_draft(Draft(body), APIS[target], model())
    assert rb"\u00e9" * 500 in b"".join(draft.body().encode())


def plain(value):
    """Without what an API lets a writer spell in two ways."""
    match value:
        case [{"type": "text" | "input_text" | "output_text", "text": text}]:
            return text
        case list():
            return [plain(each) for each in value]
        case dict():
            return {name: plain(each) for name, each in comparable_members(value)}
    return value


def comparable_members(holder):
    for name, value in holder.items():
        if value not in (None, [], "") and name != "index":
            yield name, json.loads(value) if name == "arguments" else value


@pytest.fixture(scope="module")
def oracle():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        patch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
        import litellm
        from litellm.completion_extras.litellm_responses_transformation import transformation as to_responses
        from litellm.llms.anthropic.messages.adapters import transformation as from_messages
        from litellm.responses.litellm_completion_transformation import transformation as from_responses

    def to_messages(turns):
        return litellm.AnthropicConfig().transform_request("m", turns, {"max_tokens": 1}, {}, {})["messages"]

    handler = to_responses.LiteLLMResponsesTransformationHandler()
    reader = from_responses.LiteLLMCompletionResponsesConfig
    return {
        ("chat", "messages"): to_messages,
        ("chat", "responses"): lambda turns: handler.convert_chat_completion_messages_to_responses_api(turns)[0],
        ("messages", "chat"): from_messages.LiteLLMAnthropicMessagesAdapter().translate_anthropic_messages_to_openai,
        ("responses", "chat"): lambda items: reader.transform_responses_api_input_to_messages(items, {}),
    }


@pytest.mark.parametrize(("source", "target"), [pair for pair in DIRECTIONS if "chat" in pair])
@quick
@given(conversations(st.text('ab "\\é')))
def test_litellm_makes_the_same_history(oracle, source, target, messages):
    body = in_api(source, messages[1:])
    ours = translate(source, target, body, model(), fit=False).request
    theirs = oracle[source, target](body.get("input") or body["messages"])
    assert plain(ours.get("input") or ours["messages"]) == plain(json.loads(json.dumps(theirs, default=dict)))
