"""A quiet tenant beside one that misbehaves in every way at once: python -m benchmarks.neighbours [SHAPE]...

Both use the same model on the same provider key. The neighbour and the providers run in processes of their own, so
that their work does not hold up the quiet tenant's clock. It exits with 1 if a quiet call failed or fell back.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import click

from benchmarks import noise
from benchmarks.checks import memory_of, raise_file_limit, running_at_start
from benchmarks.measure import percentiles
from benchmarks.targets import STORES, without_anchors
from gateway.sim import Answer, Simulator
from tests.cluster.fleet import key, stores
from tests.harness import STREAMING_APIS, Client, Gateway, eventually, free_port

SHAPES = {"one": "one process", "nodes": "nodes"}
RATE = 40  # quiet calls a second
WARM_UP = 1.0
_SPAWN = multiprocessing.get_context("spawn")


def settings(shared_port, bulk_port, store):
    """Large bodies and batches have a second provider, or its work on them would pass for the gateway's."""
    model = {"price": {"input": 1, "output": 1}, "max_output": 1000, "context": 100_000_000}
    budget = {"daily_usd": 1_000_000}
    document = {
        "server": {"max_in_flight": noise.MAX_IN_FLIGHT},
        "store": store,
        "providers": {
            "shared": {"base_url": f"http://127.0.0.1:{shared_port}/v1", "apis": STREAMING_APIS, "keys": ["key"]},
            "bulk": {"base_url": f"http://127.0.0.1:{bulk_port}/v1"},
        },
        "models": {
            "first": {**model, "provider": "shared"},
            "spare": {**model, "provider": "shared"},
            "roomy": {**model, "provider": "bulk"},
            "vectors": {**model, "provider": "bulk", "apis": ["embeddings"]},
        },
        "roles": {"chat": {"chain": ["first", "spare"]}},
        "tenants": {
            "quiet": {"budget": budget, "agents": {"bot": {"key": key("quiet")}}},
            "noisy": {"budget": budget, **noise.TENANT},
        },
    }
    return without_anchors(document)


def _provide(port, is_noise):
    if is_noise:
        noise.give_way()
    with Simulator(port, keep=1).in_thread() as simulator:
        simulator.script("first", noise.provider)
        simulator.script("roomy", Answer(delay=2))
        time.sleep(1e9)


@contextlib.contextmanager
def _process(work, *arguments):
    process = _SPAWN.Process(target=work, args=arguments, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


@contextlib.contextmanager
def _provider(*, is_noise=False):
    port = free_port()

    def listening():
        with contextlib.suppress(ConnectionError):
            return Client(port).get("/")

    with _process(_provide, port, is_noise):
        eventually(listening, 60, "the provider")
        yield port


@contextlib.contextmanager
def _node(written):
    """A gateway with few enough file descriptors for strangers to ask for them all."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        limit = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, {(noise.DESCRIPTORS,) * 2})"
        node = Gateway(directory, written, running_at_start(directory, limit))
        try:
            yield node.start()
        finally:
            node.kill()


@dataclass
class Quiet:
    """The quiet tenant's calls, at a steady rate whatever becomes of them, and to each node in turn."""

    urls: list[str]
    latencies: list[float] = field(default_factory=list)
    failed: Counter = field(default_factory=Counter)
    fell_back: Counter = field(default_factory=Counter)

    async def run(self, seconds):
        """Some calls are streamed, some come on a new connection, some have a new key, and some repeat the first."""
        repeated = {"Idempotency-Key": f"quiet-{time.time()}"}
        kept = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30))
        fresh = aiohttp.ClientSession(timeout=kept.timeout, connector=aiohttp.TCPConnector(force_close=True))
        async with kept, fresh, asyncio.TaskGroup() as calls:
            await self._call(kept, self.urls[0], repeated, stream=False)
            began = time.monotonic()
            for number in range(int(seconds * RATE)):
                await asyncio.sleep(began + number / RATE - time.monotonic())
                is_repeat = number % 11 == 10
                headers = repeated if is_repeat else {"X-Gateway-Conversation": f"talk-{number % 7}"}
                if number % 11 == 5:
                    headers["Idempotency-Key"] = f"quiet-{began}-{number}"
                session = fresh if number % 5 == 0 else kept
                url = self.urls[number % len(self.urls)]
                calls.create_task(self._call(session, url, headers, stream=number % 3 == 0 and not is_repeat))
        return self

    async def _call(self, session, url, headers, *, stream):
        headers = {"Authorization": f"Bearer {key('quiet')}", **headers}
        began = time.monotonic()
        try:
            body = noise.chat("chat", "Hello", stream=stream)
            async with session.post(f"{url}/v1/chat/completions", json=body, headers=headers) as reply:
                content = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self.failed[type(error).__name__] += 1
            return
        finally:
            self.latencies.append(time.monotonic() - began)
        if reply.status != 200:
            self.failed[f"{reply.status} {json.loads(content)['error']['code']}"] += 1
        elif reply.headers["X-Gateway-Model"] != "first":
            self.fell_back[reply.headers.get("X-Gateway-Fallback", "by its conversation")] += 1

    @property
    def p99(self):
        return percentiles(self.latencies)[1]

    def __str__(self):
        return (
            f"{len(self.latencies):,} calls, {_counted(self.failed)} failed, {_counted(self.fell_back)} fell back, "
            f"p50 {percentiles(self.latencies)[0]:.1f} ms, p99 {self.p99:.1f} ms"
        )


