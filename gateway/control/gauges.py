"""Sets the metrics that describe a state rather than count events."""

import asyncio
from contextlib import suppress
from time import time

from gateway.billing.status import BudgetStatus
from gateway.control.explain import status_of
from gateway.core.errors import StoreUnavailable
from gateway.proxy.services import Services
from gateway.telemetry.metrics import Metrics

BUDGETS_WAIT = 2.0  # seconds, so that a scrape still succeeds, with their last figures, while the database hangs


async def refresh_gauges(services: Services, *, budgets: bool = True) -> None:
    """Brings the gauges up to date. Those of the budgets need the database, and can be left out."""
    metrics = services.telemetry.metrics
    now = time()
    metrics.in_flight.set(len(services.in_flight))
    metrics.ledger_lag.set(services.ledger.lag)
    metrics.dropped_traces.inc(services.ledger.dropped_traces)
    services.ledger.dropped_traces = 0
    _show_health(services, now)
    if budgets:
        accounts = services.snapshot.budgeted()
        with suppress(StoreUnavailable, TimeoutError):
            statuses = await asyncio.wait_for(services.budgets.status(accounts, now), BUDGETS_WAIT)
            await asyncio.to_thread(_show_budgets, metrics, statuses)  # there can be thousands


def _show_health(services: Services, now: float) -> None:
    metrics = services.telemetry.metrics
    health = services.health
    healthy = {}
    cooldown = {}
    for model in services.snapshot.models.values():
        labels = (model.name, model.provider.name)
        keys = model.provider.keys
        state = status_of(health, model, keys, now).state
        healthy[labels] = 0.0 if state == "unhealthy" else 1.0
        cooldown[labels] = health.recovers_in(model, keys, now)
    metrics.show(metrics.healthy, healthy)
    metrics.show(metrics.cooldown, cooldown)

    failing_keys = {}
    for provider in services.snapshot.providers.values():
        failing = [key for key in provider.keys if key in health.failing_keys]
        failing_keys[(provider.name,)] = len(failing)
    metrics.show(metrics.failing_keys, failing_keys)


def _show_budgets(metrics: Metrics, statuses: list[BudgetStatus]) -> None:
    used = {}
    caps = {}
    for status in statuses:
        allowances = {"daily": status.daily, "monthly": status.monthly, "credit": status.credit}
        for period, allowance in allowances.items():
            if allowance is not None and allowance.cap_usd is not None:
                labels = (status.tenant, status.agent, period)
                used[labels] = allowance.spent_usd
                caps[labels] = allowance.cap_usd
    metrics.show(metrics.budget_used, used)
    metrics.show(metrics.budget_cap, caps)
