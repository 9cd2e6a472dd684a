"""The noisy tenant of `benchmarks.neighbours`: each thing that it does, and how the provider takes it."""

import asyncio
import gzip
import json
import os
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import aiohttp

from gateway.sim import Answer, Error
from tests.cluster.fleet import key

MAX_IN_FLIGHT = 300  # the gateway's, in place of 10,000
DESCRIPTORS = 2048  # the gateway's
NICENESS = 19
PAUSE = 0.25  # between one round of an act and the next
TENANT = {
    "agents": {"bot": {"key": key("noisy")}, "single": {"key": key("noisy", "single"), "limits": {"concurrency": 1}}},
    "roles": {
        "hasty": {"chain": ["first"], "timeouts": {"reply": "20ms"}},
        "insistent": {"chain": ["first"]},  # with no other model, it is tried whatever its health
        "roomy": {"chain": ["roomy"]},
        "vectors": {"chain": ["vectors"]},
    },
}
_TOKENS = "Rate limit reached for first on tokens per min (TPM): Limit 150000, Used 90000, Requested 100000."
_STEPS = {
    b"Wait a little": Answer(delay=0.2),
    b"Wait long": Answer(delay=5),
    b"Break": Error(500),
    b"Ramble": Answer("word " * 100, pace=0.2),
}


def provider(seen):
    """What the model that both tenants use does with a request."""
    if beta := seen.headers.get("anthropic-beta"):
        return Error(400, f"Unexpected value(s) `{beta}` for the `anthropic-beta` header.")
    if len(seen.raw) > 300_000:
        return Error(429, _TOKENS, headers={"Retry-After": "5"})
    return next((step for words, step in _STEPS.items() if words in seen.raw), Answer())


def chat(role, text, **fields):
    return {"model": role, "messages": [{"role": "user", "content": text}], "max_tokens": 100, **fields}


def listed(counts):
    return ", ".join(f"{times:,} x {what}" for what, times in counts.most_common())


def _encoded(body):
    return json.dumps(body).encode()


class Neighbour:
    """The noisy tenant at one node. Each act is one round, and counts what it got in `met`."""

    def __init__(self, session, port, bomb):
        self._session = session
        self._port = port
        self._bomb = bomb
        self._large = _encoded(chat("insistent", "word " * 80_000))
        self._batch = _encoded({"model": "vectors", "input": ["word"] * 256, "dimensions": 1536})
        self._numbers = count()

    async def hasty(self, met):
        """a 20 ms timeout"""
        await self._post(met, _encoded(chat("hasty", "Wait a little")))

    async def breaking(self, met):
        """prompts that get 500"""
        await self._post(met, _encoded(chat("insistent", "Break")))

    async def echoing(self, met):
        """headers that are echoed in a 400"""
        for words in "unknown model", "credit balance":
            body = _encoded(chat("insistent", "Hello"))
            await self._post(met, body, {"anthropic-beta": f"`{words}`"}, path="messages")

    async def limited(self, met):
        """400 KB calls that are limited for tokens a minute"""
        await self._post(met, self._large)

    async def rambling(self, met):
        """20 s streams, to a model that it has taken out"""
        await self._post(met, _encoded(chat("insistent", "Ramble", stream=True)))

    async def strangers(self, met):
        """more connections with no key than there are descriptors"""
        await self._hold(met, DESCRIPTORS + 500, b"", 5)

    async def wrong_keys(self, met):
        """calls with a wrong key"""
        await asyncio.gather(*(self._post(met, b"{}", agent="nobody") for _ in range(20)))

    async def unfinished(self, met):
        """unfinished bodies, with `concurrency: 1`"""
        await self._hold(met, MAX_IN_FLIGHT + 50, self._unfinished("single"), 2)

    async def crowding(self, met):
        """unfinished bodies, with no limit"""
        await asyncio.sleep(3)  # its other acts need room too
        await self._hold(met, MAX_IN_FLIGHT + 50, self._unfinished("bot"), 1)

    async def repeating(self, met):
        """repeats of one Idempotency-Key, with `concurrency: 1`"""
        body, headers = _encoded(chat("insistent", "Wait long")), self._new_key()
        await asyncio.gather(*(self._post(met, body, headers, agent="single") for _ in range(MAX_IN_FLIGHT + 50)))
        await asyncio.sleep(2)

    async def gzipped(self, met):
        """twenty gzipped calls at once, each of 60 MB"""
        await asyncio.gather(*(self._post(met, self._bomb, {"Content-Encoding": "gzip"}) for _ in range(20)))

    async def batches(self, met):
        """embedding batches that are kept for their Idempotency-Key"""
        await self._post(met, self._batch, self._new_key(), path="embeddings")

    def _new_key(self):
        return {"Idempotency-Key": f"{self._port}-{next(self._numbers)}"}

    def _unfinished(self, agent):
        lines = ("POST /v1/chat/completions HTTP/1.1", "Host: gateway", f"Authorization: Bearer {key('noisy', agent)}")
        return "\r\n".join((*lines, "Content-Type: application/json", "Content-Length: 1000", "", "{")).encode()

    async def _post(self, met, body, headers=None, *, agent="bot", path="chat/completions"):
        url = f"http://127.0.0.1:{self._port}/v1/{path}"
        usual = {"Authorization": f"Bearer {key('noisy', agent)}", "Content-Type": "application/json"}
        try:
            async with self._session.post(url, data=body, headers=usual | (headers or {})) as reply:
                met[reply.status] += 1
                await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            met["dropped"] += 1

    async def _hold(self, met, connections, opening, seconds):
        """Opens connections, sends `opening` on each, and says no more."""

        async def hold():
            try:
                reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                try:
                    writer.write(opening)
                    said = await asyncio.wait_for(reader.read(12), seconds)
                finally:
                    writer.close()
                met[said[9:].decode() or "dropped"] += 1
            except TimeoutError:
                met["held"] += 1
            except ConnectionError:
                met["dropped"] += 1

        await asyncio.gather(*(hold() for _ in range(connections)))


ACTS = {name: act for name, act in vars(Neighbour).items() if not name.startswith("_")}


async def _make(ports, acts, pipe):
    met = {act: Counter() for act in acts}
    bomb = gzip.compress(_encoded(chat("roomy", "word " * 12_000_000)))

    async def keep_doing(act, neighbour):
        while True:
            await ACTS[act](neighbour, met[act])
            await asyncio.sleep(PAUSE)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session, asyncio.TaskGroup() as tasks:
        for port in ports:
            neighbour = Neighbour(session, port, bomb)
            for act in acts:
                tasks.create_task(keep_doing(act, neighbour))
        pipe.send("begun")
        await asyncio.to_thread(pipe.recv)
        pipe.send(met)


def give_way():
    """Leaves this process only the CPU that others do not want, since a real neighbour has a machine of its own."""
    os.setsid()
    os.nice(NICENESS)
    with suppress(AttributeError, OSError):  # these are Linux's, which shares the CPU out between sessions first
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        Path("/proc/self/autogroup").write_text(str(NICENESS))


def make(ports, acts, pipe):
    """Does the acts at every node until it is killed. It tells `pipe` when it begins, and when asked, what it met."""
    give_way()
    asyncio.run(_make(ports, acts, pipe))
