"""Histories and tools that were written for one model reach another, through a real gateway."""

import json
from itertools import pairwise

import openai
import pytest

from gateway.sim import Answer, ToolCall
from gateway.sim.cache import prompt_blocks
from tests.apis.histories import history, tool, turns_field
from tests.harness import STREAMING_APIS

# By role: the provider's type, its API, the model's id, and whose rules the simulator applies.
MODELS = {
    "openai-chat": ("openai", "chat", "gpt-4.1", "openai"),
    "openai-responses": ("openai", "responses", "gpt-5.1", "openai"),
    "haiku": ("anthropic", "messages", "claude-haiku-4-5", "anthropic"),
    "opus": ("anthropic", "messages", "claude-opus-5", "anthropic"),
    "mistral": ("mistral", "chat", "mistral-large-latest", "mistral"),
    "gemini": ("gemini", "chat", "gemini-3.5-flash", "gemini"),
    "deepseek": ("deepseek", "responses", "deepseek-v4-flash", "deepseek"),
    "qwen": ("", "chat", "Qwen/Qwen3.5-27B", "qwen"),
    "ollama": ("ollama", "responses", "qwen3.5:9b", "qwen"),
    "gpt-oss": ("vllm", "chat", "openai/gpt-oss-120b", "gpt-oss"),
    "devstral": ("llamacpp", "chat", "Devstral-Small", "ministral"),
    "openrouter": ("openrouter", "chat", "anthropic/claude-haiku-4.5", None),
}
UNRULY = [
    *("system:<rules>", "developer:<more rules>", "user:<question>"),
    *("calls:call_0", "user:<interruption>", "result:call_0:<first result>", "assistant:<answer>"),
    *("developer:<reminder>", "user:<next question>", "calls:call_0,lost", "result:call_0:<second result>"),
]


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    settings = {"providers": {}, "models": {}, "roles": {}}
    for role, (type, api, id, like) in MODELS.items():
        provider = {"base_url": module_sim.url, "keys": ["provider-key"], "apis": [api]}
        settings["providers"][role] = provider | ({"type": type} if type else {})
        settings["models"][role] = {"provider": role, "id": id}
        settings["roles"][role] = {"chain": [role]}
        if like:
            module_sim.strict(id, like)
    settings["roles"]["uncached"] = {"chain": ["haiku"], "prompt_cache": "off"}
    return start_module_gateway(settings)


def adjusted(reply):
    return {note.strip() for note in reply.headers.get("X-Gateway-Adjusted", "").split(",")}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("role", [role for role, model in MODELS.items() if model[-1]])
def test_an_unruly_history_reaches_every_model_whole(gateway, module_sim, role, api, stream):
    reply = gateway.call(api, role, stream=stream, **history(api, UNRULY))
    assert (reply.status, reply.error) == (200, None), reply
    sent = module_sim.seen()[-1].raw.decode()
    texts = [step[step.index("<") :] for step in UNRULY if "<" in step]
    assert [sent.count(text) for text in texts] == [1] * len(texts)
    assert adjusted(reply) & {"tool_results_filled", "system_joined"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", STREAMING_APIS)
@pytest.mark.parametrize("role", ["openai-chat", "openai-responses", "haiku"])
def test_a_tool_with_a_refused_name_and_a_union_is_called_by_the_callers_name(gateway, role, api, stream):
    name = "mcp.weather." + "x" * 63
    union = {"oneOf": [{"type": "object", "properties": {key: {"const": key}}, "required": [key]} for key in "ab"]}
    reply = gateway.call(api, role, stream=stream, tools=[tool(api, name, union)])
    assert (reply.status, reply.error) == (200, None), reply
    assert f'"{name}"' in reply.raw.decode()
    assert json.loads(reply.arguments) == {"a": "a", "b": "b"}
    assert adjusted(reply) >= {"tool_names", "schema_merged"}


def run_agent(gateway, api, role):
    """Twenty turns of a coding agent that reads files, twelve at once in its tenth. Returns the ids of its calls."""
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unused", max_retries=0)
    tools = [tool(api, f"tool_{index}", description="What it does. " * 40) for index in range(12)]
    turns = [{"role": "system", "content": "How to work. " * 1200}, {"role": "user", "content": "Fix the bug."}]
    request_ids = []
    for turn in range(20):
        endpoint = client.chat.completions if api == "chat" else client.responses
        raw = endpoint.with_raw_response.create(model=role, tools=tools, **{turns_field(api): turns})
        request_ids.append(raw.headers["X-Gateway-Request-Id"])
        assert ("prompt_cache" in adjusted(raw)) == (role != "uncached")
        output = f"Line of file {turn}. " * 100
        if api == "chat":
            message = raw.parse().choices[0].message
            turns.append(message.model_dump(exclude_none=True))
            turns += ({"role": "tool", "tool_call_id": call.id, "content": output} for call in message.tool_calls)
        else:
            items = raw.parse().output
            turns += (item.model_dump(exclude_none=True) for item in items)
            calls = [item for item in items if item.type == "function_call"]
            turns += ({"type": "function_call_output", "call_id": item.call_id, "output": output} for item in calls)
    return request_ids


def run_with_cache(gateway, sim, api, role, model_id):
    """The ids of an agent's calls, and the requests that a provider with an empty cache got for them."""
    sim.cache(model_id)
    sim.script(model_id, *(Answer(tools=[ToolCall()] * (12 if turn == 9 else 1)) for turn in range(20)), Answer())
    return run_agent(gateway, api, role), sim.seen(model_id)[-20:]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_twenty_turns_of_an_agent_cost_under_a_quarter_with_the_cache(gateway, module_sim, api):
    def cost(role):
        request_ids, _ = run_with_cache(gateway, module_sim, api, role, "claude-haiku-4-5")
        return sum(float(gateway.trace(request_id)["cost_usd"]) for request_id in request_ids)

    assert 0 < cost("haiku") < cost("uncached") / 4


@pytest.mark.parametrize(("api", "role"), [("chat", "opus"), ("responses", "opus"), ("responses", "openrouter")])
def test_each_turn_reads_all_of_the_last_from_the_cache(gateway, module_sim, api, role):
    _, requests = run_with_cache(gateway, module_sim, api, role, MODELS[role][2])
    for before, after in pairwise(requests):
        assert after.usage.cached == before.usage.input
        assert sum("cache_control" in block for block in prompt_blocks(after.body)) <= 4
