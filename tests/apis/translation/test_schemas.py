"""Translated replies fit the types that each API's makers publish."""

import json
from pathlib import Path

import anthropic
import jsonschema_rs
import openai
import pytest
from pydantic import TypeAdapter

from gateway.sim import Answer, Simulator, ToolCall
from tests.apis.translation.samples import DIRECTIONS, TOOLS, events, model, request, translate
from tests.harness import Client

OPEN_RESPONSES = Path(__file__).parents[4] / "shared" / "recorded" / "open-responses.openapi.json"
ANSWERS = {
    "text": Answer(),
    "everything": Answer("Looking.", [ToolCall("weather"), ToolCall("weather")], reasoning="Two calls."),
    "refusal": Answer("No.", finish="refused"),
    "cut short": Answer("As far as", finish="length"),
}
TYPES = {
    "chat": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    "responses": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    "messages": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}


@pytest.fixture(scope="module")
def translated():
    """Gives the whole reply and the events that a caller gets."""

    def both(source, target, answer, **fields):
        sim.script("m", answer)
        whole, stream = (Client(sim.port).call(target, "m", stream=each, tools=TOOLS[target]).raw for each in (0, 1))
        body = request(source, tools=TOOLS[source], **fields)
        streaming = translate(source, target, body, model())
        written = streaming.feed(stream) + streaming.finish()
        return json.loads(translate(source, target, body, model()).reply(whole)), events(written)

    with Simulator().in_thread() as sim:
        yield both


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_the_sdks_types_accept_every_reply_and_event(translated, source, target, answer):
    whole, stream = translated(source, target, ANSWERS[answer])
    reply_type, event_type = map(TypeAdapter, TYPES[source])
    assert reply_type.validate_python(whole).model == "m"
    assert len([event_type.validate_python(event) for event in stream]) > 2
    if source == "chat":  # which OpenAI's schema requires, although its SDK does not
        assert {"logprobs", "refusal"} <= {*whole["choices"][0], *whole["choices"][0]["message"]}


@pytest.mark.skipif(not OPEN_RESPONSES.exists(), reason="the Open Responses schema is not beside the project")
@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("target", ["chat", "messages"])
@pytest.mark.parametrize("fields", [{}, {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}, "top_p": 1}])
def test_responses_fit_the_open_responses_schema(translated, target, answer, fields):
    components = json.loads(OPEN_RESPONSES.read_text())["components"]

    def faults(name, document):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        return [error.message[:200] for error in jsonschema_rs.iter_errors(schema, document)]

    by_type = {
        schema["properties"]["type"]["enum"][0]: name
        for name, schema in components["schemas"].items()
        if name.endswith("StreamingEvent")
    }
    whole, stream = translated("responses", target, ANSWERS[answer], **fields)
    assert faults("ResponseResource", whole) == []
    assert [fault for event in stream for fault in faults(by_type[event["type"]], event)] == []