def _counted(causes):
    return f"{causes.total()} ({noise.listed(causes)})" if causes else "0"


def measure(shape, seconds, acts):
    """Prints how the quiet tenant fares alone and beside its neighbour. Returns whether every call went well."""
    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(_provider()), stack.enter_context(_provider(is_noise=True))
        written = settings(*ports, stack.enter_context(stores(SHAPES[shape])))
        nodes = [stack.enter_context(_node(written)) for _ in range(2 if shape == "nodes" else 1)]
        urls = [node.url for node in nodes]
        asyncio.run(Quiet(urls).run(WARM_UP))
        alone = asyncio.run(Quiet(urls).run(seconds))
        print(f"  alone:  {alone}", flush=True)

        ours, theirs = _SPAWN.Pipe()
        memories = [stack.enter_context(memory_of(node.process.pid)) for node in nodes]
        with _process(noise.make, [node.port for node in nodes], acts, theirs):
            theirs.close()  # so that its death is an error here, and not a wait
            ours.recv()
            beside = asyncio.run(Quiet(urls).run(seconds))
            ours.send("stop")
            met = ours.recv()
    print(f"  beside: {beside}")
    print(f"  p99 added: {beside.p99 - alone.p99:.1f} ms; most memory: {max(each.peak for each in memories):,.0f} MB")
    print("  The neighbour:")
    for act, results in met.items():
        print(f"    {act}, {noise.ACTS[act].__doc__}: {noise.listed(results) or 'nothing has ended'}")
    if not any(met.values()):
        raise SystemExit("The neighbour got too little CPU to do anything, so this shows nothing.")
    return not any(each.failed or each.fell_back for each in (alone, beside))


@click.command()
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--seconds", type=click.FloatRange(1), default=30.0, show_default=True, help="Alone, and again beside.")
@click.option("--act", "acts", multiple=True, type=click.Choice(list(noise.ACTS)), help="Only this one of its acts.")
def main(shapes, seconds, acts):
    """Runs on `one` process, and on two `nodes` with Redis and PostgreSQL."""
    shapes = shapes or list(SHAPES)
    if "nodes" in shapes and not all(map(os.environ.get, STORES.values())):
        raise click.UsageError(f"`nodes` needs {' and '.join(STORES.values())}. Set them, or name only `one`.")
    raise_file_limit()
    unharmed = []
    for shape in shapes:
        print(f"{shape}:", flush=True)
        unharmed.append(measure(shape, seconds, acts or list(noise.ACTS)))
    if not all(unharmed):
        raise SystemExit("A call of the quiet tenant's failed or fell back.")


if __name__ == "__main__":
    main()
