"""Imports, rollbacks and clearing: the changes that can leave a role inheriting."""

from msgspec import Struct

from gateway.control.policies.documents import CHOICES, CONSTRAINTS, PLATFORM, Path, allowed, chosen, with_roles
from gateway.control.policies.effective import compile_scopes, is_gone, plan_at
from gateway.core.model import Model
from gateway.policy.snapshot import Snapshot
from gateway.records.policies import Policy
from gateway.settings.schema import Settings


class Restored(Struct):
    policy: Policy
    notes: list[str] = []  # what could not be restored
    to_confirm: list[str] = []


def cleared(role: Policy | None) -> Policy | None:
    """The role inherits again, and keeps its constraints."""
    return {name: value for name, value in (role or {}).items() if name in CONSTRAINTS} or None


def restore(file: Settings, platform: Policy, scope: str, policy: Policy, providers: dict[str, str]) -> Restored:
    """Takes out the models that are gone, and puts none in their place. `providers` says where they once ran."""
    notes = [f"{'.'.join(path)} names {name}, which is gone." for path, name in allowed(policy) if is_gone(file, name)]
    orphans: dict[Path, list[str]] = {}

    def without_gone(path: Path, role: Policy) -> Policy | None:
        if any(is_gone(file, name) for name in chosen(role)):
            orphans[path] = chosen(role)
            dropped = {*CHOICES, "canary"} - {"inherits"}
        elif "canary" in role and is_gone(file, role["canary"]["model"]):
            notes.append(f"{'.'.join(path)} has no canary, because {role['canary']['model']} is gone.")
            dropped = {"canary"}
        else:
            return role
        return {name: value for name, value in role.items() if name not in dropped} or None

    policy = with_roles(policy, without_gone)
    restored = Restored(policy, notes)
    if not orphans:
        return restored
    snapshot = compile_scopes(file, {PLATFORM: platform, scope: policy})
    for path, names in orphans.items():
        heirs = _inherited(snapshot, scope, path)
        gone = ", ".join(name for name in names if is_gone(file, name))
        fate = f"inherits {', '.join(model.name for model in heirs)}" if heirs else "has no model to inherit"
        notes.append(f"{'.'.join(path)} names {gone}, which is gone. It keeps its constraints and {fate}.")
        used = {
            file.models[name].provider if name in file.models else providers.get(name, name.partition("/")[0])
            for name in names
        }
        if new := sorted({model.provider.name for model in heirs} - used):
            restored.to_confirm.append(f"{'.'.join(path)} would send prompts to {', '.join(new)}, since {gone} is gone")
    return restored


def _inherited(snapshot: Snapshot, scope: str, path: Path) -> list[Model]:
    plan = plan_at(snapshot, scope, path)
    if plan is None:
        return []
    reached = plan.choices if plan.choices[0].widen else plan.choices[:1]
    models = [model for choice in reached for model in choice.models()] + ([plan.canary.model] if plan.canary else [])
    return [model for model in dict.fromkeys(models) if model.enabled and not plan.constraints.unmet(model)]
