"""resolve(call, snapshot, signals) -> Route. It serves traffic and explains routes alike, and changes nothing."""

from hashlib import blake2b
from math import inf, log

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.model import Model
from gateway.core.money import Usage
from gateway.core.records import Skip, Switch
from gateway.core.request import RoutingRequest
from gateway.policy.plan import SOURCES, Canary, Choice, Plan, pinned, plan_for, role_names
from gateway.policy.snapshot import Pool, Snapshot, Tenant
from gateway.routing import auto
from gateway.routing.canary import on_canary
from gateway.routing.eligibility import Verdict, api_for, unfit, unmet
from gateway.routing.route import ConversationState, Route, Signals, Target

_TO_TOOL = (Switch("chat", "tool", "action_tools"),)
_TYPICAL_OUTPUT = 500


def resolve(call: RoutingRequest, snapshot: Snapshot, signals: Signals) -> Route:
    """Raises a GatewayError only for a role or a pin that does not exist."""
    plan, switches = _select_plan(call, snapshot)
    route = _Resolution(call, snapshot.tenants[call.tenant], signals, plan, despite_health=plan.fixed).route()
    if not route.targets and any(skip.reason == "unhealthy" for skip in route.skipped):
        route = _Resolution(call, snapshot.tenants[call.tenant], signals, plan, despite_health=True).route()
    route.switches = switches
    return route


def escalate(call: RoutingRequest, snapshot: Snapshot, signals: Signals, route: Route, failed: Model) -> Route:
    """The route for re-running a broken contract: the `escalation` role, inside the bounds of the role that called."""
    calling = route.plan
    target, _ = _select_plan(replace(call, role="escalation"), snapshot)
    # The re-run need not call tools, so what `escalation` implies of them is left out.
    bounds = replace(target.constraints, implied=frozenset()) + calling.constraints
    plan = replace(target, constraints=bounds, options=calling.options, canary=None, fixed=False, verdicts={})
    signals = replace(signals, memory=ConversationState(last=failed.name))
    resolution = _Resolution(call, snapshot.tenants[call.tenant], signals, plan, despite_health=False)
    if calling.constraints.writes:
        resolution.first = route.first_choice
    if calling.source != "platform" and not calling.choices[0].widen:
        resolution.providers = {model.provider.name for model in calling.choices[0].models()}
    rerun = resolution.route()
    rerun.first_choice = route.first_choice
    return rerun


def _select_plan(call: RoutingRequest, snapshot: Snapshot) -> tuple[Plan, tuple[Switch, ...]]:
    stage = call.stage if call.stage in snapshot.tenants[call.tenant].stages else ""
    plan = plan_for(snapshot, call.tenant, call.agent, stage, call.role)
    if plan is None and (call.role or not call.pin):
        roles = ", ".join(role_names(snapshot, call.tenant, call.agent, stage))
        named = f"There is no role {call.role[:80]!r}" if call.role else "The call names no role"
        raise GatewayError(404, "unknown_role", f"{named}. Set X-Gateway-Role, or `model`, to one of: {roles}.")
    switches: tuple[Switch, ...] = ()
    if (
        plan
        and call.role == "chat"
        and call.features.tools
        and not plan.options.core_tools.issuperset(call.features.tools)
    ):
        plan, switches = plan_for(snapshot, call.tenant, call.agent, stage, "tool", switched=True), _TO_TOOL
    if call.pin:
        if call.pin not in snapshot.models:
            raise GatewayError(404, "unknown_model", f"No model is named {call.pin[:80]!r}. Pin one from the settings.")
        plan = pinned(snapshot, snapshot.layers(call.tenant, call.agent, stage), plan, snapshot.models[call.pin])
    assert plan is not None
    return plan, switches


