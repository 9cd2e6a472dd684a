"""What a request draws on. There is one for the process."""

from asyncio import AbstractEventLoop, Task
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from gateway.billing.budget import Budgets
from gateway.billing.limits import Limiter
from gateway.billing.metering import Meter
from gateway.core.drains import Drains
from gateway.core.request import RequestFeatures
from gateway.core.shares import FairDict
from gateway.filters.base import Resources
from gateway.health.resets import Resets
from gateway.health.tracker import Health
from gateway.policy.snapshot import Snapshot
from gateway.quality import Quality
from gateway.records.database import Database
from gateway.records.ledger import Ledger
from gateway.room import Room
from gateway.routing.route import ConversationState, Placement, Signals
from gateway.routing.sizing import Sizing
from gateway.sessions.conversations import Conversations
from gateway.sessions.provider_state import ProviderState
from gateway.state import State
from gateway.telemetry import Telemetry
from gateway.upstream.interface import Upstream

if TYPE_CHECKING:
    from gateway.identity.sign_in import SignIn

_CONVERSATIONS = 20_000


class Services(Struct, kw_only=True):
    """The settings, stores and clients of a running gateway."""

    snapshot: Snapshot  # replaced whole when the settings change
    is_open: bool  # serves without agent keys
    loop: AbstractEventLoop  # asking asyncio for it is a system call
    db: Database
    state: State
    ledger: Ledger
    budgets: Budgets
    limiter: Limiter
    conversations: Conversations
    provider_state: ProviderState
    quality: Quality
    filter_resources: Resources
    upstream: Upstream
    telemetry: Telemetry
    health: Health
    resets: Resets
    sizing: Sizing
    reread_secrets: Callable[[], Awaitable[None]]  # brings `snapshot` up to date with the files of secrets
    follow_digest_key: Callable[[], Awaitable[None]]  # keeps the keyring in step with `snapshot` and other nodes
    drains: Drains = field(default_factory=Drains)
    disproved: dict[str, frozenset[str]] = {}  # by model: capabilities that failed their probe
    in_flight: set[Task[Any] | None] = set()
    room: Room = field(default_factory=Room)
    meter: Meter = field(default_factory=Meter)
    # By conversation and model: the tokens that its last turn read from the cache.
    cached_tokens: FairDict[tuple[str, str], int] = field(default_factory=partial(FairDict, _CONVERSATIONS))
    sign_in: "SignIn | None" = None  # while the settings have `oidc`
    draining: bool = False

    def signals(
        self,
        now: float,
        tenant: str,
        features: RequestFeatures | None = None,
        *,
        tight: bool,
        conversation: ConversationState | None = None,
        issuer: Placement | None = None,
    ) -> Signals:
        """What the resolver goes by now, for a tenant's call."""
        return Signals(
            now=now,
            health=self.health.seen_by(tenant, features),
            sizing=self.sizing,
            measures=self.quality,
            disproved=self.disproved,
            tight=tight,
            conversation=conversation,
            issuer=issuer,
            drains=self.drains,
        )
