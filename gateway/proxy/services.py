"""What a request draws on. There is one for the process."""

from asyncio import AbstractEventLoop, Task
from typing import Any

from msgspec import Struct

from gateway.billing.budget import Budgets
from gateway.billing.limits import Limiter
from gateway.filters.contracts import Checker
from gateway.filters.replay import Replays
from gateway.health.resets import Resets
from gateway.health.tracker import Health
from gateway.policy.snapshot import Snapshot
from gateway.quality import Quality
from gateway.records.database import Database
from gateway.records.ledger import Ledger
from gateway.routing.route import Signals
from gateway.routing.sizing import Sizing
from gateway.sessions.conversations import Conversations
from gateway.sessions.references import ProviderState
from gateway.state import State
from gateway.telemetry import Telemetry
from gateway.upstream.interface import Upstream


class Services(Struct, kw_only=True):
    snapshot: Snapshot  # replaced whole when the settings change
    is_open: bool  # serves without agent keys
    loop: AbstractEventLoop  # asking asyncio for it is a system call
    db: Database
    state: State
    ledger: Ledger
    budgets: Budgets
    limiter: Limiter
    replays: Replays
    conversations: Conversations
    provider_state: ProviderState
    quality: Quality
    checker: Checker
    direct: Upstream
    litellm: Upstream
    telemetry: Telemetry
    health: Health
    resets: Resets
    sizing: Sizing
    disproved: dict[str, frozenset[str]] = {}  # by model: capabilities that failed their probe
    in_flight: set[Task[Any] | None] = set()
    draining: bool = False

    def signals(self, now: float) -> Signals:
        return Signals(now, self.health, self.sizing, self.quality, self.disproved)
