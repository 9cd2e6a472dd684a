"""`Filter`: the phases in which code can step into a call. Each has a default that does nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from gateway.apis.body import Body
from gateway.context import RequestContext, Response
from gateway.core.answer import Answer
from gateway.core.errors import GatewayError
from gateway.core.records import GuardAction, Trace
from gateway.records.content_writer import ContentWriter
from gateway.sessions.bindings import Bindings
from gateway.sessions.references import References
from gateway.state import State

if TYPE_CHECKING:
    from gateway.filters.contracts.checker import Checker
    from gateway.filters.guards.inspector import Inspector
    from gateway.filters.replay_store import ReplayStore
    from gateway.filters.reply_cache_store import CacheStore


class Resources(Struct, frozen=True, kw_only=True):
    """What filters share across calls. There is one for the process."""

    state: State  # tables in memory, or in Redis if there is one
    bindings: Bindings
    checker: "Checker"
    guards: "Inspector"
    replays: "ReplayStore"
    cache: "CacheStore"
    content: ContentWriter

    async def forget_replies(self, tenant: str | None, user: str = "", conversation: str = "") -> None:
        """Erases the replayable and cached replies of a tenant, or of every one: all, or a user's or a conversation's.

        Raises StoreUnavailable while Redis is away.
        """
        await self.replays.forget(tenant, user, conversation)
        await self.cache.forget(tenant, user)


class Shortcut(Struct, frozen=True):
    """A filter's own answer to a request, which then goes to no model."""

    outcome: Response | GatewayError
    replay_of: str = ""  # the request whose answer it repeats

    def __post_init__(self) -> None:
        if not isinstance(self.outcome, Response | GatewayError):
            raise TypeError("a Shortcut takes a Response or a GatewayError")


class Verdict(Struct, frozen=True):
    """What a filter makes of a reply. It goes into the trace, so it must quote neither the reply nor the request."""

    passed: bool
    check: str = ""  # a name for what failed
    detail: str = ""
    stops: bool = False  # it fails the call even if the reply was not held, so a live stream ends in an error


class ModelReply:
    """A model's whole reply, in the caller's API."""

    def __init__(self, request: RequestContext, offered: Body, content: bytes, adjusted: Sequence[str]) -> None:
        self.request = request
        self.offered = offered  # the request with only the tools that this model was offered
        self.content = content  # a stream's lines end in LF
        self.adjusted = adjusted  # the notes of what was changed for this model
        self._answers: list[Answer] | None = None

    def replace(self, content: bytes) -> None:
        """Gives the caller these bytes instead. Only a filter that holds the reply may do this."""
        self.content = content
        self._answers = None

    def answers(self, *, with_text: bool = True) -> list[Answer]:
        """Its choices. Without `with_text`, only their tool calls are sure to be there, which takes less reading."""
        if self._answers is not None:
            return self._answers
        streamed = self.request.body.features.streamed
        answers = self.request.api.read_answers(self.content, streamed=streamed, with_text=with_text)
        if with_text:
            self._answers = answers
        return answers


class Filter:
    """One step on a call's way in and out. An instance serves one call, and may keep what it likes between phases."""

    # Whether no byte of the reply may reach the caller before `on_result` has seen all of it.
    holds_reply = False
    # Whether this call needs `on_result`, for which a live stream has to be copied.
    reads_reply = True
    # Whether `on_result` or `on_finish` reads the request's body. If none does, a live stream lets go of its prompt.
    needs_prompt = True
    # Seconds that it has spent waiting on something else, which do not count as the gateway's overhead.
    waited = 0.0
    # What its guards have done so far, for the header, the trace and the metric.
    guarded: tuple[GuardAction, ...] = ()
    # Whether it has looked at the call's user, tags and other names. Those of a failed call may else be disguised.
    has_checked_names = False

    def __init__(self, request: RequestContext, resources: Resources) -> None:
        self.resources = resources

    @classmethod
    def applies(cls, request: RequestContext) -> bool:
        """Whether this call runs the filter at all.

        It is asked on every call, so it should read only `request.role`, `request.options` or a header. A call that
        it turns down pays nothing more.
        """
        return True

    async def on_request(self, request: RequestContext) -> RequestContext | Shortcut:
        """Runs before the call is routed, on what the filters ahead of it returned.

        Return `request` to pass it on, `request.edited(...)` to change what is sent, `request.narrowed(...)` to rule
        models out, or a Shortcut to answer it. Raise a GatewayError to refuse it.
        """
        return request

    async def on_repeat(self, request: RequestContext) -> None:
        """Runs in place of `on_request`, when a filter ahead of it has given the call an earlier one's answer."""

    async def on_references(self, request: RequestContext, references: References) -> tuple[RequestContext, References]:
        """Runs before routing, for a call that names stored items or replies, once those have been looked up.

        `references.copies` are the items that a model may be sent in place of their ids.
        """
        return request, references

    async def on_result(self, reply: ModelReply) -> Verdict | None:
        """Runs when a model's reply is whole, and may return a verdict on it for the trace.

        With `holds_reply`, a failed verdict becomes an escalation or a 502. Without it, a stream has gone out by
        now, all but its last bytes; and one too long to keep a copy of does not come here. Raise a GatewayError to
        fail the call.
        """
        return None

    def on_trace(self, trace: Trace) -> None:
        """Runs however the call ended, just before its trace is stored. It may read the trace, or add to it.

        An exception is only logged.
        """

    async def on_finish(self, response: Response | None) -> None:
        """Runs last, however the call ended. `response` is None unless it was answered.

        It is too late to change the answer, so an exception is only logged.
        """
