"""JavaScript cuts strings between surrogates. Such a half must arrive as it was sent, wherever in a call it is."""

import json
from itertools import product

import pytest

from gateway.sim import Answer, ToolCall
from tests.apis.translation.samples import SCHEMA, TOOLS
from tests.harness import STREAMING_APIS, Gateway

CUT = "Oslo \\ \ud83d!"
every_pair = pytest.mark.parametrize(("api", "provider"), list(product(STREAMING_APIS, repeat=2)))


@pytest.fixture(scope="module")
def gateway(module_sim, tmp_path_factory):
    settings = {
        "providers": {api: {"base_url": module_sim.url, "apis": [api]} for api in STREAMING_APIS},
        "roles": {api: {"chain": [f"{api}/m"]} for api in STREAMING_APIS},
    }
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), settings)
    yield gateway.start()
    gateway.kill()


def texts(value):
    """Every string, and every string in those that are JSON."""
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in texts(each)]
    if isinstance(value, str) and value.startswith("{") and value.endswith("}"):
        return texts(json.loads(value))
    return [value]


def history(api, question="?", argument="Oslo", result="Rain"):
    asked, arguments = {"role": "user", "content": question}, {"city": argument}
    function = {"name": "weather", "arguments": json.dumps(arguments)}
    turns = {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": "a", "content": result},
        ],
        "responses": [
            {"type": "function_call", "call_id": "a", **function},
            {"type": "function_call_output", "call_id": "a", "output": result},
        ],
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "weather", "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]},
        ],
    }
    return {"input" if api == "responses" else "messages": [asked, *turns[api]], "tools": TOOLS[api]}


@every_pair
@pytest.mark.parametrize("place", ["question", "argument", "result"])
def test_the_provider_gets_it(gateway, module_sim, api, provider, place):
    module_sim.script("m", Answer())
    for said in CUT, CUT * 5000:
        assert gateway.call(api, provider, **history(api, **{place: said})).status == 200
        assert said in texts(module_sim.seen()[-1].body)


@every_pair
@pytest.mark.parametrize("stream", [False, True])
def test_the_caller_gets_it_in_a_tool_call(gateway, module_sim, api, provider, stream):
    module_sim.script("m", Answer(tools=[ToolCall("weather", json.dumps({"city": CUT}))], events=1))
    reply = gateway.call(api, provider, stream=stream, tools=TOOLS[api])
    documents = [line[5:] for line in reply.raw.splitlines() if line.startswith(b"data: {")] if stream else [reply.raw]
    assert CUT in texts(list(map(json.loads, documents)))


def test_the_caller_gets_it_in_output_that_came_as_a_tool_call(gateway, module_sim):
    module_sim.script("m", Answer(tools=[ToolCall(None, {"city": CUT})]))
    asked = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    message = gateway.call("chat", "messages", response_format=asked).json["choices"][0]["message"]
    assert json.loads(message["content"]) == {"city": CUT}
