"""A role as its layers add up for one caller: the part of routing that only the settings decide."""

from math import inf
from typing import Any
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.constraints import UNCONSTRAINED, Constraints
from gateway.core.model import Model
from gateway.policy.snapshot import Layer, Pool, Rule, Snapshot
from gateway.settings.problems import SettingsError, unknown
from gateway.settings.schema import AutoSettings

MAX_PLANS = 100_000
SOURCES = ("pin", "agent", "stage", "tenant", "platform")  # narrowest first


def _built_in(inherits: str | None, *implied: str, **options: Any) -> Rule:
    return Rule(inherits=inherits, constraints=Constraints(implied=frozenset(implied)), options=options)


BUILT_IN = {
    "chat": _built_in(None, economy=True),
    "tool": _built_in("chat", "tools", economy=True),
    "escalation": _built_in("tool", economy=True),
    "vision": _built_in("chat", "vision"),
    "coding": _built_in("chat", "coding"),
    "decision": _built_in("chat"),
    "extract": _built_in("chat", contract="enforce"),
    "distill": _built_in("chat", contract="enforce"),
    "classify": _built_in("chat", contract="enforce"),
    "reflect": _built_in("chat"),
}


class Options(Struct, frozen=True):
    """A role's settings other than models and constraints. Timeouts are None where nobody wrote one."""

    degrade: str | None = None
    read_tools: frozenset[str] = frozenset()
    core_tools: frozenset[str] = frozenset()
    effort: str | None = None
    retries: int = 1
    fallback_on: frozenset[str] = frozenset()
    connect: float | None = None
    first_token: float | None = None
    idle: float | None = None
    reply: float | None = None
    total: float | None = None
    keepalive: float = 30.0
    stream: str = "live"
    hedge_after: float | None = None
    economy: bool = False
    keep_items: bool = True
    contract: str = "observe"
    escalate: bool = False
    claim_check: bool = False
    measured: bool = True
    settle_after: float = 14 * 86400.0
    min_score: float = 0.5


class Canary(Struct, frozen=True):
    model: Model
    percent: float
    role: str  # where it is written
    source: str

    def scope(self, tenant: str) -> str:
        """Whose calls judge it together: everyone's, or one tenant's."""
        return "" if self.source == "platform" else tenant


class Choice(Struct, frozen=True, eq=False):
    """One layer's models for a role."""

    source: str
    parent: "Plan | None"  # the role that it inherits, whose models come first
    pools: tuple[Pool, ...]
    auto: AutoSettings | None = None
    widen: bool | None = None

    def models(self) -> list[Model]:
        inherited = self.parent.choices[0].models() if self.parent else []
        return inherited + [model for pool in self.pools for model, _ in pool]

    def drained(self) -> list[Model]:
        inherited = self.parent.choices[0].drained() if self.parent else []
        return inherited + [model for pool in self.pools for model, weight in pool if not weight]


class Plan(Struct, frozen=True, eq=False):
    role: str
    choices: tuple[Choice, ...]  # narrowest first
    source: str  # the layer that its first model comes from
    fixed: bool
    constraints: Constraints
    written: dict[str, Any]  # the options that some rule sets, for roles that inherit them
    options: Options
    canary: Canary | None = None
    next_link: bool = False  # starts after the model that last served the conversation
    stamp: int = 0  # changes with its models, which ends stickiness
    required: tuple[str, ...] = ()
    verdicts: dict[Model, tuple[str, str] | None] = {}  # memo of constraints.unmet


def plan_for(
    snapshot: Snapshot, tenant: str, agent: str, stage: str, role: str, *, switched: bool = False
) -> Plan | None:
    """None for a role that this caller does not have. `switched` asks for `tool` as a `chat` call turns into it."""
    key = (tenant, agent, stage, role, switched)
    plan: Plan | None = snapshot.plans.get(key)
    if plan is None:
        # Most tenants and agents set nothing, and share one plan.
        layers = tuple(each for each in snapshot.layers(tenant, agent, stage) if each.says_something)
        plan = snapshot.plans.get(shared := (layers, role, switched))
        plan = plan or (_switched(snapshot, layers) if switched else build_plan(snapshot, layers, role))
        if plan is not None:
            if len(snapshot.plans) >= MAX_PLANS:
                snapshot.plans.clear()
            snapshot.plans[key] = snapshot.plans[shared] = plan
    return plan


def pinned(snapshot: Snapshot, layers: tuple[Layer, ...], plan: Plan | None, model: Model) -> Plan:
    """A pin takes the place of the role's models, and keeps its constraints and options."""
    choices = (Choice("pin", None, (((model, 1.0),),)),)
    if plan is not None:
        return _finish(snapshot, replace(plan, choices=choices, source="pin", fixed=True, next_link=False))
    return _finish(snapshot, Plan("", choices, "pin", True, _shared_constraints(snapshot, layers), {}, Options()))


def role_names(snapshot: Snapshot, tenant: str, agent: str = "", stage: str = "") -> list[str]:
    written = [name for layer in reversed(snapshot.layers(tenant, agent, stage)) for name in layer.rules]
    return [name for name in dict.fromkeys([*written, *BUILT_IN]) if plan_for(snapshot, tenant, agent, stage, name)]


