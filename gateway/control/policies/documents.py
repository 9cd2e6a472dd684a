"""A scope's policy as plain data, in the settings file's own spelling. Nothing here changes its arguments."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.jsontext import dumps
from gateway.policy.compile import folded, without_secrets
from gateway.records.policies import Difference, Policy
from gateway.settings.document import Document
from gateway.settings.problems import SettingsError
from gateway.settings.schema import ConstraintSettings, RoleSettings, Settings, TenantSettings

Path = tuple[str, ...]

PLATFORM = ""
CHOICES = ("chain", "fixed", "auto", "inherits")
CONSTRAINTS = (*ConstraintSettings.__struct_fields__, "writes")
_COLLECTIONS = ("roles", "stages", "agents")


class PlatformPolicy(Struct, omit_defaults=True, forbid_unknown_fields=True):
    defaults: RoleSettings | None = None
    roles: dict[str, RoleSettings] = {}
    request_classes: dict[str, str] = {}
    review: bool = False
    require_eval: bool = False


def place(scope: str) -> Path:
    """Where the scope is in a settings file."""
    return ("tenants", scope) if scope else ()


def title(scope: str) -> str:
    return f"tenant {scope!r}" if scope else "the platform"


def policies_of(settings: Settings) -> dict[str, Policy]:
    platform = PlatformPolicy(**{name: getattr(settings, name) for name in PlatformPolicy.__struct_fields__})
    tenants = {name: _tidy(without_secrets(tenant), place(name)) for name, tenant in settings.tenants.items()}
    return {PLATFORM: _tidy(msgspec.to_builtins(platform), ()), **tenants}


def read(scope: str, written: Policy | str) -> Policy:
    """YAML text or data, held to the file's rules. `${NAME}` stays text, so it cannot read the environment."""
    try:
        document = Document(written if isinstance(written, str) else dumps(written))
        if document.root.is_null:
            raise SettingsError((), "the policy is empty. To remove all of it, write `{}`.")
        if scope == PLATFORM:
            return _tidy(msgspec.to_builtins(document.read(PlatformPolicy)), ())
        tenant = document.read(TenantSettings)
        secrets = [("agents", name, "key") for name, agent in tenant.agents.items() if agent.key]
        for path in (*secrets, *[("providers",)] * bool(tenant.providers)):
            raise SettingsError(path, "is a secret, and so no part of a policy. `gateway keys create` issues keys.")
        return _tidy(without_secrets(tenant), ())
    except SettingsError as error:
        error.path = (*place(scope), *error.path)
        error.line = error.line if isinstance(written, str) else None
        raise


def _tidy(layer: Policy, path: Path) -> Policy:
    """One spelling for each meaning, so that equal policies compare equal."""
    tidied = {name: value for name, value in layer.items() if name != "defaults" or value}
    if "roles" in layer:
        tidied["roles"] = folded(layer["roles"], (*path, "roles"))
    for kind in ("stages", "agents"):
        if kind in layer:
            named = folded(layer[kind], (*path, kind)) if kind == "stages" else layer[kind]
            tidied[kind] = {name: _tidy(each, (*path, kind, name)) for name, each in named.items()}
    return tidied


def digest(content: Any) -> str:
    return sha256(msgspec.json.encode(content, order="deterministic")).hexdigest()[:16]


def at(policy: Any, path: Path) -> Any:
    for name in path:
        policy = (policy or {}).get(name)
    return policy


def put(policy: Policy, path: Path, value: Any) -> Policy:
    """The policy with `value` at `path`. None removes what is there."""
    name, rest = path[0], path[1:]
    inner = put(policy.get(name, {}), rest, value) if rest else value
    if inner is None or (rest and not inner and ((name in _COLLECTIONS and len(rest) % 2) or name not in policy)):
        return {key: each for key, each in policy.items() if key != name}
    return policy | {name: inner}


def layers(policy: Policy) -> Iterator[tuple[Path, Policy]]:
    yield (), policy
    for kind in ("stages", "agents"):
        for name, layer in policy.get(kind, {}).items():
            yield (kind, name), layer


def roles(policy: Policy) -> Iterator[tuple[Path, Policy]]:
    for path, layer in layers(policy):
        for name, role in layer.get("roles", {}).items():
            yield (*path, "roles", name), role


def with_roles(layer: Policy, change: Callable[[Path, Policy], Policy | None], path: Path = ()) -> Policy:
    """With each role of every layer as `change` gives it. None removes one."""
    changed = ((name, change((*path, "roles", name), role)) for name, role in layer.get("roles", {}).items())
    layer = put(layer, ("roles",), {name: role for name, role in changed if role is not None} or None)
    for kind in {"stages", "agents"} & layer.keys():
        layer[kind] = {name: with_roles(each, change, (kind, name)) for name, each in layer[kind].items()}
    return layer


def chosen(role: Policy) -> list[str]:
    """The models that a role chooses, its canary aside."""
    links = [role["fixed"]] if "fixed" in role else at(role, ("auto", "models")) or role.get("chain", [])
    return [name for link in links for name in ([link] if isinstance(link, str) else link["pool"])]


def called(policy: Policy | None) -> Iterator[tuple[Path, str]]:
    """Each model that the policy can send a call to, and the role that names it."""
    for path, role in roles(policy or {}):
        for name in (*chosen(role), *([role["canary"]["model"]] if "canary" in role else [])):
            yield path, name


def allowed(policy: Policy | None) -> Iterator[tuple[Path, str]]:
    """Each model in an `allow_models`."""
    policy = policy or {}
    for path, section in (*layers(policy), *roles(policy), (("defaults",), policy.get("defaults", {}))):
        for name in section.get("allow_models", ()):
            yield (*path, "allow_models"), name


def _is_collection(path: Path) -> bool:
    return len(path) % 2 == 1 and path[-1] in _COLLECTIONS


def diff(before: Any, after: Any, path: Path = ()) -> list[Difference]:
    if before == after:
        return []
    if _is_collection(path) or (not path and (before or after)):
        before, after = before or {}, after or {}
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [Difference(".".join(path), before, after)]
    return [each for name in before | after for each in diff(before.get(name), after.get(name), (*path, name))]


def merge(base: Any, current: Any, edited: Any, clashes: list[str] | None, path: Path = ()) -> Any:
    """Makes to `current` the edits that led from `base` to `edited`.

    Where both changed one role or setting, the edit wins and is added to `clashes`. Without that list, the settings
    of a role are merged one by one.
    """
    if edited in (base, current):
        return current
    if current == base:
        return edited
    is_role = _is_collection(path[:-1]) and path[-2] == "roles"
    if _is_collection(path):
        current, edited = current or {}, edited or {}
    if not (isinstance(current, dict) and isinstance(edited, dict)) or (is_role and clashes is not None):
        if clashes is not None:
            clashes.append(".".join(path) or "the whole policy")
        return edited
    base = base or {}
    if is_role and any(edited.get(name) != base.get(name) for name in CHOICES):  # these exclude one another
        current = {name: value for name, value in current.items() if name not in CHOICES}
        base = {name: value for name, value in base.items() if name not in CHOICES}
    merged = {
        name: value
        for name in current | edited
        if (value := merge(base.get(name), current.get(name), edited.get(name), clashes, (*path, name))) is not None
    }
    return merged or None if _is_collection(path) else merged