class _Resolution(Struct):
    call: RoutingRequest
    tenant: Tenant
    signals: Signals
    plan: Plan
    despite_health: bool
    considered: dict[str, Target | Skip] = {}
    first: Model | None = None
    providers: set[str] | None = None  # the only ones that may serve, whatever the layers say
    steady: bool = False
    reason: str = ""
    retry_after: float | None = None

    def route(self) -> Route:
        plan, signals = self.plan, self.signals
        # Vectors of two models do not mix, and a write role's model is not to be experimented with.
        self.steady = plan.fixed or plan.constraints.writes or self.call.api == "embeddings"
        targets = self.gather(plan, self.providers)
        canary = self.running_canary() if plan.canary else None
        if plan.next_link:
            targets = self.after_last_served(targets)
        if signals.tight and plan.options.economy and not self.steady:
            targets.sort(key=self.expected_cost)
            for target in targets:
                target.source = "budget"
        elif canary and self.takes_canary(canary) and (trial := self.consider(canary.model, plan, None, "canary")):
            trial.source = "canary"
            targets = [trial, *(target for target in targets if target is not trial)]
        if signals.memory is not None and targets:
            self.remember(targets, signals.memory)
        if plan.constraints.writes:
            targets.sort(key=lambda target: target.read_only)
        skipped = [found for found in self.considered.values() if type(found) is Skip]
        first = self.first or plan.choices[0].models()[0]
        order = list(self.considered)
        if not targets or targets[0].source != "auto":
            self.reason = ""  # something else placed this conversation, so it is no run of `auto`'s
        return Route(
            plan, targets, skipped, first, order, (), canary, self.reason, self.despite_health, self.retry_after
        )

    def gather(self, plan: Plan, admitted: set[str] | None, heir: str = "platform") -> list[Target]:
        """The eligible models of the narrowest layer that has any. `admitted` are the providers that may serve."""
        for choice in plan.choices:
            source = choice.source if heir == "platform" else min(choice.source, heir, key=SOURCES.index)
            targets = self.gather(choice.parent, admitted, source) if choice.parent else []
            for model in self.in_order(plan, choice):
                target = self.consider(model, plan, admitted, "auto" if choice.auto else source)
                if target is not None and target not in targets:
                    targets.append(target)
            if targets or choice.widen is False:
                return targets
            if admitted is None and not choice.widen:
                admitted = {model.provider.name for model in choice.models()}
        return []

    def in_order(self, plan: Plan, choice: Choice) -> list[Model]:
        call = self.call
        models: list[Model] = []
        for pool in choice.pools:
            if self.first is None and call.api == "embeddings":
                self.first = next((model for model, _ in pool if call.api in model.apis), None)
            models += (pool[0][0],) if len(pool) == 1 else _shuffled(pool, call.conversation)
        if choice.auto and not self.steady:
            scores = self.signals.measures.scores(call.tenant, self.plan.role, call.category)
            # Exploring a model that cannot take the call would never end, since it would never gain a run.
            names = [model.name for model in models if not self.ineligible(self.target_for(model, ""), plan, None)]
            if names:
                may_explore = not self.signals.tight
                names, self.reason = auto.order(names, scores, choice.auto.objective, choice.auto.explore, may_explore)
            models.sort(key=lambda model: names.index(model.name) if model.name in names else len(names))
        if self.first is None and models and call.api != "embeddings":
            self.first = models[0]
        return models

    def consider(self, model: Model, plan: Plan, admitted: set[str] | None, source: str) -> Target | None:
        known = self.considered.get(model.name)
        if type(known) is Target:
            return known
        target = self.target_for(model, source)
        if verdict := self.ineligible(target, plan, admitted) or self.held_back(target):
            self.considered.setdefault(model.name, Skip(model.name, *verdict))
            return None
        self.considered[model.name] = target
        return target

    def target_for(self, model: Model, source: str) -> Target:
        return Target(model, self.tenant.keys.get(model.provider.name, model.provider.keys), self.call.api, source)

    def ineligible(self, target: Target, plan: Plan, admitted: set[str] | None) -> Verdict:
        """Also settles the link's API."""
        call, signals, model = self.call, self.signals, target.model
        if admitted is not None and model.provider.name not in admitted:
            return "not_allowed", "the narrower layer does not use its provider; see `widen`"
        verdict = unmet(self.plan, model) or (unmet(plan, model) if plan is not self.plan else None)
        if verdict is None:
            target.api, verdict = api_for(call, model)
        if verdict := verdict or unfit(call, self.plan, model, signals):
            return verdict
        if not target.keys:
            return "no_credentials", f"provider {model.provider.name} has no key"
        if model.price is None and self.tenant.agents.get(call.agent, self.tenant.anyone).hard_budget:
            return "unpriced", "has no price, so a budget could not hold it"
        if not self.despite_health and not signals.health.available(model, target.keys[0], signals.now):
            return "unhealthy", "has been failing"
        return None

    def held_back(self, target: Target) -> Verdict:
        """Why an eligible link cannot take this call now. Also narrows it to what it may do, and with which keys."""
        model, signals = target.model, self.signals
        if self.steady and (verdict := self.unlike_first(model)):
            target.read_only = self.plan.options.degrade == "read_only" and self.call.api != "embeddings"
            if not target.read_only:
                return verdict
        if issuer := signals.issuer:
            target.keys = tuple(key for key in target.keys if key.label == issuer.key)
            if model.name != issuer.model or not target.keys:
                return "not_issuer", f"the history that this call refers to is held by {issuer.model}"
        if not signals.health.usable_keys(model, target.keys, signals.now):
            wait = signals.health.recovers_in(model, target.keys, signals.now)
            self.retry_after = min(wait, self.retry_after or inf)
            return "cooling", f"rate limited for another {wait:.1f}s"
        return None

    def unlike_first(self, model: Model) -> Verdict:
        first = self.first or model
        if self.call.api == "embeddings":
            return None if model.id == first.id else ("not_equivalent", f"its vectors are not those of {first.id}")
        if model is first or model.name in first.equivalent:
            return None
        return "not_equivalent", f"{first.name} does not list it as equivalent"

    def running_canary(self) -> Canary | None:
        canary = self.plan.canary
        assert canary is not None
        scope = canary.scope(self.call.tenant)
        stopped = (
            self.steady or self.signals.tight or self.signals.measures.withdrawn(scope, canary.role, canary.model.name)
        )
        return None if stopped else canary

    def takes_canary(self, canary: Canary) -> bool:
        if issuer := self.signals.issuer:
            return issuer.model == canary.model.name
        return bool(self.call.conversation) and on_canary(canary.role, self.call.conversation, canary.percent)

    def after_last_served(self, targets: list[Target]) -> list[Target]:
        """At the end of the chain there is nothing to escalate to, so its last eligible link serves again."""
        memory, order = self.signals.memory or ConversationState(), list(self.considered)
        tool = memory.by_role.get("tool")
        served = next((name for name in (memory.last, tool and tool.model) if name in order), None)
        after = order.index(served or targets[0].model.name) if served or targets else 0
        later = [target for target in targets if order.index(target.model.name) > after] or targets[-1:]
        self.first = later[0].model if later else self.first
        return later

    def expected_cost(self, target: Target) -> float:
        features, price = self.call.features, target.model.price
        tokens = self.signals.sizing.tokens(self.call.tenant, target.model, features)
        return price.cost(Usage(tokens * 1000, (features.max_output or _TYPICAL_OUTPUT) * 1000)) if price else inf

    def remember(self, targets: list[Target], memory: ConversationState) -> None:
        """The model and key that last answered go first, and those that failed this conversation last."""
        head, placement = targets[0], memory.by_role.get(self.plan.role)
        if placement is not None:
            for target in targets:
                if target.model.name == placement.model and len(target.keys) > 1:
                    target.keys = tuple(sorted(target.keys, key=lambda key: key.label != placement.key))
        if head.source == "budget" or (placement is not None and placement.stamp != self.plan.stamp):
            return
        if placement is not None and not self.plan.next_link:
            targets.sort(key=lambda target: target.model.name != placement.model)
            self.reason = ""
        if memory.failed:
            targets.sort(
                key=lambda target: memory.failed.index(target.model.name) if target.model.name in memory.failed else -1
            )
        if targets[0] is not head:
            targets[0].source = "conversation"


def _shuffled(pool: Pool, conversation: str) -> list[Model]:
    """Weighted rendezvous hashing: the same for a conversation everywhere, and few move when the pool changes."""

    def score(member: tuple[Model, float]) -> float:
        digest = blake2b(f"{conversation}\0{member[0].name}".encode(), digest_size=6).digest()
        return member[1] / log((int.from_bytes(digest) + 1) / (2**48 + 1)) if conversation else -member[1]

    return [model for model, _ in sorted(pool, key=score)]