def build_plan(
    snapshot: Snapshot, layers: tuple[Layer, ...], role: str, via: tuple[str, ...] = (), deepest: float = inf
) -> Plan | None:
    """Raises SettingsError for a cycle or an unknown parent; compiling tries every role, so traffic never meets one."""
    rules = [(layer, layer.rules[role]) for layer in layers if role in layer.rules]
    built_in = BUILT_IN.get(role, Rule())
    choosing = [(layer, rule) for layer, rule in rules if rule.chooses]
    if built_in.inherits and not any(layer.source == "platform" for layer, _ in choosing):
        choosing.append((snapshot.platform, built_in))

    constraints = sum((rule.constraints for _, rule in rules), _shared_constraints(snapshot, layers))
    constraints += built_in.constraints
    choices: list[Choice] = []
    for layer, rule in choosing:
        if rule is built_in and choices and (rule.inherits in via or _inherits(layers, rule.inherits, role)):
            continue
        parent = _parent(snapshot, layers, layer, rule, (*via, role), deepest)
        if parent is not None and (rule is not built_in or not choices):
            constraints += parent.constraints
        if parent is not None or rule.pools:
            wider = [each for at, each in rules if not choices or _rank(at.source) >= _rank(layer.source)]
            widen = next((each.widen for each in [*wider, snapshot.defaults] if each.widen is not None), None)
            choices.append(Choice(layer.source, parent, rule.pools, rule.auto, widen))
    if not choices:
        return None

    winner, parent = choosing[0][1], choices[0].parent
    inherited = parent if parent is not None and not winner.pools else None
    fixed = winner.fixed or (inherited is not None and inherited.fixed)
    source = min(choices[0].source, parent.source, key=_rank) if parent else choices[0].source
    written = {name: value for name, value in (parent.written if parent else {}).items() if name != "economy"}
    for _, rule in reversed(rules):
        written |= rule.options
    # A wider layer's canary would send a narrower layer's prompts to a model that it never chose.
    canaries = (
        Canary(snapshot.models[rule.canary.model], rule.canary.percent, role, layer.source)
        for layer, rule in rules
        if rule.canary is not None and _rank(layer.source) <= _rank(source)
    )
    next_link = role == "escalation" and winner is built_in
    canary = next(canaries, inherited.canary if inherited and not next_link else None)
    kept = tuple(choices[:1] if fixed else choices)
    return _finish(snapshot, Plan(role, kept, source, fixed, constraints, written, Options(), canary, next_link))


def _rank(source: str) -> int:
    return SOURCES.index(source)


def _inherits(layers: tuple[Layer, ...], heir: str | None, role: str) -> bool:
    """`chat` may inherit a written `tool`, which then cannot fall back on `chat`."""
    return any(heir in layer.rules and layer.rules[heir].inherits == role for layer in layers)


def _parent(
    snapshot: Snapshot, layers: tuple[Layer, ...], layer: Layer, rule: Rule, via: tuple[str, ...], deepest: float
) -> Plan | None:
    if rule.inherits is None:
        return None
    path = (*layer.path, "roles", via[-1], "inherits")
    if rule.inherits in via:
        raise SettingsError(path, f"roles inherit in a cycle: {' -> '.join((*via, rule.inherits))}")
    if len(via) > deepest:
        raise SettingsError(path, f"roles inherit through more than {deepest} others")
    if rule.inherits not in BUILT_IN and not any(rule.inherits in each.rules for each in layers):
        raise SettingsError(path, unknown("role", rule.inherits, {*BUILT_IN, *(n for x in layers for n in x.rules)}))
    return build_plan(snapshot, layers, rule.inherits, via, deepest)


def _shared_constraints(snapshot: Snapshot, layers: tuple[Layer, ...]) -> Constraints:
    return sum((layer.constraints for layer in layers), UNCONSTRAINED + snapshot.defaults.constraints)


def _switched(snapshot: Snapshot, layers: tuple[Layer, ...]) -> Plan | None:
    chat, tool = build_plan(snapshot, layers, "chat"), build_plan(snapshot, layers, "tool")
    if chat is None or tool is None:
        return None
    # Where `tool` has models of its own, they count as coming from the layer that wrote them.
    tool_source = tool.choices[0].source if tool.choices[0].pools else tool.source
    keeps_chat = chat.fixed or _rank(chat.source) < _rank(tool_source)
    plan = replace(
        chat if keeps_chat else tool,
        role="tool",
        constraints=chat.constraints + tool.constraints,
        written=chat.written | tool.written,
    )
    return _finish(snapshot, plan)


def _finish(snapshot: Snapshot, plan: Plan) -> Plan:
    """Fills in what derives from the rest."""
    options = BUILT_IN.get(plan.role, Rule()).options | snapshot.defaults.options | plan.written
    if plan.constraints.writes:
        options |= {"economy": False, "hedge_after": None, "contract": plan.written.get("contract", "enforce")}
    if plan.fixed:
        options |= {"economy": False, "hedge_after": None, "escalate": False}
    canary = None if plan.fixed or plan.constraints.writes else plan.canary
    names = [model.name for model in plan.choices[0].models()]
    # Ending a canary or draining a pool's member takes its conversations off it, even though it stays in the chain.
    names += [model.name for model in plan.choices[0].drained()]
    if canary is not None and canary.percent and canary.model.name in names:
        names.append(canary.model.name)
    return replace(
        plan,
        options=Options(**options),
        canary=canary,
        stamp=crc32(" ".join(names).encode()),
        required=plan.constraints.words(),
        verdicts={},
    )
