"""What a process does once a second, beside serving."""

from collections.abc import Awaitable, Callable
from functools import partial

from gateway.apis import resent
from gateway.app.sign_in import keep_signing_keys
from gateway.control import probes
from gateway.control.forgetting import Follower
from gateway.control.gauges import refresh_gauges
from gateway.control.incidents import Retirer
from gateway.control.nodes import Announcer
from gateway.proxy.services import Services

Job = Callable[[], Awaitable[None]]


def periodic_jobs(services: Services, workers: int) -> list[Job]:
    """The jobs of a process that is one of so many workers."""
    found: list[Job] = [services.resets.follow, partial(probes.follow, services), partial(keep_signing_keys, services)]
    found += [Follower(services).follow, Announcer(services).announce, Retirer(services).follow]
    found += [resent.forget_old, services.follow_digest_key]
    if workers > 1:  # a scrape refreshes only the worker that answers it
        found.append(partial(refresh_gauges, services, budgets=False))
    return found
