"""Faults, hang-ups and reloads for a long time: does anything grow, and does the ledger match the provider?"""

import asyncio
import contextlib
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import takewhile
from pathlib import Path

import aiohttp
import click
import psutil

from benchmarks.histories import STAMP
from benchmarks.loads import agent, prose, small, with_tools
from gateway import sim
from gateway.sim.shapes import APIS
from tests.harness import STREAMING_APIS, Gateway, eventually

KEY = "sk-soak-0123456789abcdef"
ROUNDS = 20
FAULTS = (
    *(sim.Error(500), sim.Error(503), sim.Error(429, headers={"Retry-After": "1"}), sim.REFUSAL, sim.RESET),
    *(sim.SILENCE, sim.KEEPALIVES, sim.ERROR_IN_200, sim.HTML_IN_200, sim.OPENER_THEN_ERROR, sim.OPENER_THEN_END),
    *(sim.CUT, sim.CUT_CLEANLY, sim.STALL, sim.ERROR_AFTER_CONTENT, sim.HALF_TOOL_CALL, sim.Answer(delay=0.4)),
)
ROLES = {
    "plain": {},
    "hedged": {"hedge_after": 0.1},
    "buffered": {"stream": "buffered"},
    "enforced": {"contract": "enforce"},
    "translated": {"chain": ["chat-only", "second"]},
    "guarded": {"guards": ["secrets"], "capture": "5m"},
    "cached": {"reply_cache": "1h"},
}
TABLES = ("replies", "cached_replies", "claims", "conversations", "items", "histories")
# Loaded into the gateway's process, to report on SIGUSR1 what cannot be seen from outside.
CENSUS = """
import asyncio, gc, json, resource, signal, sys, time
times = []
gc.callbacks.append(lambda *_: times.append(time.thread_time()))
def census(*_):
    pause = max((end - start for start, end in zip(times[::2], times[1::2])), default=0)
    gc.collect()
    times.clear()
    figures = {"tasks": len(asyncio.all_tasks()), "blocks": sys.getallocatedblocks(), "pause": pause}
    print(json.dumps({"event": "census", "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, **figures}))
signal.signal(signal.SIGUSR1, census)
"""
ROW = "{:>7}{:>9}{:>9}{:>9}{:>15}{:>13}{:>13}{:>9}{:>7}{:>11}"
COLUMNS = (
    *("minute", "calls", "RSS MiB", "peak MiB", "Python blocks", "GC pause ms"),
    *("descriptors", "threads", "tasks", "in flight"),
)
CALLS_PER_HISTORY = 120  # so that an agent's history and tools come a few times, and then give way to new ones


def settings(url, edition, table_size=None, **stores):
    model = {"capabilities": ["tools"], "context": 1_000_000, "max_output": 8192, "price": {"input": 1, "output": 3}}
    providers = {"first": list(STREAMING_APIS), "second": list(STREAMING_APIS), "chat-only": ["chat"]}
    timeouts = {"first_token": 1, "idle": 1, "reply": 1, "total": 10 + edition}
    account = {"budget": {"daily_usd": 1e6}, "limits": {"concurrency": 1000}, "agents": {"caller": {"key": KEY}}}
    sizes = dict.fromkeys(TABLES, table_size) | {"provider_ids": 1000} if table_size else {}
    document = {
        "store": {"sizes": sizes} | {name: address for name, address in stores.items() if address},
        "guards": {"secrets": {"detect": ["secrets", "card"], "action": "mask"}},
        "health": {"min_cooldown": 0.5, "max_cooldown": 2},
        "providers": {name: {"base_url": url, "apis": apis, "keys": ["a", "b"]} for name, apis in providers.items()},
        "models": {name: {**model, "provider": name} for name in providers},
        "defaults": {"timeouts": timeouts, "keepalive": 0.5},
        "roles": {name: {"chain": ["first", "second"], **role} for name, role in ROLES.items()},
        "tenants": {"soak": account},
    }
    return json.loads(json.dumps(document))  # without YAML anchors


