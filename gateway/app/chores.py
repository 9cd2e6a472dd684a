"""What a process does once a second, beside serving."""

from collections.abc import Awaitable, Callable
from functools import partial

from gateway.control import probes
from gateway.control.gauges import refresh_gauges
from gateway.proxy.services import Services

Chore = Callable[[], Awaitable[None]]


def chores(services: Services, workers: int) -> list[Chore]:
    found: list[Chore] = [services.resets.follow, partial(probes.follow, services)]
    if workers > 1:  # a scrape refreshes only the worker that answers it
        found.append(partial(refresh_gauges, services, budgets=False))
    return found
