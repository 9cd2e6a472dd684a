"""The SDKs against llama.cpp: on its own three APIs, and declared as chat-only so that calls are translated."""

from contextlib import closing

import pytest

from tests.clients.sdks import APIS, FUNCTION, Job, Sdks

ways = pytest.mark.parametrize("role", ["native", "chat-only"])
streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def gateway(start_module_llama, start_module_gateway):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_ARG_TOP_K", "1")  # the same short answer every time
        llama = start_module_llama()
    providers = {"native": {}, "chat-only": {"apis": ["chat"]}}
    return start_module_gateway(
        {
            "providers": {
                name: {"type": "llamacpp", "base_url": llama.url, **more} for name, more in providers.items()
            },
            "models": {name: {"provider": name, "id": llama.model} for name in providers},
            "roles": {name: {"fixed": name} for name in providers},
        }
    )


@pytest.fixture(scope="module")
def sdks():
    with closing(Sdks()) as sdks:
        yield sdks


@ways
@streamed_or_not
@pytest.mark.parametrize("sdk", APIS)
async def test_each_sdk_gets_an_answer(gateway, sdks, sdk, role, streamed):
    assert (await sdks.run(sdk, Job(gateway.url, role, streamed, "What is the capital of France? One word."))).strip()


def example(api, city):
    """A question, its call and the result. The model calls a tool only after two of these."""
    call, arguments = f"call_{city}", f'{{"city": "{city}"}}'
    if api == "responses":
        turns = [
            {"type": "function_call", "call_id": call, "name": "weather", "arguments": arguments},
            {"type": "function_call_output", "call_id": call, "output": "Sun"},
        ]
    else:
        turns = [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": call, "name": "weather", "input": {"city": city}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": "Sun"}]},
        ]
    return [{"role": "user", "content": f"Weather in {city}?"}, *turns]


@ways
@streamed_or_not
@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_real_tool_call_comes_through(gateway, api, role, streamed):
    turns = [*example(api, "Oslo"), *example(api, "Lima"), {"role": "user", "content": "Weather in Paris?"}]
    body = {
        "responses": {"input": turns, "max_output_tokens": 24, "tools": [{"type": "function", **FUNCTION}]},
        "messages": {
            "messages": turns,
            "max_tokens": 24,
            "tools": [{"name": "weather", "input_schema": FUNCTION["parameters"]}],
        },
    }[api]
    reply = gateway.call(api, role, stream=streamed, temperature=0, **body)
    assert "Paris" in reply.arguments, reply
