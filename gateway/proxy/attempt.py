"""One request to one provider: reserved, journalled, sent, read, and settled exactly once however it ends.

    begin()            holds its worst case, builds the request, and writes it to the journal; see `beginning.py`
    Attempt.start()    sends it, and reads up to the first content, or with `whole` to the end
    Attempt.pass_on()  passes the rest of a stream on to the caller
    Attempt.read_on()  reads the rest for a caller that has gone; see `leaving.py`

After any of the last three, it is in one of three states:

    failed      `failure` is set                 settled
    finished    the reply was read to its end    settled
    streaming   neither                          open, until `pass_on` ends or someone calls `settle`

To settle is to write the true cost to the ledger, let go of the hold, and tell health. One that is cancelled while it
reads stays open, for whoever cancelled it to settle or to read on.
"""

import asyncio
from contextlib import suppress
from functools import partial
from time import perf_counter

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.apis.base import ReplyState
from gateway.apis.draft import BrokenRule, Destination
from gateway.apis.files.openai import UploadFile
from gateway.apis.scanner import NotJson, TooLarge
from gateway.apis.unseen import shows_added_input
from gateway.billing.budget import Hold
from gateway.context import RequestContext
from gateway.core.deadline import Deadline
from gateway.core.failure import LOCAL_ERROR, Failure, FailureClass
from gateway.core.model import ProviderKey
from gateway.core.offload import offload
from gateway.core.records import AttemptRecord
from gateway.core.request import RequestFeatures
from gateway.providers.catalogue import SELF_HOSTED
from gateway.proxy import unsupported
from gateway.proxy.charging import charge, charge_nothing
from gateway.proxy.estimating import estimated_usage
from gateway.proxy.health_report import HealthReport
from gateway.proxy.held_calls import hold_calls
from gateway.proxy.relay import LINGER, Relay, Untranslatable
from gateway.proxy.route import RoutedRequest
from gateway.proxy.services import Services
from gateway.proxy.spenders import name_reply
from gateway.proxy.timing import TimeLimits, time_limits
from gateway.records.ledger import cannot_record
from gateway.routing.route import Target
from gateway.upstream.interface import STALE, PendingReply, Reply, UpstreamError, UpstreamRequest

MAX_ERROR_BYTES = 256 * 1024
USAGE_WAIT = 5.0  # seconds that a stream is read on for, once it has finished and its caller has gone
CLOSING_WAIT = 1.0  # likewise, once it has ended a block that may be its last

_UNUSABLE: dict[type[Exception], str] = {TooLarge: "too_large", NotJson: "not_json", Untranslatable: "untranslatable"}
_COOLING = "cooling"
_LONGEST_VERSION = 200  # characters of the provider's name for the model that answered
_CLOCK_SLACK = 0.002  # the loop may run a timer this much early


