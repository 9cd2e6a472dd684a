"""Sets the metrics that describe a state rather than count events."""

import asyncio
from contextlib import suppress
from time import time

from gateway.control.explain import status_of
from gateway.core.failure import Refusal
from gateway.proxy.services import Services
from gateway.proxy.standings import Standing
from gateway.telemetry.metrics import Metrics

BUDGETS_WAIT = 2.0  # seconds, so that a scrape still succeeds, with their last figures, while the database hangs


async def refresh_gauges(services: Services, *, budgets: bool = True) -> None:
    metrics, snapshot, health, now = services.telemetry.metrics, services.snapshot, services.health, time()
    metrics.in_flight.set(len(services.in_flight))
    metrics.ledger_lag.set(services.ledger.lag)
    dropped, services.ledger.dropped_traces = services.ledger.dropped_traces, 0
    metrics.dropped_traces.inc(dropped)

    healthy, cooldown = {}, {}
    for model in snapshot.models.values():
        labels, keys = (model.name, model.provider.name), model.provider.keys
        healthy[labels] = float(status_of(health, model, keys, now).state != "unhealthy")
        cooldown[labels] = health.recovers_in(model, keys, now)
    metrics.show(metrics.healthy, healthy)
    metrics.show(metrics.cooldown, cooldown)
    providers = snapshot.providers.values()
    metrics.show(metrics.benched, {(each.name,): sum(key in health.benched for key in each.keys) for each in providers})
    if budgets:
        with suppress(Refusal, TimeoutError):
            standings = await asyncio.wait_for(services.budgets.standing(snapshot.budgeted(), now), BUDGETS_WAIT)
            await asyncio.to_thread(_show_budgets, metrics, standings)  # there can be thousands


def _show_budgets(metrics: Metrics, standings: list[Standing]) -> None:
    used, caps = {}, {}
    for standing in standings:
        for period, allowance in (
            ("daily", standing.daily),
            ("monthly", standing.monthly),
            ("credit", standing.credit),
        ):
            if allowance is not None and allowance.cap_usd is not None:
                labels = (standing.tenant, standing.agent, period)
                used[labels], caps[labels] = allowance.spent_usd, allowance.cap_usd
    metrics.show(metrics.budget_used, used)
    metrics.show(metrics.budget_cap, caps)
