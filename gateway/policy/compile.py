"""Settings in, Snapshot out, or a SettingsError that says where they are wrong."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, TypeVar

from msgspec import to_builtins
from msgspec.structs import asdict

from gateway.core.constraints import UNCONSTRAINED, Constraints
from gateway.core.jsontext import dumps
from gateway.core.model import Model
from gateway.core.money import Account, Budget, Limits, nano
from gateway.policy.plan import BUILT_IN, Options, build_plan
from gateway.policy.providers import check_name, compile_keys, compile_model, compile_provider
from gateway.policy.snapshot import Admin, Agent, Layer, Pool, Rule, Snapshot, Tenant, key_digest
from gateway.settings import schema
from gateway.settings.problems import SettingsError, Where, unknown

T = TypeVar("T")

DEFAULT_TENANT = "default"
MAX_INHERITANCE = 32  # for a change; a stored policy that goes deeper still serves
_POLICIES = ("chain", "fixed", "auto")


def compile_settings(settings: schema.Settings) -> Snapshot:
    snapshot = build_snapshot(settings)
    for problem in role_problems(snapshot):
        raise problem
    return snapshot


def build_snapshot(settings: schema.Settings) -> Snapshot:
    """Checks names and shapes, but not whether each role can be served."""
    return _Compiler(settings).snapshot()


class _Compiler:
    def __init__(self, settings: schema.Settings) -> None:
        self.settings = settings
        self.providers = {name: compile_provider(name, each) for name, each in settings.providers.items()}
        self.models = {
            name: compile_model(name, each, self.providers, ("models", name)) for name, each in settings.models.items()
        }
        self.key_holders: dict[str, Where] = {}
        self.agents: dict[str, Agent] = {}

    def snapshot(self) -> Snapshot:
        settings = self.settings
        for name, model in settings.models.items():
            for index, other in enumerate(model.equivalent):
                self.model(other, ("models", name, "equivalent", index))
        for policy in (*_POLICIES, "inherits", "canary"):
            if getattr(settings.defaults, policy) is not None:
                raise SettingsError(("defaults", policy), "chooses models, so it belongs to a role such as `chat`")
        if settings.health.min_cooldown > settings.health.max_cooldown:
            raise SettingsError(("health", "min_cooldown"), "is longer than `max_cooldown`")
        platform = self.layer("platform", schema.LayerSettings(roles=settings.roles), ())
        shared = sha256(dumps([settings.defaults, settings.roles])).digest()
        tenants = {DEFAULT_TENANT: schema.TenantSettings()} | settings.tenants
        if settings.server.metrics_key:
            self.claim_key(settings.server.metrics_key, ("server", "metrics_key"))
        return Snapshot(
            settings=settings,
            providers=self.providers,
            models=self.models,
            defaults=self.rule(settings.defaults, ("defaults",)),
            platform=platform,
            tenants={name: self.tenant(name, each, shared) for name, each in tenants.items()},
            agents=self.agents,
            admins={
                self.claim_key(admin.key, ("admins", name, "key")): Admin(name, admin.tenant)
                for name, admin in settings.admins.items()
            },
            request_classes={
                kind: role.lower() for kind, role in folded(settings.request_classes, ("request_classes",)).items()
            },
        )

    def claim_key(self, key: str, path: Where) -> str:
        digest = key_digest(key)
        if (holder := self.key_holders.setdefault(digest, path)) != path:
            raise SettingsError(path, f"is the same key as {'.'.join(map(str, holder))}; each needs its own")
        return digest

    def model(self, name: str, path: Where) -> Model:
        if name not in self.models:
            provider, _, model_id = name.partition("/")
            if not model_id or provider not in self.providers:
                spelled = [f"{each}/{model_id}" for each in self.providers if model_id]
                raise SettingsError(path, unknown("model", name, [*self.models, *spelled]))
            short = schema.ModelSettings(provider=provider, id=model_id)
            self.models[name] = compile_model(name, short, self.providers, path)
        return self.models[name]

    def tenant(self, name: str, settings: schema.TenantSettings, shared: bytes) -> Tenant:
        path = ("tenants", name)
        check_name(name, path)
        for provider in settings.providers:
            if provider not in self.providers:
                raise SettingsError((*path, "providers", provider), unknown("provider", provider, self.providers))
        account = _account(name, "", settings)
        agents = {}
        for agent_name, agent in settings.agents.items():
            at = (*path, "agents", agent_name)
            check_name(agent_name, at)
            layer = self.layer("agent", agent, at)
            accounts = (account, _account(name, agent_name, agent))
            agents[agent_name] = _agent(agent_name, layer if layer.says_something else None, accounts, agent.can_pin)
            if agent.key is not None:
                self.agents[self.claim_key(agent.key, (*at, "key"))] = agents[agent_name]
        stages = folded(settings.stages, (*path, "stages"))
        return Tenant(
            name=name,
            layer=self.layer("tenant", settings, path),
            stages={stage: self.layer("stage", each, (*path, "stages", stage)) for stage, each in stages.items()},
            agents=agents,
            keys={provider: compile_keys(provider, own.keys, name) for provider, own in settings.providers.items()},
            anyone=_agent("", None, (account,), can_pin=True),
            policy_digest=sha256(shared + dumps(without_secrets(settings))).hexdigest()[:16],
        )

    def layer(self, source: str, settings: schema.LayerSettings, path: tuple[str, ...]) -> Layer:
        rules = {}
        for role, rule in folded(settings.roles, (*path, "roles")).items():
            check_name(role, (*path, "roles", role))
            rules[role] = self.rule(rule, (*path, "roles", role))
        return Layer(source, rules, self.constraints(settings, path), path)

    def constraints(self, settings: schema.ConstraintSettings, path: Where, *, writes: bool = False) -> Constraints:
        allowed = settings.allow_models
        for index, name in enumerate(allowed or ()):
            self.model(name, (*path, "allow_models", index))
        constraints = Constraints(
            requires=frozenset(settings.requires or ()),
            min_context=settings.min_context or 0,
            regions=None if settings.regions is None else frozenset(region.lower() for region in settings.regions),
            allow_models=None if allowed is None else frozenset(allowed),
            no_training=bool(settings.no_training),
            writes=writes,
        )
        return UNCONSTRAINED if constraints == UNCONSTRAINED else constraints

    def rule(self, role: schema.RoleSettings, path: Where) -> Rule:
        written = [policy for policy in _POLICIES if getattr(role, policy) is not None]
        clashing = written + [each for each in ("inherits", "canary") if role.fixed and getattr(role, each)]
        if len(clashing) > 1:
            raise SettingsError((*path, clashing[1]), f"cannot go with `{clashing[0]}`; choose one")
        if role.fixed is not None:
            pools = [self.pool(role.fixed, (*path, "fixed"))]
        else:
            links, at = (role.auto.models, (*path, "auto", "models")) if role.auto else (role.chain, (*path, "chain"))
            pools = [self.pool(link, (*at, index)) for index, link in enumerate(links or ())]
        if written and not pools and not role.inherits:
            raise SettingsError((*path, written[0]), "names no model")
        if role.canary is not None:
            self.model(role.canary.model, (*path, "canary", "model"))
        values = asdict(role) | (asdict(role.timeouts) if role.timeouts else {})
        return Rule(
            pools=tuple(pools),
            fixed=role.fixed is not None,
            auto=role.auto,
            inherits=role.inherits.lower() if role.inherits else None,
            canary=role.canary,
            widen=role.widen,
            constraints=self.constraints(role, path, writes=bool(role.writes)),
            options={
                name: frozenset(value) if isinstance(value, list) else value
                for name in Options.__struct_fields__
                if (value := values.get(name)) is not None
            },
        )

    def pool(self, link: str | schema.PoolSettings, path: Where) -> Pool:
        if isinstance(link, str):
            return ((self.model(link, path), 1.0),)
        if not any(link.pool.values()):
            raise SettingsError((*path, "pool"), "needs a model with a weight above zero")
        return tuple((self.model(name, (*path, "pool", name)), weight) for name, weight in link.pool.items())


def without_secrets(tenant: schema.TenantSettings) -> dict[str, Any]:
    policy: dict[str, Any] = to_builtins(tenant)
    policy.pop("providers", None)
    for agent in policy.get("agents", {}).values():
        agent.pop("key", None)
    return policy


def folded(named: dict[str, T], path: Where) -> dict[str, T]:
    lowered: dict[str, T] = {}
    for name, value in named.items():
        if name.lower() in lowered:
            raise SettingsError((*path, name), "duplicate key: these names ignore letter case")
        lowered[name.lower()] = value
    return lowered


def _account(tenant: str, agent: str, settings: schema.AccountSettings) -> Account:
    budget = None
    if (caps := settings.budget) is not None:
        amounts = [None if usd is None else nano(usd) for usd in (caps.daily_usd, caps.monthly_usd, caps.credit_usd)]
        if amounts != [None] * 3:
            budget = Budget(daily=amounts[0], monthly=amounts[1], credit=amounts[2], hard=caps.hard)
    return Account(tenant, agent, budget, Limits(**asdict(settings.limits)) if settings.limits else None)


def _agent(name: str, layer: Layer | None, accounts: tuple[Account, ...], can_pin: bool) -> Agent:
    limited = any(account.limits for account in accounts)
    hard = any(each.budget and (each.budget.hard or each.budget.credit is not None) for each in accounts)
    return Agent(accounts[0].tenant, name, layer, accounts, can_pin, limited, hard)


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
    yield (snapshot.platform,)
    for tenant in snapshot.tenants.values():
        wide = (tenant.layer, snapshot.platform)
        agents = [agent.layer for agent in tenant.agents.values() if agent.layer and agent.layer.rules]
        stages = [stage for stage in tenant.stages.values() if stage.says_something]
        yield wide
        yield from ((layer, *wide) for layer in (*stages, *agents))
        inheriting = [layer for layer in agents if any(rule.inherits for rule in layer.rules.values())]
        yield from ((agent, stage, *wide) for agent in inheriting for stage in stages)


def _check_role(snapshot: Snapshot, layers: tuple[Layer, ...], role: str, chosen: set[str]) -> None:
    path, rule = (*layers[0].path, "roles", role), layers[0].rules[role]
    plan = build_plan(snapshot, layers, role, deepest=MAX_INHERITANCE)
    if plan is None:
        # A wide layer may give only constraints or options to a role whose models narrower layers choose.
        if role not in BUILT_IN and role not in chosen:
            raise SettingsError(path, "has no models: give it `chain`, `fixed`, `auto` or `inherits`")
        return
    if not rule.pools and not rule.constraints.requires:
        return
    needed = plan.constraints
    fit = Constraints(requires=needed.requires, implied=needed.implied, min_context=needed.min_context)
    reasons = {model.name: fit.unmet(model) for model in plan.choices[0].models()}
    if all(reasons.values()):
        listed = "; ".join(f"{name} {reason[1]}" for name, reason in reasons.items() if reason)
        raise SettingsError(path, f"no model meets what it requires: {listed}")
