"""Real SDKs read what translation writes, and send it back as history."""

import json
from typing import NamedTuple

import agents
import openai
import pydantic_ai
import pytest
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from gateway.sim import TEXT, Answer, ToolCall, Usage
from gateway.sim.answers import signature
from tests.apis.translation.samples import DIRECTIONS, SCHEMA, TOOLS, events, request

streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
every_direction = pytest.mark.parametrize(("source", "target"), DIRECTIONS)
THINK = {
    "chat": {"reasoning_effort": "low"},
    "responses": {"reasoning": {"effort": "low"}},
    "messages": {"thinking": {"type": "enabled", "budget_tokens": 2048}},
}
TWO_CALLS = Answer(
    "Let me look it up.",
    [ToolCall("weather", {"city": "Oslo"}), ToolCall("weather", {"city": "Lima"})],
    reasoning="Two cities, two calls.",
    usage=Usage(100, 30, cached=60, cache_write=10, reasoning=7),
)


class Heard(NamedTuple):
    text: str
    reasoning: str
    calls: list
    finish: str
    usage: tuple  # input as the caller's API counts it, cached, output
    history: list  # the reply and the results of its calls


async def chat(bridge, body, streamed):
    completions = bridge.openai.chat.completions
    if streamed:
        chunks = await completions.create(**body, stream=True, stream_options={"include_usage": True})
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        async for chunk in chunks:
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = await completions.create(**body)
    message, usage = reply.choices[0].message, reply.usage
    calls = message.tool_calls or []
    return Heard(
        message.content or message.refusal,
        getattr(message, "reasoning_content", ""),
        [json.loads(call.function.arguments) for call in calls],
        reply.choices[0].finish_reason,
        (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens),
        [message.to_dict(), *({"role": "tool", "tool_call_id": call.id, "content": "Sun"} for call in calls)],
    )


async def responses(bridge, body, streamed):
    if streamed:
        async with bridge.openai.responses.stream(**body) as stream:
            seen = [event async for event in stream]
        reply = seen[-1].response
        assert [event.sequence_number for event in seen] == list(range(len(seen)))
        ended = [event["item"] for event in events(bridge.sent[-1]) if event["type"] == "response.output_item.done"]
        assert ended == events(bridge.sent[-1])[-1]["response"]["output"]
        texts = [event.delta for event in seen if event.type == "response.output_text.delta"]
        assert "".join(texts) == reply.output_text
    else:
        reply = await bridge.openai.responses.create(**body)
    calls = [item for item in reply.output if item.type == "function_call"]
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Sun"} for call in calls]
    return Heard(
        "".join(getattr(p, "text", None) or p.refusal for i in reply.output if i.type == "message" for p in i.content),
        "".join(part.text for item in reply.output if item.type == "reasoning" for part in item.summary),
        [json.loads(call.arguments) for call in calls],
        reply.incomplete_details.reason if reply.incomplete_details else reply.status,
        (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens),
        [*(item.to_dict(warnings=False) for item in reply.output), *results],
    )


async def messages(bridge, body, streamed):
    if streamed:
        async with bridge.anthropic.messages.stream(**body) as stream:
            reply = await stream.get_final_message()
    else:
        reply = await bridge.anthropic.messages.create(**body)
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Sun"} for call in calls]
    return Heard(
        "".join(block.text for block in reply.content if block.type == "text"),
        "".join(block.thinking for block in reply.content if block.type == "thinking"),
        [call.input for call in calls],
        reply.stop_reason,
        (reply.usage.input_tokens, reply.usage.cache_read_input_tokens, reply.usage.output_tokens),
        [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}],
    )


CALLERS = {"chat": chat, "responses": responses, "messages": messages}


@every_direction
@streamed_or_not
async def test_reasoning_text_and_parallel_calls_arrive_and_go_back(bridge, source, target, streamed):
    bridge.to(target, TWO_CALLS, Answer("Sunny in both."))
    body = request(source, tools=TOOLS[source], **THINK[source])

    first = await CALLERS[source](bridge, body, streamed)
    assert (first.text, first.reasoning) == (TWO_CALLS.text, TWO_CALLS.reasoning)
    assert first.calls == [{"city": "Oslo"}, {"city": "Lima"}]
    assert first.finish == {"chat": "tool_calls", "responses": "completed", "messages": "tool_use"}[source]
    assert first.usage == (30 if source == "messages" else 100, 60, 30)
    if source != "messages":
        assert b'"reasoning_tokens":7' in bridge.sent[0]

    body["input" if source == "responses" else "messages"] += first.history
    assert (await CALLERS[source](bridge, body, streamed)).text == "Sunny in both."
    replayed = bridge.sim.seen()[1].raw.decode()
    assert replayed.count('"Sun"') == 2
    assert (signature("m") in replayed) == ("chat" not in (source, target))


