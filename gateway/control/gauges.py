"""Sets the metrics that describe a state rather than count events."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from time import time

from gateway.billing.status import BudgetStatus
from gateway.control.health import health_figures
from gateway.control.key_use import count_in_use, expiring
from gateway.core.errors import StoreUnavailable
from gateway.providers import entries
from gateway.proxy.services import Services
from gateway.records.key_uses import last_uses
from gateway.records.policies import IssuedKey
from gateway.telemetry.metrics import Metrics

DATABASE_WAIT = 2.0  # seconds, so that a scrape still succeeds, with their last figures, while the database hangs


async def refresh_gauges(services: Services, *, budgets: bool = True) -> None:
    """Brings the gauges up to date. Those of the budgets need the database, and can be left out."""
    metrics = services.telemetry.metrics
    now = time()
    metrics.in_flight.set(len(services.in_flight))
    metrics.catalogue_age.set(entries.in_use().age)
    metrics.ledger_lag.set(services.ledger.lag)
    metrics.dropped_traces.inc(services.ledger.traces.dropped)
    services.ledger.traces.dropped = 0
    dropped_captures = services.filter_resources.content.dropped
    for reason, count in dropped_captures.items():
        metrics.dropped_captures.labels(reason).inc(count)
    dropped_captures.clear()
    _show_health(services, now)
    if budgets:
        accounts = services.snapshot.budgeted()
        with suppress(StoreUnavailable, TimeoutError):
            statuses = await asyncio.wait_for(services.budgets.status(accounts, now), DATABASE_WAIT)
            await asyncio.to_thread(_show_budgets, metrics, statuses)  # there can be thousands


async def refresh_expiring_keys(services: Services, keys: Iterable[IssuedKey]) -> None:
    """Brings the gauge of expiring keys up to date. While the database is away, it keeps its last figures."""
    metrics = services.telemetry.metrics
    now = time()
    soon = expiring(keys, now)
    with suppress(StoreUnavailable, TimeoutError):
        uses = await asyncio.wait_for(_last_uses(services), DATABASE_WAIT) if soon else {}
        metrics.show(metrics.expiring_keys, count_in_use(soon, uses, now))


async def _last_uses(services: Services) -> dict[tuple[str, str], float]:
    await services.ledger.flush()
    return await services.db.read(last_uses)


def _show_health(services: Services, now: float) -> None:
    metrics = services.telemetry.metrics
    figures = health_figures(services, now)
    metrics.show(metrics.healthy, figures.healthy)
    metrics.show(metrics.cooldown, figures.cooldown)
    metrics.show(metrics.skipping_tenants, figures.skipping_tenants)
    metrics.show(metrics.failing_keys, figures.failing_keys)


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