class Attempt(Struct, kw_only=True, eq=False):
    """An attempt that is in the journal."""

    services: Services
    routed: RoutedRequest
    request: RequestContext  # this and the next are `routed`'s
    features: RequestFeatures
    target: Target
    key: ProviderKey
    destination: Destination  # the terms on which its request was fitted
    outgoing: UpstreamRequest
    limits: TimeLimits
    hold: Hold
    record: AttemptRecord
    health: HealthReport
    relay: Relay
    state: ReplyState  # what the relay has found in the reply
    teaches_size: bool  # its count of input will show how many bytes make a token
    waited: float  # seconds in line, and on the provider and the caller
    failure: Failure | None = None
    finished: bool = False

    _began: float = field(default_factory=perf_counter)
    _pending: PendingReply | None = None
    _reply: Reply | None = None
    _turned_away: bool = False  # what a provider rejects, or never gets, it does not bill
    _settled: bool = False

    @property
    def adjusted(self) -> list[str]:
        """How its request differs from the caller's."""
        return self.outgoing.adjusted

    @property
    def own_from(self) -> int:
        """The first turn that went as the model's own; see `sessions/authorship.py`."""
        return self.destination.own_from

    async def start(self) -> None:
        """Sends the request once the disk has its line, and reads as far as its relay was told to."""
        if not await self.services.ledger.disk.journal.synced():
            raise cannot_record()
        self._began = perf_counter()  # that wait says nothing of the provider
        await self._read(self.limits.first)

    def withdraw(self, cooling: float) -> None:
        """Ends it unsent, since its key has been rate limited for this many seconds while it waited in line."""
        self._fail(Failure(FailureClass.RATE_LIMITED, retry_after=cooling), _COOLING)
        self.settle(FailureClass.RATE_LIMITED.value)

    async def pass_on(self, *, keep_copy: bool) -> None:
        """Relays the rest of a stream to the caller."""
        if self.request.recording is not None and not self.features.binary:
            keep_copy = True
            self.request.recording.streamed_so_far = self.relay.sent
        self.relay.pass_on_to(self.request.connection, keep_copy=keep_copy)
        await self._read(self.relay.idle)

    @property
    def outlives_caller(self) -> bool:
        """Whether it is worth reading on with no caller: it costs the same either way, and its usage is to come."""
        if self._settled or self.failure is not None or not self._is_billed():
            return False
        if self.features.streamed:  # closing stops a model that is in mid-answer
            return self.relay.scanner.complete or self.relay.scanner.between_blocks
        model = self.target.model
        is_free = model.price.free if model.price else model.provider.type in SELF_HOSTED
        return self.finished or not is_free

    async def read_on(self) -> None:
        """Reads the rest of the reply, and holds it."""
        if self.features.streamed and not self.relay.scanner.complete:
            self.relay.hold_rest(self.limits)
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSING_WAIT):
                    await self._read(self.relay.idle)
            if self._settled or not self.relay.scanner.complete:
                self.settle("cancelled")
                return
        if self.features.streamed:
            limit = LINGER if self.state.ended else self.relay.idle
            self.limits = replace(self.limits, ends=min(self.limits.ends, self.services.loop.time() + USAGE_WAIT))
        else:  # no other model will be tried, so it has the time that a last one gets
            as_last = time_limits(self.features, self.routed.route.plan.options, self.target.model, 0, last=True)
            limit = as_last.first - (perf_counter() - self._began)
        self.relay.hold_rest(self.limits)
        await self._read(limit)

    @property
    def met_stale_connection(self) -> bool:
        return self.record.detail == STALE

    async def _read(self, limit: float) -> None:
        """Does whatever is still to do of sending and reading, and settles if the reply fails or finishes.

        `limit` is the seconds allowed until the next content. After a cancellation it can be called again.
        """
        loop = self.services.loop
        entered = perf_counter()
        try:
            with Deadline(loop, min(loop.time() + limit, self.limits.ends)) as deadline:
                reply = self._reply or await self._send()
                has_more = self.failure is None and not self.finished
                is_over = has_more and await self.relay.read(reply, deadline)
            if is_over:
                await self.relay.finish()
                self._end()
            if self.finished:
                usage = self.state.usage
                if usage is not None and usage.containers:
                    self.state.usage = await self.services.provider_state.containers.without_paid(usage, self.record)
                elif not self.request.api.generates:
                    await self._mend_encoding()
            elif self.failure is not None and self.failure.complaint and not self.state.content:
                await self._examine_complaint(self.failure)
        except (TimeoutError, UpstreamError, TooLarge, NotJson, Untranslatable, BrokenRule) as error:
            self._break_off(error)
        finally:
            self.waited += perf_counter() - entered
        if self.failure is not None:
            self.settle(LOCAL_ERROR if self.failure.local else self.failure.kind.value)
        elif self.finished:
            self.settle(FailureClass.CONTENT_REFUSAL.value if self.state.refused else "ok")

    async def _send(self) -> Reply:
        """Sends the request, unless it is on its way, and waits for the reply's headers."""
        request = self.outgoing
        if self._pending is None:
            request.headers["idempotency-key"] = self.record.id
            self._pending = await self.services.upstream.send(request)
        reply = await self._pending.opened()
        request.body = []  # a stream may last for minutes, and has no more use for these bytes
        self._reply = reply
        self.record.status = reply.status
        if not 200 <= reply.status < 300:
            self._turned_away = True
            self._classify(await self._error_body(reply))
        elif self.request.api.chooses_scanner:
            self.relay.scanner = self.request.api.scanner_for(self.request.body, reply.headers, self.state)
        elif request.adjusted and self.features.streamed:  # only now has the upstream added its own notes
            hold_calls(self.relay, self.request, request.adjusted)
        return reply

    async def _error_body(self, reply: Reply) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(self.limits.connect):
                while len(body) < MAX_ERROR_BYTES and (chunk := await reply.read()):
                    body += chunk
        except (TimeoutError, UpstreamError):
            pass  # the status alone will have to do
        return bytes(body)

    def _end(self) -> None:
        """Judges a reply that has come to its end."""
        state = self.state
        if self.relay.scanner.complete:
            self.finished = True
        elif state.error and state.error.strip():
            self._classify(state.error)
        else:
            self._fail(Failure(FailureClass.SERVER_ERROR), "cut" if state.content else "empty")

    async def _examine_complaint(self, failure: Failure) -> None:
        """Finds which of the request's hints, if any, the provider has said that it does not support."""
        examine = partial(unsupported.examine, failure, self.routed, self.target, self.key, self.destination)
        self.failure = await offload(self.request.body.size, examine)

    async def _mend_encoding(self) -> None:
        """Gives the caller the encoding that it asked for, where the provider has ignored that."""
        api = self.request.api
        reply = self.relay.held[-1]
        if not api.is_misencoded(self.request.body, reply):
            return
        try:
            self.relay.held[-1] = await offload(len(reply), api.reencoded, reply)
        except ValueError:
            self.finished = False
            raise Untranslatable from None
        self.adjusted.append("encoding_format_converted")

    def _break_off(self, error: Exception) -> None:
        """Judges a reply that could not be read to its end."""
        if isinstance(error, BrokenRule):  # this request's own rule, so asking the same model again is no use
            self._fail(Failure(FailureClass.SERVER_ERROR, particular=True), error.detail)
            return
        if type(error) in _UNUSABLE:
            self._fail(Failure(FailureClass.SERVER_ERROR), _UNUSABLE[type(error)])
            return
        if isinstance(error, UpstreamError):
            self._turned_away = not error.sent
            failure = Failure(FailureClass.TIMEOUT if error.timed_out else FailureClass.SERVER_ERROR, local=error.local)
            detail = error.detail
        else:
            failure = Failure(FailureClass.TIMEOUT)
            detail = self._expired_limit()
        if not self.relay.has_whole_answer:
            self._fail(failure, detail)
            return
        try:  # a stream that has given its finish reason is whole, whatever then becomes of the connection
            self.relay.end(b"")
            self.finished = True
        except (Untranslatable, BrokenRule) as unusable:
            self._break_off(unusable)

    def _expired_limit(self) -> str:
        if self.services.loop.time() + _CLOCK_SLACK >= self.limits.ends:
            return "total"
        if not self.features.streamed:
            return "reply"
        return "idle" if self.state.content else "first_token"

    def _classify(self, body: bytes) -> None:
        assert self._reply is not None
        if self.request.recording is not None:
            self.request.recording.failed(self.record, body)
        self.failure = self.health.classify(self._reply, body)
        self._turned_away = self.failure.kind is not FailureClass.TIMEOUT

    def _fail(self, failure: Failure, detail: str) -> None:
        self.failure = failure
        self.record.detail = detail

    def settle(self, outcome: str) -> None:
        """Ends the attempt, unless it has ended. All that is known of models and money learns of it here."""
        if self._settled:
            return
        self._settled = True
        self.outgoing.body = []
        record = self.record
        if self._pending is not None:
            if self._reply is None:
                self._give_up_on(self._pending)
            else:
                self._pending.close()
                name_reply(record, self._reply.headers, self.state, self.relay.translation)
        record.outcome = outcome
        self._note_times()
        if type(self.state.version) is str:
            record.version = self.state.version[:_LONGEST_VERSION]
        self._meter()
        self.services.ledger.end(record)
        if self.request.api.billed:
            self.services.budgets.settle(self.hold, record, self.request.spender.user)
        self.health.settled(None if record.detail == _COOLING else self.failure, self.state, finished=self.finished)

    def _give_up_on(self, pending: PendingReply) -> None:
        """Ends a request whose reply has not begun. An upload may yet be stored, and must then be deleted."""
        if isinstance(self.request.api, UploadFile):
            stray_files = self.services.provider_state.stray_files
            stray_files.take_over(self.services.upstream, self.outgoing, pending, self.request.agent.owner)
        else:
            pending.close()

    def so_far(self) -> AttemptRecord:
        """The row that it should leave if this process were to die now: estimated as if it had been cut."""
        self._note_times()
        row = replace(self.record)
        if self._is_billed():
            usage = estimated_usage(self.request.api, self.destination, self.hold, row, self.relay.scanner)
            charge(self.services, self.routed, row, self.target.model, usage, "estimated", self.state)
        return row

    def _note_times(self) -> None:
        self.record.duration_ms = (perf_counter() - self._began) * 1000
        if self.relay.first_content_at is not None:
            self.record.first_token_ms = (self.relay.first_content_at - self._began) * 1000

    def _is_billed(self) -> bool:
        """Whether the provider charges for it, as far as has been seen."""
        state = self.state
        accepted = state.usage_final or state.content or (self.outgoing.sent and not self._turned_away)
        return accepted and self.request.api.billed

    def _meter(self) -> None:
        record = self.record
        model = self.target.model
        state = self.state
        features = self.features
        if not self._is_billed():
            charge_nothing(record, model)
        elif state.usage is not None and state.usage_final:
            charge(self.services, self.routed, record, model, state.usage, "reported", state)
            if self.teaches_size and not shows_added_input(state.usage_report or {}):
                self.services.sizing.learn(record.tenant, model, features, state.usage.input)
        else:
            usage = estimated_usage(self.request.api, self.destination, self.hold, record, self.relay.scanner)
            charge(self.services, self.routed, record, model, usage, "estimated", state)
