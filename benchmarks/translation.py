"""The CPU that translation itself takes, with no I/O: `python -m benchmarks.translation`."""

import asyncio
import time
from functools import partial
from itertools import permutations

from benchmarks.loads import agent, prose, small, with_tools
from gateway.core.jsontext import dumps
from gateway.core.model import Model, Provider, ProviderKey
from gateway.core.profile import ModelProfile
from gateway.sim import Answer, Simulator, ToolCall
from gateway.upstream.interface import UpstreamRequest
from gateway.upstream.translated import load, translate
from tests.harness import Client
from tests.upstream.translated.bedrock import AWS, BEDROCK_BEGINS, BEDROCK_ENDS, CLAUDE, CONVERSE, aws_event

APIS = ("chat", "responses", "messages")
MODEL = Model("name", Provider("provider", "", (), {}, (), {}, {}, ModelProfile()), "m")
BEDROCK = Provider(
    "provider", "bedrock", (), {}, (), {}, {}, ModelProfile(), {"chat": "bedrock"}, "http://127.0.0.1:1", AWS
)
FEW, MANY = 5, 505  # events


def text(events):
    return Answer(prose(events * 5), events=events)


def tool_call(events):
    return Answer(tools=[ToolCall("tool_0", {"field_0": prose(events * 5)})], events=events)


async def microseconds(work, times):
    """The best of five rounds."""
    rounds = []
    for _ in range(5):
        started = time.process_time()
        for _ in range(times):
            await work()
        rounds.append(time.process_time() - started)
    return min(rounds) / times * 1e6


async def whole(begin, reply):
    translation = begin()
    dumps(translation.request)
    translation.reply(reply)


async def streamed(begin, reads):
    translation = begin()
    dumps(translation.request)
    for read in reads:
        translation.feed(read)
    translation.finish()


async def pair(sim, source, target):
    def said(answer):
        sim.script("m", answer)
        return Client(sim.port).call(target, "m", stream=answer.events is not None, **with_tools(target)).raw

    def beginning(body):
        return partial(translate, source, target, body(source), MODEL)

    async def stream(answer):
        return await microseconds(partial(streamed, beginning(small), said(answer).split(b"\n\n")), 10)

    calls = [await microseconds(partial(whole, beginning(body), said(Answer())), 50) for body in (small, agent)]
    events = [(await stream(answer(MANY)) - await stream(answer(FEW))) / (MANY - FEW) for answer in (text, tool_call)]
    return [*calls, await stream(text(FEW)), *events]


class Canned:
    """In place of the HTTP client, and of its reply."""

    status, headers = 200, {}

    def __init__(self, reply):
        self._reads = [b"", reply]

    async def send(self, _dispatch):
        return self

    async def read(self):
        return self._reads.pop()

    def close(self):
        pass


async def bedrock():
    from gateway.upstream.translated.calls import LitellmReply

    async def call(body, reply, stream):
        dispatch = UpstreamRequest(
            Model("name", BEDROCK, CLAUDE), ProviderKey("key", ""), "chat", "", {}, [body], stream, 5
        )
        answered = await LitellmReply(dispatch, Canned(reply)).opened()
        assert answered.status == 200
        await answered.stream_to(bool)

    word = aws_event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "word "}})
    bodies = dumps(small("chat")), dumps(agent("chat"))
    figures = [await microseconds(partial(call, body, dumps(CONVERSE), False), 10) for body in bodies]
    streams = (BEDROCK_BEGINS + word * events + BEDROCK_ENDS for events in (FEW, MANY))
    few, many = [await microseconds(partial(call, bodies[0], each, True), 2) for each in streams]
    return [*figures, few, (many - few) / (MANY - FEW)]


def row(source, target, figures):
    print(f"| {source} | {target} |", *(f"{figure:,.{int(figure < 10)}f} |" for figure in figures))


async def main():
    await load()
    print("| Caller | Provider | Small call | Agent call | Streamed call | Event of text | Event of a tool call |")
    with Simulator().in_thread() as sim:
        for source, target in permutations(APIS, 2):
            row(source, target, await pair(sim, source, target))
    row("chat", "Bedrock", await bedrock())


if __name__ == "__main__":
    asyncio.run(main())
