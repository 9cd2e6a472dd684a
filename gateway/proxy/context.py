"""One request on its way through the gateway, and the two ends that it talks to."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec import Struct

from gateway.apis.base import Api
from gateway.apis.body import Body
from gateway.apis.expectations import without_history
from gateway.core.records import AttemptRecord, Skip, Trace
from gateway.core.request import RoutingRequest
from gateway.policy.snapshot import Agent, Snapshot
from gateway.routing.route import ConversationState, Signals
from gateway.sessions.references import References


class Connection(Protocol):
    """The connection that a request came on. A caller that hangs up cancels the task that serves it."""

    opened: bool  # a stream's headers have gone out

    def read(self) -> Awaitable[bytes]:
        """The whole body. Raises a GatewayError for one that is too large or too slow."""

    async def open(self, headers: Mapping[str, str]) -> None: ...

    def write(self, events: bytes) -> bool:
        """Never waits for the caller. Says whether it is keeping up; if not, `catch_up`."""

    async def catch_up(self) -> None:
        """Raises ConnectionError if the caller has stopped reading."""


class Response(Struct, array_like=True):
    """A whole reply, or the last bytes of a stream that is open."""

    status: int
    headers: dict[str, str]
    body: bytes
    abort: bool = False  # close without HTTP's last chunk, which is what makes every SDK raise


class RequestContext:
    """The fields without a value are set as it is admitted and resolved."""

    agent: Agent
    body: Body
    call: RoutingRequest
    signals: Signals

    def __init__(
        self, wire: Api, headers: Mapping[str, str], caller: Connection, snapshot: Snapshot, trace: Trace
    ) -> None:
        self.wire = wire
        self.headers = headers
        self.caller = caller
        self.snapshot = snapshot
        self.trace = trace
        self.attempts: list[AttemptRecord] = []
        self.unsettled: list[Callable[[str], None]] = []  # settles each attempt, unless it has been already
        self.failed_models: dict[str, str] = {}  # the class that each last failed with
        self.passed_over: list[Skip] = []  # skipped models that were ahead of the one that answered
        self.memory: ConversationState | None = None
        self.references: References | None = None
        self.disowned_by: tuple[str, ...] = ()  # models that refused a part of the history as not their own
        self.named = False  # the caller named its conversation
        self.evaluation = False  # an eval or a probe: never escalated, measured or remembered
        self.started_stream = False  # a provider's event has gone out
        self.waited = 0.0  # on providers and on the caller; the rest is our overhead

    def forget_history(self) -> None:
        """A stream that is under way cannot be sent again, and thousands may run for minutes."""
        kept = without_history(self.body.excerpt)
        self.body, self.call.content, self.call.features.items = Body(kept, kept, 0), None, ()