class LongRunning(Gateway):
    """A gateway whose log is read once, since parsing all of it at each look would hold up the callers."""

    def __init__(self, directory, settings):
        super().__init__(directory, settings)
        self.logged = Counter()
        self._lines = []
        self._read_to = 0

    def logs(self, event=None):
        """Its JSON log lines but those of calls, which are only counted."""
        with self._output.open("rb") as output:
            output.seek(self._read_to)
            for written in takewhile(lambda line: line.endswith(b"\n"), output):
                self._read_to += len(written)
                line = json.loads(written) if written.startswith(b"{") else {"event": "not JSON"}
                self.logged[line.get("event")] += 1
                if line.get("event") != "request":
                    self._lines.append(line)
        return [line for line in self._lines if event in (None, line.get("event"))]


def _members(body):
    """A body's JSON without its opening brace, and with STAMP in its question and its first tool."""
    written = json.dumps(body).replace("France", STAMP).replace('"description": "', f'"description": "{STAMP}', 1)
    return written[1:].encode()


async def _ending(reply):
    """A reply's status, and an error's cause."""
    body = await reply.read()
    if reply.ok:
        return str(reply.status)
    error = json.loads(body)["error"]
    return f"{reply.status} {error.get('code') or error.get('type')}"


class Callers:
    def __init__(self, url):
        self.ended = Counter()
        self.slowest = 0.0
        self._url = url
        self._dice = random.Random(0)
        self._bodies = {api: [_members(body(api)) for body in (small, with_tools, agent)] for api in STREAMING_APIS}

    async def call(self, session):
        dice = self._dice
        api = dice.choice(STREAMING_APIS)
        [asked] = dice.choices(self._bodies[api], weights=(12, 7, 1))
        own = {"model": dice.choice(list(ROLES)), "stream": dice.random() < 0.6, "temperature": dice.random()}
        stamp = b"%010d" % (self.ended.total() // CALLS_PER_HISTORY)
        body = b"%b, %b" % (json.dumps(own)[:-1].encode(), asked.replace(STAMP.encode(), stamp))
        # Most calls bring a new conversation and a new key, so that the tables fill.
        conversation = dice.getrandbits(64) if dice.random() < 0.8 else dice.randrange(200)
        headers = {"X-Gateway-Conversation": str(conversation), "Content-Type": "application/json"}
        if dice.random() < 0.8:
            headers["Idempotency-Key"] = str(dice.getrandbits(64))
        hangs_up = dice.random() < 0.1
        began = time.monotonic()
        try:
            async with (
                asyncio.timeout(dice.random() * 0.05 if hangs_up else 60),
                session.post(f"/v1{APIS[api].path}", data=body, headers=headers) as reply,
            ):
                self.ended[await _ending(reply)] += 1
        except TimeoutError:
            self.ended["hung up" if hangs_up else "NEVER ANSWERED"] += 1
        except aiohttp.ClientPayloadError:
            self.ended["broken off"] += 1
        self.slowest = max(self.slowest, time.monotonic() - began)

    async def run(self, rate, seconds):
        """Closes its connections at the end, since each holds a task and a descriptor of the gateway's."""
        began = time.monotonic()
        unlimited = aiohttp.TCPConnector(limit=0)  # or a call could spend its time waiting for a connection of ours
        session = aiohttp.ClientSession(self._url, connector=unlimited, headers={"Authorization": f"Bearer {KEY}"})
        async with session, asyncio.TaskGroup() as group:
            for number in range(int(rate * seconds)):
                await asyncio.sleep(began + number / rate - time.monotonic())
                group.create_task(self.call(session))


def census(gateway):
    before, process = len(gateway.logs("census")), psutil.Process(gateway.process.pid)
    process.send_signal(signal.SIGUSR1)
    inside = eventually(lambda: gateway.logs("census")[before:], 30)[0]
    memory, in_flight = process.memory_info().rss >> 20, int(gateway.metrics().total("gateway_in_flight"))
    python = (f"{inside['blocks']:,}", f"{inside['pause'] * 1000:.0f}")
    return memory, inside["peak"] >> 10, *python, process.num_fds(), process.num_threads(), inside["tasks"], in_flight


def ledger(gateway):
    rows, page = [], {"next": ""}
    while page["next"] is not None:
        page = gateway.admin("/attempts?limit=1000" + (page["next"] and f"&after={page['next']}")).json
        rows += page["data"]
    return rows


def compare(rows, saw):
    """Prints how the ledger stands to the provider's view, and gives the count of differences that are faults."""
    by_id = {row["id"]: row for row in rows}
    unseen = [row for row in rows if row["id"] not in saw]
    reported = [(row, saw[row["id"]]) for row in rows if row["basis"] == "reported" and row["id"] in saw]
    print(f"The provider saw {len(saw):,} requests, and the ledger has {len(rows):,} attempts.")
    print("By outcome:", dict(Counter(f"{row['outcome']} {row['detail'] or ''}".strip() for row in rows).most_common()))
    print("By basis:", dict(Counter(row["basis"] for row in rows).most_common()))
    print("Stopped before the provider read them:", dict(Counter(row["outcome"] for row in unseen)))
    faults = {
        "Missing from the ledger": len(saw.keys() - by_id.keys()),
        "In the ledger twice": len(rows) - len(by_id),
        "Never settled": sum(row["outcome"] == "interrupted" for row in rows),
        "Answered, yet never seen by the provider": sum(row["outcome"] == "ok" for row in unseen),
        "Tokens that differ from the provider's": sum(
            (row["input_tokens"], row["output_tokens"]) != (usage.input, usage.output) for row, usage in reported
        ),
    }
    for fault, count in faults.items():
        print(f"{fault}: {count}")
    return sum(faults.values())


async def soak(directory, minutes, rate, **choices):
    saw, arrived = {}, []
    behaviour = sim.flaky(0.15, *FAULTS, otherwise=sim.Answer(prose(4000), events=4, pace=0.003))
    async with contextlib.AsyncExitStack() as stack:
        provider = await stack.enter_async_context(sim.Simulator(keep=0))
        for model in settings("", 0)["models"]:
            provider.script(model, lambda seen: arrived.append(seen) or behaviour)
        (directory / "sitecustomize.py").write_text(CENSUS)
        edited = partial(settings, provider.url, **choices)
        gateway = LongRunning(directory, edited(0))
        gateway.env["PYTHONPATH"] += f":{directory}"
        stack.callback(gateway.kill)
        gateway.start()
        callers = Callers(gateway.url)

        print("Each row is taken in a pause, when no call should be in flight.")
        print(ROW.format(*COLUMNS))
        began, seconds = time.monotonic(), minutes * 60 / ROUNDS
        for edition in range(ROUNDS):
            traffic = asyncio.create_task(callers.run(rate, seconds))
            for document in (edited(edition), "roles: [broken", edited(edition + 1)):
                await asyncio.sleep(seconds / 4)
                await asyncio.to_thread(gateway.reload, document)
            await traffic
            await asyncio.sleep(1)
            figures = await asyncio.to_thread(census, gateway)
            print(ROW.format(f"{(time.monotonic() - began) / 60:.1f}", callers.ended.total(), *figures), flush=True)
            saw |= {seen.headers["Idempotency-Key"]: seen.usage for seen in arrived}
            arrived.clear()

        print("Calls ended:", dict(callers.ended.most_common()))
        print(f"The slowest took {callers.slowest:.1f} s.")
        print("Logged:", dict(gateway.logged.most_common()))
        faults = compare(await asyncio.to_thread(ledger, gateway), saw)
        crashes = gateway.metrics().total("gateway_requests_total", outcome="internal_error")
        print(f"Internal errors: {crashes:.0f}")
        return faults + crashes + callers.ended["NEVER ANSWERED"]


@click.command(help=__doc__)
@click.option("--minutes", default=40.0, type=click.FloatRange(0.1), show_default=True)
@click.option("--rate", default=200, type=click.IntRange(1), show_default=True, help="Calls a second.")
@click.option("--table-size", help="Such as 256KiB: tables that fill at once cannot hide a leak in a short run.")
@click.option("--redis", help="The URL of a Redis that nothing else uses.")
@click.option("--postgres", help="The URL of an empty database.")
def main(**choices):
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(bool(asyncio.run(soak(Path(directory), **choices))))


if __name__ == "__main__":
    main()
