"""Finds the roles of a Snapshot that cannot be served: cycles, unknown parents, and no model that is fit."""

from collections.abc import Iterator

from gateway.core.constraints import Constraints
from gateway.policy.built_in import BUILT_IN
from gateway.policy.plan import Plan, build_plan
from gateway.policy.snapshot import Layer, Snapshot, Tenant
from gateway.settings.problems import SettingsError, Where, unknown

MAX_INHERITANCE = 32  # for a change; a stored policy that goes deeper still serves


def role_problems(snapshot: Snapshot) -> Iterator[SettingsError]:
    """Plans each written role under the layers that can meet, so that no cycle or unfit role waits for traffic."""
    roles = set(BUILT_IN)
    chosen = {role for layers in _stacks(snapshot) for role, rule in layers[0].rules.items() if rule.chooses}
    for layers in _stacks(snapshot):
        roles.update(layers[0].rules)
        for role in layers[0].rules:
            try:
                _check_role(snapshot, layers, role, chosen)
            except SettingsError as problem:
                yield problem.with_traceback(None)  # thousands may be kept, without their frames
    for kind, role in snapshot.request_classes.items():
        if role not in roles:
            yield SettingsError(("request_classes", kind), unknown("role", role, roles))


def _stacks(snapshot: Snapshot) -> Iterator[tuple[Layer, ...]]:
    """Each layer that is to be checked, followed by the wider ones that it lies on."""
    yield (snapshot.platform,)
    for tenant in snapshot.tenants.values():
        yield from _tenant_stacks(tenant, snapshot.platform)


def _tenant_stacks(tenant: Tenant, platform: Layer) -> Iterator[tuple[Layer, ...]]:
    agents = [agent.layer for agent in tenant.agents.values() if agent.layer and agent.layer.rules]
    stages = [stage for stage in tenant.stages.values() if stage.says_something]
    yield (tenant.layer, platform)
    for layer in (*stages, *agents):
        yield (layer, tenant.layer, platform)
    # An agent can make a cycle together with a stage only if it inherits.
    for agent in agents:
        if any(rule.inherits for rule in agent.rules.values()):
            for stage in stages:
                yield (agent, stage, tenant.layer, platform)


def _check_role(snapshot: Snapshot, layers: tuple[Layer, ...], role: str, chosen: set[str]) -> None:
    """Checks the first layer's rule for a role. `chosen` is the roles that any layer at all gives models."""
    path = (*layers[0].path, "roles", role)
    rule = layers[0].rules[role]
    plan = build_plan(snapshot, layers, role, deepest=MAX_INHERITANCE)
    if plan is None:
        # A wide layer may give only constraints or options to a role whose models narrower layers choose.
        if role not in BUILT_IN and role not in chosen:
            raise SettingsError(path, "has no models: give it `chain`, `fixed`, `auto` or `inherits`")
    elif rule.pools or rule.constraints.requires:
        _check_some_model_fits(plan, path)


def _check_some_model_fits(plan: Plan, path: Where) -> None:
    """Raises if every model lacks a capability or the window that the role needs."""
    needed = Constraints(
        requires=plan.constraints.requires,
        implied=plan.constraints.implied,
        min_context=plan.constraints.min_context,
    )
    shortfalls = {}
    for model in plan.choices[0].models():
        unmet = needed.unmet(model)
        if unmet is None:
            return
        _, detail = unmet
        shortfalls[model.name] = detail
    listed = "; ".join(f"{name} {shortfall}" for name, shortfall in shortfalls.items())
    raise SettingsError(path, f"no model meets what it requires: {listed}")
