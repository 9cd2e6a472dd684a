"""Routes and health as people read them, from the resolver and the signals that serve traffic."""

import asyncio
from statistics import median
from time import time
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.model import Model, ProviderKey
from gateway.core.records import Skip
from gateway.core.request import RequestFeatures, RoutingRequest
from gateway.health.tracker import Health, ModelHealth
from gateway.policy.plan import role_names
from gateway.proxy.services import Services
from gateway.routing.resolver import resolve
from gateway.settings.problems import unknown


class KeyHealth(Struct):
    key: str
    state: str  # ok, cooling, auth or billing
    recovers_in: float


class ModelStatus(Struct):
    model: str
    provider: str
    tenant: str | None  # whose own keys these figures are for
    state: Literal["healthy", "unhealthy", "cooling", "disabled", "no_credentials"]
    reason: str
    calls: int
    failures: int
    median_ms: float | None
    down_for: float | None
    trial_in: float | None
    keys: list[KeyHealth]


class CanaryShare(Struct):
    model: str
    percent: float
    running: bool


class RoleRoute(Struct):
    role: str
    source: str
    fixed: bool
    chain: list[str]
    usual_chain: list[str]  # as it would be with every model healthy
    skipped: list[Skip]
    required: tuple[str, ...]
    canary: CanaryShare | None
    reason: str


class Explanation(Struct):
    tenant: str
    agent: str
    stage: str
    policy_digest: str
    roles: dict[str, RoleRoute]
    health: list[ModelStatus]


async def explain(services: Services, tenant: str, agent: str, stage: str) -> Explanation:
    snapshot, now = services.snapshot, time()
    owner = snapshot.tenants.get(tenant)
    if owner is None:
        raise GatewayError(404, "unknown_tenant", unknown("tenant", tenant, snapshot.tenants))
    if agent and agent not in owner.agents:
        raise GatewayError(404, "unknown_agent", unknown("agent", agent, owner.agents))
    accounts = owner.agents.get(agent, owner.anyone).accounts
    signals = services.signals(now)
    signals.tight = await services.budgets.tight(accounts, now)
    stage, roles = stage.lower(), {}
    for role in role_names(snapshot, tenant, agent, stage if stage in owner.stages else ""):
        await asyncio.sleep(0)  # a wildcard import makes hundreds of roles
        call = RoutingRequest("", tenant, agent, role, RequestFeatures(), stage)
        route = resolve(call, snapshot, signals)
        usual = [
            target.model.name
            for target in resolve(call, snapshot, replace(signals, health=Health(), tight=False)).targets
        ]
        plan, chain = route.plan, [target.model.name for target in route.targets]
        canary = (
            CanaryShare(plan.canary.model.name, plan.canary.percent, route.canary is not None) if plan.canary else None
        )
        roles[role] = RoleRoute(
            role, route.source, plan.fixed, chain, usual, route.skipped, plan.required, canary, route.reason
        )
    return Explanation(tenant, agent, stage, owner.policy_digest, roles, model_statuses(services, tenant))


def model_statuses(services: Services, tenant: str | None) -> list[ModelStatus]:
    """As one tenant meets each model; or, for None, on the platform's keys and on every tenant's own."""
    snapshot, now = services.snapshot, time()
    owners = [each for each in snapshot.tenants.values() if each.keys and tenant in (None, each.name)]
    statuses = []
    for model in snapshot.models.values():
        own = [each.keys[model.provider.name] for each in owners if model.provider.name in each.keys]
        rings = own if own and tenant is not None else [model.provider.keys, *own]
        statuses += [status_of(services.health, model, keys, now) for keys in rings]
    return statuses


def status_of(health: Health, model: Model, keys: tuple[ProviderKey, ...], now: float) -> ModelStatus:
    owner = keys[0].owner if keys else ""
    seen = health.models.get((model.name, owner)) or ModelHealth()
    down = seen.down_since is not None
    status = ModelStatus(
        model=model.name,
        provider=model.provider.name,
        tenant=owner or None,
        state="healthy",
        reason=seen.reason,
        calls=len(seen.failed),
        failures=sum(seen.failed),
        median_ms=median(seen.latencies) * 1000 if seen.latencies else None,
        down_for=None if seen.down_since is None else now - seen.down_since,
        trial_in=max(seen.trial_at - now, 0) if down else None,
        keys=[_key_health(health, model, key, now) for key in keys],
    )
    if not model.enabled:
        status.state = "disabled"
    elif not keys:
        status.state = "no_credentials"
    elif down:
        status.state = "unhealthy"
    elif not health.usable_keys(model, keys, now):
        status.state = "cooling"
    return status


def _key_health(health: Health, model: Model, key: ProviderKey, now: float) -> KeyHealth:
    if key in health.failing_keys:
        until, kind = health.failing_keys[key]
        return KeyHealth(key.label, kind, max(until - now, 0))
    cooling = health.cooling_for(model, key, now)
    return KeyHealth(key.label, "cooling" if cooling else "ok", cooling)
