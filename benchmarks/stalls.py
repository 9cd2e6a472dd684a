"""How long a large request or reply holds up other calls: python -m benchmarks.stalls --only gemini"""

import asyncio
import signal
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import click
import uvloop

from benchmarks import features, large
from benchmarks.checks import running_at_start
from benchmarks.loads import CORE
from benchmarks.measure import cpu_once_idle, staged
from benchmarks.targets import gateway
from benchmarks.traffic import UPSTREAM_MODEL, Provider, drive, requests_for
from gateway.apis import PROVIDER_APIS
from tests.harness import eventually

PROBE = Path(__file__).with_name("stall_probe.py").read_text()
PRICE = {"input": 0.1, "output": 0.3, "image": 0.04, "second": 0.0001, "characters": 15}
KINDS = {"requests": large.requests, "replies": large.replies}
# The options of the role that each column is measured with.
FEATURES = {
    "plain": {},
    "capture": {"capture": "1h"},
    "guard": {"guards": ["all"]},
    "cache": {"reply_cache": "1h"},
    "replay": {},  # its calls have an Idempotency-Key
}


def _probed_gateway(load, stage):
    """A gateway with the probe in it, and a role for each API and feature."""
    guard = {"detect": features.KINDS, "action": "mask", "on": ["request", "reply"]}
    provider = {"base_url": f"{stage.origin}/v1", "keys": ["provider-key"]}
    model = {
        "id": UPSTREAM_MODEL,
        "capabilities": ["tools", "vision"],
        "context": 100_000_000,
        "max_output": 8192,
        "price": PRICE,
    }
    settings = {
        "guards": {"all": guard},
        "providers": {api: provider | {"apis": [api]} for api in PROVIDER_APIS},
        "models": {f"{api}-model": model | {"provider": api} for api in PROVIDER_APIS},
        "roles": {
            f"{api}-{feature}": {"chain": [f"{api}-model"], **options}
            for api in PROVIDER_APIS
            for feature, options in FEATURES.items()
        },
    }
    env = running_at_start(stage.directory, PROBE)
    return gateway(replace(load, settings=settings), replace(stage, env=env))


async def _stall(endpoint, load, feature):
    """The longest stall of one call and its CPU time in all, with what was put off until after the reply."""
    ours = endpoint.gateway
    request = next(requests_for(load, replace(endpoint, model=f"{load.api}-{feature}"), load.api))
    if feature == "replay":
        request = request.replace(b"\r\n", f"\r\nIdempotency-Key: {uuid4()}\r\n".encode(), 1)
    earlier = len(ours.logs("stall"))
    ours.process.send_signal(signal.SIGUSR1)
    await drive(endpoint.port, iter([request]), 1, 0)
    if feature == "capture":
        await cpu_once_idle(endpoint.pid)
    else:
        await asyncio.sleep(0.05)
    ours.process.send_signal(signal.SIGUSR2)
    [figures] = eventually(lambda: ours.logs("stall")[earlier:])
    return f"{figures['longest'] * 1000:.0f} of {figures['total'] * 1000:,.0f}"


async def measure(loads, chosen):
    print(f"{'The longest stall, of the CPU time in all, ms':<56}", *(f"{feature:>14}" for feature in chosen))
    provider = Provider(CORE["small"])
    async with staged(_probed_gateway, provider) as (endpoint, _):
        for load in loads:
            provider.serve(load)
            cells = [await _stall(endpoint, load, feature) for feature in chosen]
            print(f"  {load.about:<54}", *(f"{cell:>14}" for cell in cells), flush=True)


@click.command(help=__doc__)
@click.argument("kinds", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--only", default="", help="The rows that have this text.")
@click.option("--feature", "chosen", multiple=True, type=click.Choice(list(FEATURES)), help="Only this column.")
def main(kinds, only, chosen):
    for kind in kinds or KINDS:
        print(f"{kind}:")
        uvloop.run(measure((load for load in KINDS[kind]() if only in load.about), chosen or FEATURES))


if __name__ == "__main__":
    main()
