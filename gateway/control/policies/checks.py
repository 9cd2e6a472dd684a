"""What a change of policy must pass: its models exist and are fit, and its author stays within their bounds."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gateway.control.policies.documents import CHOICES, CONSTRAINTS, PLATFORM, allowed, at, called, place, roles
from gateway.control.policies.effective import Scopes, compile_scopes, is_gone, plan_at
from gateway.core.constraints import UNCONSTRAINED, Constraints
from gateway.core.errors import GatewayError
from gateway.policy.compile import role_problems
from gateway.policy.plan import BUILT_IN, build_plan
from gateway.policy.snapshot import Layer, Snapshot
from gateway.records.policies import Kind, Policy
from gateway.settings.problems import SettingsError, unknown
from gateway.settings.schema import Settings

_PLATFORMS_TO_SET = ("budget", "limits", "review", "require_eval", *CONSTRAINTS)


def check(file: Settings, current: Scopes, edited: Scopes, kind: Kind, *, confined: bool = False) -> None:
    """Raises for a fault that the edit brings, and not for one that was there already."""
    restoring = kind in ("import", "rollback", "inherits")  # may leave a role with its constraints and no models
    for scope, policy in edited.items():
        old = {*called(current.get(scope)), *allowed(current.get(scope))}
        for path, model in (*called(policy), *(() if restoring else allowed(policy))):
            if is_gone(file, model) and (path, model) not in old:
                raise SettingsError((*place(scope), *path), unknown("model", model, file.models))
    # Without the other tenants this is quick, and no message can name what is theirs.
    if PLATFORM not in edited:
        current = {scope: current.get(scope) for scope in (PLATFORM, *edited)}
    after = compile_scopes(file, {**current, **edited})
    problems = [each for each in role_problems(after) if PLATFORM in edited or each.path[0] == "tenants"]
    if restoring:
        inheriting = {
            (*place(scope), *path)
            for scope, policy in edited.items()
            for path, role in roles(policy or {})
            if role and role.keys().isdisjoint(CHOICES)
        }
        problems = [each for each in problems if each.path not in inheriting]
    if kind == "save":
        problems += [each for scope in edited for each in _unfit(after, scope, current.get(scope), edited[scope])]
    if not (problems or confined):
        return
    before = compile_scopes(file, current)
    for scope in edited if confined else ():
        for what in _loosened(current.get(scope) or {}, edited[scope], scope, before, after):
            raise GatewayError(403, "forbidden", f"An admin confined to a tenant cannot {what}. Ask a platform admin.")
    known = {str(each) for each in role_problems(before)}
    for problem in problems:
        if str(problem) not in known:
            raise problem


def _unfit(snapshot: Snapshot, scope: str, old: Policy | None, new: Policy | None) -> Iterator[SettingsError]:
    """Models new to a role that it would always skip."""
    for path, name in sorted({*called(new)} - {*called(old)}):
        with suppress(SettingsError):  # a cycle, which is reported as that
            plan = plan_at(snapshot, scope, path)
            if plan and (unmet := plan.constraints.unmet(snapshot.models[name])):
                yield SettingsError((*place(scope), *path), f"{name} is unfit for it ({unmet[0]}): {unmet[1]}")


def _loosened(old: Policy, new: Policy | None, tenant: str, before: Snapshot, after: Snapshot) -> Iterator[str]:
    """The tenant's own bounds are the platform's to set. Within them, its admin may tighten but never loosen."""
    if new is None:
        yield "delete it"
        return
    yield from (f"change its `{name}`" for name in _PLATFORMS_TO_SET if old.get(name) != new.get(name))
    for name in old.get("agents", {}) | new.get("agents", {}):
        was, now = at(old, ("agents", name)) or {}, at(new, ("agents", name)) or {}
        if now.get("can_pin") and not was.get("can_pin"):
            yield f"give agent {name!r} `can_pin`"
        for cap in ("budget", "limits"):
            if _raised(was.get(cap, {}), now.get(cap, {})):
                yield f"raise or remove the `{cap}` of agent {name!r}"
    if tenant not in before.tenants:
        return
    callers = [("", "", "")]
    callers += [(f" for stage {name!r}", "", name) for name in old.get("stages", {}) | new.get("stages", {})]
    callers += [(f" for agent {name!r}", name, "") for name in old.get("agents", {}) | new.get("agents", {})]
    compared = set()
    for whose, agent, stage in callers:
        stacks = before.layers(tenant, agent, stage), after.layers(tenant, agent, stage)
        if stacks in compared:  # most agents have no layer of their own
            continue
        compared.add(stacks)
        for role in dict.fromkeys([*(name for layer in stacks[0] for name in layer.rules), *BUILT_IN]):
            was_bound, now_bound = _bounds(before, stacks[0], role), _bounds(after, stacks[1], role)
            if now_bound + was_bound != now_bound:
                yield f"loosen role {role!r}{whose}, which must keep {', '.join(was_bound.words())}"


def _raised(old: dict[str, Any], new: dict[str, Any]) -> bool:
    softened = bool(old) and old.get("hard", True) and not new.get("hard", True)
    return softened or any(name not in new or new[name] > cap for name, cap in old.items() if name != "hard")


def _bounds(snapshot: Snapshot, layers: tuple[Layer, ...], role: str) -> Constraints:
    """With those that it inherits, since writing a chain in place of `inherits` would shed them."""
    if plan := build_plan(snapshot, layers, role):
        return replace(plan.constraints, implied=frozenset())
    own = [layer.rules[role].constraints for layer in layers if role in layer.rules]
    return sum([*own, snapshot.defaults.constraints, *(layer.constraints for layer in layers)], UNCONSTRAINED)
