"""A reply that is too large to read on the event loop."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from gateway.apis import APIS
from gateway.apis.base import ReplyState
from gateway.apis.sse import data_event
from gateway.core.deadline import Deadline
from gateway.core.offload import LARGE
from gateway.core.request import RequestFeatures
from gateway.proxy.relay import Relay
from gateway.sim import Answer
from gateway.upstream.replies import WholeReply


async def test_it_is_read_once_in_a_thread_even_if_its_caller_leaves_meanwhile():
    loop = asyncio.get_running_loop()
    go_on = threading.Event()
    threads = []

    def translate(reply):
        threads.append(threading.current_thread())
        go_on.wait(20)
        return reply.upper()

    sent = SimpleNamespace(
        api=APIS["chat"], state=ReplyState(), hold=False, translation=SimpleNamespace(reply=translate)
    )
    relay = Relay(RequestFeatures(), sent, SimpleNamespace(idle=60), loop.time, whole=True)
    choice = {"message": {"content": "x" * LARGE}, "finish_reason": "stop"}
    assert await relay.read(WholeReply(200, {"choices": [choice]}), Deadline(loop, 0))

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(relay.finish(), 0.01)
    go_on.set()
    await relay.finish()

    assert relay.scanner.complete
    assert [b"X" * LARGE in reply for reply in relay.held] == [True]
    assert [thread is threading.current_thread() for thread in threads] == [False]


class _Reads:
    """A stream that arrives in these reads."""

    def __init__(self, *reads):
        self._reads = iter(reads)

    async def stream_to(self, sink):
        return all(map(sink, self._reads))


async def test_a_large_event_is_read_once_in_a_thread_even_if_its_caller_leaves_meanwhile():
    loop = asyncio.get_running_loop()
    threads = {}

    def translate(events):
        threads[events] = threading.current_thread()
        if len(events) > LARGE:
            loop.call_soon_threadsafe(reading.cancel)
        return events

    translation = SimpleNamespace(feed=translate)
    sent = SimpleNamespace(api=APIS["chat"], state=ReplyState(), hold=False, hide_usage=False, translation=translation)
    limits = SimpleNamespace(idle=60, ends=loop.time() + 60)
    relay = Relay(RequestFeatures(streamed=True), sent, limits, loop.time, whole=True)
    large = data_event({"choices": [{"delta": {"content": "x" * 2 * LARGE}, "finish_reason": "stop"}]})
    small = data_event({"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    reply = _Reads(large[:-100], large[-100:], small)

    with Deadline(loop, limits.ends) as deadline:
        reading = asyncio.create_task(relay.read(reply, deadline))
        await asyncio.wait([reading])
        assert reading.cancelled()
        assert relay.scanner.complete and not relay.has_whole_answer, "a timeout now must not pass for success"
        assert await relay.read(reply, deadline)

    assert relay.held == [large, small]
    assert [thread is threading.current_thread() for thread in threads.values()] == [False, True]


def test_it_is_translated_and_masked_whole_from_and_to_each_api(sim, start_gateway):
    apis = ["chat", "responses", "messages", "gemini"]
    gateway = start_gateway(
        {
            "providers": {api: {"base_url": sim.url, "apis": [api]} for api in apis},
            "guards": {"cards": {"detect": ["card"], "action": "mask", "on": ["reply"]}},
            "roles": {f"by-{api}": {"chain": [f"{api}/m"], "guards": ["cards"]} for api in apis},
        }
    )
    long = 'A "café" 🙂, and \\ more.\n' * (LARGE // 25)
    sim.script("m", Answer(f"{long}4111111111111111", events=1))
    for caller, provider in zip(apis, apis[1:] + apis[:1], strict=True):
        for stream in False, True:
            is_whole = gateway.call(caller, f"by-{provider}", stream=stream).text == f"{long}[card]"
            assert is_whole, (caller, stream)  # a diff of these texts would take minutes
