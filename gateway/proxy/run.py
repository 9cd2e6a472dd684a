"""The running stage: tries a route's models, has the filters judge the reply, and streams it to the caller."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from time import time

from msgspec import Struct
from msgspec.structs import replace

from gateway.apis.draft import Draft
from gateway.core.answer import UNCHECKED
from gateway.core.errors import GatewayError
from gateway.core.failure import LOCAL_ERROR, FailureClass
from gateway.core.money import usd_text
from gateway.core.offload import LARGE, offload
from gateway.core.records import ContractResult, Skip, Switch
from gateway.failures.table import falls_back
from gateway.filters.base import ModelReply
from gateway.filters.chain import FilterChain, stops_reply
from gateway.proxy import errors
from gateway.proxy.attempt import Attempt
from gateway.proxy.fallback import FallbackLoop
from gateway.proxy.headers import route_comment, stream_headers, tell_budget_left
from gateway.proxy.issued import watch_ids
from gateway.proxy.keepalive import Keepalive
from gateway.proxy.leaving import despite_hang_up, is_hang_up
from gateway.proxy.relay import Relay
from gateway.proxy.result import NOT_SERVED, HungUp, Result, Round, Served
from gateway.proxy.route import RoutedRequest, with_guards
from gateway.proxy.services import Services
from gateway.routing.resolver import escalate
from gateway.routing.route import Route

_NOT_AT_FAULT = (FailureClass.UNSUPPORTED, LOCAL_ERROR)

Answering = Callable[["Call"], Awaitable[bytes]]


async def run(
    services: Services, routed: RoutedRequest, filters: FilterChain, answering: Answering | None = None
) -> Result:
    """Runs a call to its end. However that comes, every attempt is settled and the result says what happened.

    `answering` takes the place of one pass down the route.
    """
    request = routed.request
    call = Call(services, routed, filters)
    ticket = None
    try:
        if not routed.route.targets:
            raise errors.nothing_eligible(request.api, routed.route)
        if request.agent.limited:
            tokens = services.sizing.tokens(routed.call.tenant, routed.route.targets[0].model, routed.call.features)
            ticket = await services.limiter.admit(request.agent.accounts, tokens, time())
        if answering is not None:
            body = await answering(call)
        else:
            body = await (call.answer() if request.api.billed else call.answer_for_free())
        return call.result(body=body)
    except (Exception, asyncio.CancelledError) as error:
        if is_hang_up(error) and call.loops and request.api.billed and not request.evaluation:
            return await despite_hang_up(call.end_without_caller(HungUp(type(error))))
        return call.fail(errors.as_value(services, request.id, error))
    finally:
        if ticket is not None:
            used = sum(attempt.record.input_tokens + attempt.record.output_tokens for attempt in call.attempts)
            services.limiter.release(ticket, used)


class Call(Struct):
    """The working state of a call while it runs.

    A reply takes one of two ways to the caller:

        whole   read to its end, judged, and then sent. It is unstreamed, or buffered, or a filter holds it. Any
                failure can still fall back.
        live    read to its first content, and then passed on as it comes. A failure from then on is the caller's.

    While a stream's caller waits for either, a keep-alive may open its connection. That is why `connection.opened`
    (its headers have gone out) is not `stream_begun` (a provider's event has).
    """

    services: Services
    routed: RoutedRequest
    filters: FilterChain
    attempts: list[Attempt] = []
    loops: list[FallbackLoop] = []  # one, and a second if the call is escalated
    rounds: list[Round] = []  # how each loop ended, which for a live stream is known only at the stream's end
    failed: dict[str, str] = {}  # the models that it has moved on from, and why
    skipped_ahead: list[Skip] | None = None  # the skipped models that are listed before the one that served
    served: Served = NOT_SERVED
    switches: tuple[Switch, ...] = ()
    contract: ContractResult | None = None
    stream: Relay | None = None  # once its events go out

    async def answer(self) -> bytes:
        """Gets the call answered. Returns the whole reply, or the last bytes of a stream that has gone out."""
        request = self.routed.request
        route = self.routed.route
        options = route.plan.options
        streamed = self.routed.call.features.streamed
        whole = not streamed or self.filters.holds_reply or options.stream == "buffered"
        keepalive = None
        if streamed and not self.routed.call.features.binary:
            keepalive = Keepalive(self.services.loop, request, options.keepalive, self._stream_headers)
        try:
            attempt = await self._fall_back(route, whole=whole)
            if self.filters.holds_reply:
                attempt = await self._enforce(attempt)
        finally:
            if keepalive is not None:
                keepalive.stop()
        if streamed:
            await self._stream(attempt)
        if self.filters.reads_reply and not self.filters.holds_reply:
            verdict = await self._judge(attempt)
            if verdict and stops_reply(verdict):
                raise errors.contract_failed(attempt, verdict)
        relay = attempt.relay
        if relay.received_bytes > LARGE:
            return await despite_hang_up(offload(relay.received_bytes, b"".join, relay.held))
        return b"".join(relay.held)

    async def answer_for_free(self) -> bytes:
        """Answers in an API that is not billed: by the first model's provider if it can, and else by ourselves."""
        call = self.routed.call
        route = self.routed.route
        target = route.targets[0]
        if target.api == call.api:
            only_first = replace(route, targets=[target])
            attempt = await FallbackLoop(self.services, self.routed, only_first, self.attempts, whole=True).run()
            if attempt is not None:
                self.served = Served(target.model.name, adjusted=tuple(dict.fromkeys(attempt.adjusted)))
                return b"".join(attempt.relay.held)
        self.served = Served(target.model.name, adjusted=(*self.routed.request.adjusted, "estimated_count"))
        return self.routed.request.api.own_reply(self.services.sizing.tokens(call.tenant, target.model, call.features))

    async def end_without_caller(self, hung_up: HungUp) -> Result:
        """Reads on where that is worth it. An answer that comes of it is finished like any other, for a repeat."""
        loop = self.loops[-1]
        try:
            attempt = await loop.run_out()
            if attempt is None:
                return self.fail(hung_up)
            if len(self.rounds) < len(self.loops):
                self._end_round(loop.route, attempt)
            self._note_answer(loop, attempt)
            if self.filters.reads_reply and (verdict := await self._judge(attempt)) and stops_reply(verdict):
                return self.fail(hung_up)
        except asyncio.CancelledError:
            return self.fail(hung_up)
        except Exception as error:
            return self.fail(errors.as_value(self.services, self.routed.request.id, error))
        return replace(self.result(body=b"".join(attempt.relay.held)), abandoned=self.stream is None)

    def fail(self, error: GatewayError | HungUp) -> Result:
        """Ends the call with no answer, and with it any attempt that is still open."""
        for attempt in self.attempts:
            attempt.settle("cancelled")
        return self.result(error=error)

    def result(self, *, body: bytes = b"", error: GatewayError | HungUp | None = None) -> Result:
        """What has come of the call so far."""
        waited = 0.0
        records = []
        for attempt in self.attempts:
            waited += attempt.waited
            records.append(attempt.record)
        skipped: tuple[Skip, ...] = ()
        for loop in self.loops:
            waited += loop.waited
            skipped += (*loop.route.skipped, *loop.skipped)
        return Result(
            error=error,
            body=body,
            stream_begun=self.stream is not None,
            sent=b"".join(self.stream.sent()) if self.stream and isinstance(error, GatewayError) else b"",
            served=self.served,
            attempts=records,
            rounds=self.rounds,
            passed_over=self._passed_over(skipped),
            skipped=skipped,
            switches=self.switches,
            contract=self.contract,
            guards=self.filters.guarded() if self.filters.active else (),
            waited=waited,
        )

    def _passed_over(self, skipped: tuple[Skip, ...]) -> dict[str, str]:
        ahead = (skipped or self.routed.route.skipped) if self.skipped_ahead is None else self.skipped_ahead
        if not ahead and not self.failed:
            return {}
        reasons = {skip.model: skip.reason for skip in ahead} | self.failed
        reasons.pop(self.served.model, None)
        return reasons

    async def _fall_back(self, route: Route, *, whole: bool, reason: str = "first") -> Attempt:
        """Runs the fallback loop down a route, and returns the attempt that answered."""
        loop = FallbackLoop(self.services, self.routed, route, self.attempts, whole, reason)
        self.loops.append(loop)
        try:
            attempt = await loop.run()
        finally:
            for failed in loop.failed:
                self._note_failure(failed)
        if attempt is None or attempt.finished:
            self._end_round(route, attempt)
        if attempt is None:
            raise errors.nothing_answered(loop)
        self._note_answer(loop, attempt)
        return attempt

    def _note_failure(self, attempt: Attempt) -> None:
        # Only what this call could have moved on from: its conversation must not route around a refusal either.
        failure = attempt.failure
        if failure is not None and falls_back(failure.kind, self.routed.route.plan.options.fallback_on):
            self.failed[attempt.target.model.name] = attempt.record.outcome

    def _end_round(self, route: Route, answer: Attempt | None) -> None:
        at_fault: tuple[str, ...] = ()
        if self.failed:  # a model that could not take this call, or that we could not reach, may well take the next
            at_fault = tuple(model for model, why in self.failed.items() if why not in _NOT_AT_FAULT)
        self.rounds.append(Round(route, answer, at_fault, sticks=LOCAL_ERROR not in self.failed.values()))

    def _note_answer(self, loop: FallbackLoop, attempt: Attempt) -> None:
        route = loop.route
        target = attempt.target
        ahead = self.skipped_ahead or []
        if route.skipped or loop.skipped:
            listed_before = route.listed_before(target.model.name)
            ahead = [skip for skip in (*route.skipped, *loop.skipped) if skip.model in listed_before]
        self.skipped_ahead = ahead if loop.outrun is None else [*ahead, loop.outrun]

        degraded: tuple[str, ...] = ("read_only",) if target.read_only else ()
        first = route.first_choice
        if target.model is not first and first.capabilities and target.model.capabilities is not None:
            degraded += tuple(sorted(first.capabilities - target.model.capabilities))
        adjusted = tuple(dict.fromkeys(attempt.adjusted)) if attempt.adjusted else ()
        headers = self._reply_headers(attempt) if attempt.relay.scanner.headers else None
        self.served = Served(target.model.name, target.source, adjusted, degraded, headers)

    def _reply_headers(self, attempt: Attempt) -> Mapping[str, str]:
        """Those that its scanner chose. A stream whose price follows from its request can also say what it costs."""
        headers = attempt.relay.scanner.headers
        features = self.routed.call.features
        price = attempt.target.model.price
        if not (features.binary and features.units) or price is None or price.by_tokens:
            return headers
        if price.units_cost(features.units) != price.units_cost(features.most_units or features.units):
            return headers
        return {**headers, "X-Gateway-Cost-Usd": usd_text(sum(each.record.cost for each in self.attempts))}

    async def _enforce(self, attempt: Attempt) -> Attempt:
        """Returns an attempt whose held reply the filters pass, after one escalation if need be."""
        routed = self.routed
        verdict = await self._judge(attempt)
        if verdict and stops_reply(verdict) and routed.route.plan.options.escalate and verdict.check != UNCHECKED:
            rerun = await self._escalation(attempt)
            if rerun.targets:
                self.switches = (Switch(routed.route.plan.role, "escalation", f"contract:{verdict.check}"),)
                self.failed[attempt.target.model.name] = "contract_failed"
                self.served = replace(self.served, model="")
                attempt = await self._fall_back(rerun, whole=True, reason="escalation")
                verdict = await self._judge(attempt)
        if verdict and stops_reply(verdict):
            raise errors.contract_failed(attempt, verdict)
        return attempt

    async def _escalation(self, failed: Attempt) -> Route:
        """The route for a re-run, once the request has passed any guards that only the `escalation` role has."""

        def route_for(routed: RoutedRequest) -> Route:
            signals = replace(routed.signals, now=time())
            return escalate(routed.call, routed.request.snapshot, signals, routed.route, failed.target.model)

        rerun = route_for(self.routed)
        further = rerun.plan.constraints.guards.difference(self.routed.request.options.guards)
        if not (further and rerun.targets):
            return rerun
        self.routed = await with_guards(self.services, self.routed, self.filters, further)
        return route_for(self.routed)

    async def _judge(self, attempt: Attempt) -> ContractResult | None:
        """Shows a whole reply to the filters, and notes their verdict."""
        content = await offload(attempt.relay.received_bytes, attempt.relay.transcript)
        if content is None:
            return None
        request = self.routed.request
        offered = request.body
        if attempt.target.read_only:
            draft = Draft(offered)
            request.api.keep_only_tools(draft, self.routed.route.plan.options.read_tools)
            offered = draft.body()
        reply = ModelReply(request, offered, content, attempt.adjusted)
        verdict = await self.filters.on_result(reply)
        if reply.content is not content:
            attempt.relay.held[:] = [reply.content]
        if verdict is not None:
            self.contract = verdict
            self.services.telemetry.contract(attempt.record, verdict)
        return verdict

    async def _stream(self, attempt: Attempt) -> None:
        """Sends a stream to the caller, all but the last bytes. A reply that was held whole is all last bytes."""
        request = self.routed.request
        connection = request.connection
        needs_prompt = self.filters.needs_prompt or attempt.target.read_only  # whose tools are read from it again
        if not attempt.finished and not needs_prompt:
            await offload(request.body.size, request.body.release_prompt)
            request.seat.resize(0)
        if connection.opened and request.api.takes_comments:
            attempt.relay.held.insert(0, route_comment(request.id, self.routed.route, self.result()))
        self.stream = attempt.relay
        if attempt.finished:
            return
        try:
            if not connection.opened:
                await connection.open(self._stream_headers())
            if not self.routed.call.features.binary:
                watch_ids(self.services, self.routed, attempt, self.filters)
            if attempt.failure is None:
                if attempt.relay.received_bytes > LARGE:
                    await despite_hang_up(offload(attempt.relay.received_bytes, attempt.relay.read_ahead))
                await attempt.pass_on(keep_copy=self.filters.reads_reply or request.api.issues_items)
        finally:
            self._note_failure(attempt)
            self._end_round(self.routed.route, attempt if attempt.failure is None else None)
        if attempt.failure is not None:
            if not attempt.state.ended:  # a terminator would pass for success
                await attempt.relay.flush_all(connection)
            raise errors.broke_off(request.api, attempt)

    def _stream_headers(self) -> dict[str, str]:
        headers = stream_headers(self.routed.request.id, self.routed.route, self.result())
        tell_budget_left(headers, self.services, self.routed.request)
        return headers