@every_direction
@streamed_or_not
@pytest.mark.parametrize("finish", ["length", "filtered"])
async def test_a_reply_that_was_cut_short_says_so(bridge, source, target, streamed, finish):
    bridge.to(target, Answer("As far as", finish=finish))
    expected = {
        "length": {"chat": "length", "responses": "max_output_tokens", "messages": "max_tokens"},
        "filtered": {"chat": "content_filter", "responses": "content_filter", "messages": "refusal"},
    }
    heard = await CALLERS[source](bridge, request(source), streamed)
    assert (heard.text, heard.finish) == ("As far as", expected[finish][source])


@every_direction
@streamed_or_not
async def test_a_refusal_stays_a_refusal(bridge, source, target, streamed):
    bridge.to(target, Answer("I will not.", finish="refused"))
    assert (await CALLERS[source](bridge, request(source), streamed)).text == "I will not."
    assert b'"refusal"' in bridge.sent[0] or b'"content_filter"' in bridge.sent[0]


@every_direction
@streamed_or_not
async def test_a_schema_gives_json_as_text(bridge, source, target, streamed):
    bridge.to(target, Answer())
    named = {"name": "place", "schema": SCHEMA, "strict": True}
    formats = {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    }
    heard = await CALLERS[source](bridge, request(source, **formats[source]), streamed)
    assert (json.loads(heard.text), heard.calls) == ({"city": "example"}, [])
    assert heard.finish in ("stop", "completed", "end_turn")


def weather(city: str) -> str:
    """Tells the weather."""
    return f"Sun in {city}"


async def run_openai_agents(bridge, streamed):
    model = agents.OpenAIResponsesModel("role", bridge.openai)
    agent = agents.Agent("agent", model=model, tools=[agents.function_tool(weather)])
    config = agents.RunConfig(tracing_disabled=True)
    if not streamed:
        return (await agents.Runner.run(agent, "Weather?", run_config=config)).final_output
    run = agents.Runner.run_streamed(agent, "Weather?", run_config=config)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def run_pydantic_ai(bridge, streamed):
    model = OpenAIResponsesModel("role", provider=OpenAIProvider(openai_client=bridge.openai))

    async def listen(_, stream):
        async for _ in stream:
            pass

    run = await pydantic_ai.Agent(model, tools=[weather]).run(
        "Weather?", event_stream_handler=listen if streamed else None
    )
    return run.output


async def run_langchain(bridge, streamed, **options):
    llm = ChatOpenAI(model="role", base_url=str(bridge.openai.base_url), api_key="key", streaming=streamed, **options)
    first = await llm.bind_tools([weather]).ainvoke("Weather?")
    results = [ToolMessage(weather(**call["args"]), tool_call_id=call["id"]) for call in first.tool_calls]
    return (await llm.bind_tools([weather]).ainvoke(["Weather?", first, *results])).text


async def run_langchain_responses(bridge, streamed):
    return await run_langchain(bridge, streamed, use_responses_api=True)


@streamed_or_not
@pytest.mark.parametrize(
    ("run", "target"),
    [
        *(
            (run, to)
            for run in (run_openai_agents, run_pydantic_ai, run_langchain_responses)
            for to in ("chat", "messages")
        ),
        (run_langchain, "responses"),
        (run_langchain, "messages"),
    ],
)
async def test_agent_sdks_finish_a_tool_run(bridge, run, target, streamed):
    bridge.to(target, TWO_CALLS, Answer(), strict=target != "chat")  # fitting gives DeepSeek its reasoning back
    assert await run(bridge, streamed) == TEXT
    second = bridge.sim.seen()[1]
    assert second.stream == streamed
    assert b"Sun in Oslo" in second.raw
    assert b"Sun in Lima" in second.raw
