"""What goes into the resolver beside the call and the settings, and what comes out."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from gateway.core.model import Model, ProviderKey
from gateway.core.records import Skip, Switch
from gateway.health.tracker import Health
from gateway.policy.plan import Canary, Plan
from gateway.routing.auto import ModelScores
from gateway.routing.sizing import Sizing


class Placement(Struct, array_like=True, gc=False):
    """The model and key that last answered."""

    model: str
    key: str
    stamp: int = 0  # of the plan that chose them
    since: int = 0  # the first turn of the history that they wrote


class ConversationState(Struct, array_like=True):
    """A conversation's past."""

    by_role: dict[str, Placement] = {}
    by_opening: dict[str, Placement] = {}  # one name can cover several histories, such as an agent's and its helpers'
    failed: list[str] = []  # models, the longest ago first
    last: str = ""


class Measures(Protocol):
    def scores(self, tenant: str, role: str, category: str) -> ModelScores: ...

    def withdrawn(self, scope: str, role: str, model: str) -> bool: ...


class Signals(Struct):
    now: float
    health: Health
    sizing: Sizing
    measures: Measures
    disproved: Mapping[str, frozenset[str]]  # by model: capabilities that failed their probe
    tight: bool = False  # past 80% of a cap
    memory: ConversationState | None = None
    issuer: Placement | None = None  # holds state that the call needs, so nothing else can answer


class Target(Struct, eq=False):
    model: Model
    keys: tuple[ProviderKey, ...]  # in the order to try them
    api: str  # the one that the provider is called on
    source: str
    read_only: bool = False


class Route(Struct):
    plan: Plan
    targets: list[Target]  # empty if nothing is eligible
    skipped: list[Skip]
    first_choice: Model
    order: list[str]  # links and skipped models together, as the policy lists them
    switches: tuple[Switch, ...] = ()
    canary: Canary | None = None  # one that is running, whichever arm this call is on
    reason: str = ""  # from `auto`
    despite_health: bool = False
    retry_after: float | None = None  # when the first cooling model recovers

    def skipped_before(self, model: str) -> list[Skip]:
        """Those that would have been tried ahead of it."""
        ahead = self.order[: self.order.index(model)]
        return [skip for skip in self.skipped if skip.model in ahead]

    @property
    def source(self) -> str:
        return self.targets[0].source if self.targets else self.plan.source
