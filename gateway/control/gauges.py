"""Sets the metrics that describe a state rather than count events."""

import asyncio
from contextlib import suppress
from time import time

from gateway.billing.status import BudgetStatus
from gateway.control.explain import status_of
from gateway.core.errors import GatewayError
from gateway.proxy.services import Services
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
    metrics.show(
        metrics.failing_keys, {(each.name,): sum(key in health.failing_keys for key in each.keys) for each in providers}
    )
    if budgets:
        with suppress(GatewayError, TimeoutError):
            statuses = await asyncio.wait_for(services.budgets.status(snapshot.budgeted(), now), BUDGETS_WAIT)
            await asyncio.to_thread(_show_budgets, metrics, statuses)  # there can be thousands


def _show_budgets(metrics: Metrics, statuses: list[BudgetStatus]) -> None:
    used, caps = {}, {}
    for status in statuses:
        for period, allowance in (
            ("daily", status.daily),
            ("monthly", status.monthly),
            ("credit", status.credit),
        ):
            if allowance is not None and allowance.cap_usd is not None:
                labels = (status.tenant, status.agent, period)
                used[labels], caps[labels] = allowance.spent_usd, allowance.cap_usd
    metrics.show(metrics.budget_used, used)
    metrics.show(metrics.budget_cap, caps)
