"""The CPU that `auto` adds to a call, by the number of outcomes stored: `python -m benchmarks.auto`."""

import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path

from gateway.quality import Quality
from gateway.records import outcomes
from gateway.records.database import Database
from gateway.records.ledger import Ledger
from gateway.records.outcomes import Work
from gateway.routing.auto import order
from gateway.state import open_state

MODELS = ["poor", "fair", "best"]
WHERE = "tenant", "role", ""
SIZES = 100, 1_000_000
FRESH = 100  # outcomes that settle in the measured step; the rest are stored as counted already
AT_ONCE = 10_000
CALLS = 50_000


def work(number):
    """An outcome of each model in turn. They pass three, six and nine times in ten."""
    model = number % 3
    passed = number % 10 < 3 * (model + 1)
    return Work(f"{number:032x}", *WHERE, MODELS[model], number, calls=1, ended=True, passed=passed)


async def measure(size, directory):
    db = Database(directory, None)
    await db.open()
    for start in range(0, size - FRESH, AT_ONCE):
        works = [work(number) for number in range(start, min(start + AT_ONCE, size - FRESH))]
        await db.write(partial(outcomes.save_works, works=works, counted=True))
    await db.write(partial(outcomes.save_works, works=list(map(work, range(size - FRESH, size))), counted=False))
    quality = Quality(db, await open_state(None), Ledger(db, directory, trace_retention=0), directory)

    started = time.process_time()
    await quality.sync()
    settled = time.process_time()
    for _ in range(CALLS):
        models, reason = order(MODELS, quality.scores(*WHERE), "quality", 20, True)
        quality.decided(*WHERE, models[0], reason)
    ended = time.process_time()

    assert quality.scores(*WHERE).records["best"].runs >= 0.8 * CALLS
    await db.close()
    return (ended - settled) / CALLS * 1e6, (settled - started) * 1e3


def main():
    print(f"| Outcomes | Each call | Settling {FRESH} more |")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            call, settling = asyncio.run(measure(size, Path(directory)))
        print(f"| {size:,} | {call:.1f} µs | {settling:.0f} ms |")


if __name__ == "__main__":
    main()
