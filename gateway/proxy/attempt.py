"""One attempt: reserved, journalled, sent, read, and settled exactly once however it ends."""

import asyncio
from time import perf_counter, time

from gateway.apis.scanner import TooLarge
from gateway.billing.budget import Hold
from gateway.billing.metering import charge, estimate, input_ceiling
from gateway.core.failure import Failure, FailureClass
from gateway.core.model import ProviderKey
from gateway.core.money import Usage
from gateway.core.records import AttemptRecord
from gateway.failures.classify import classify
from gateway.proxy import outbound
from gateway.proxy.context import RequestContext
from gateway.proxy.deadline import Deadline
from gateway.proxy.offload import offload
from gateway.proxy.reading import Reading, Untranslatable
from gateway.proxy.services import Services
from gateway.proxy.timing import TimeLimits
from gateway.routing.route import Route, Target
from gateway.upstream.interface import Reply, UpstreamError, UpstreamRequest

MAX_ERROR_BYTES = 256 * 1024
LONG_OUTPUT = 1000  # tokens, past which an unstreamed reply's time says nothing of the model's health


class Attempt:
    def __init__(
        self, services: Services, exchange: RequestContext, route: Route, target: Target, key: ProviderKey
    ) -> None:
        self.services = services
        self.exchange = exchange
        self.route = route
        self.target = target
        self.key = key
        self.failure: Failure | None = None
        self.finished = False  # the provider's reply has been read to its end
        self.reply: Reply | None = None
        self._billable = True
        self._settled = False

    @property
    def has_content(self) -> bool:
        return self.reply is not None and self.seen.content

    async def start(self, reason: str, limits: TimeLimits, *, whole: bool) -> None:
        """Runs until first content, or with `whole` to the end. Raises a GatewayError if nothing could be sent."""
        await self._prepare(reason)
        self.limits = limits
        self.reading = Reading(self.exchange.call.features, self.outbound, limits, self.services.loop.time, whole=whole)
        self.seen = self.reading.scanner.seen
        await self._read(limits.first)

    async def relay(self, *, keep: bool) -> None:
        """Passes the rest of a stream on."""
        self.reading.relay_to(self.exchange.caller, keep=keep)
        await self._read(self.limits.idle)

    async def _prepare(self, reason: str) -> None:
        services, exchange, target, model = self.services, self.exchange, self.target, self.target.model
        call, features, trace = exchange.call, exchange.call.features, exchange.trace
        tokens = services.sizing.tokens(call.tenant, model, features)
        now = time()
        self.hold: Hold | None = None
        if exchange.wire.billed:
            self.hold = await services.budgets.reserve(
                exchange.agent.accounts,
                model,
                input_tokens=tokens,
                input_ceiling=input_ceiling(features, model),
                max_output=features.max_output if exchange.wire.generates else 0,
                choices=features.choices,
                service_tier=features.service_tier,
                now=now,
            )
        self.attempt = attempt = AttemptRecord(
            "",
            trace.id,
            now,
            call.tenant,
            call.agent,
            self.route.plan.role,
            model.name,
            model.provider.name,
            self.key.label,
            reason,
        )
        crash = (Usage(tokens), "estimated") if exchange.wire.billed else (None, "none")
        charge(attempt, model, *crash)  # what stands if this process dies
        try:
            limit = self.hold.max_output if self.hold else None
            self.outbound = await offload(
                exchange.body.size, outbound.build, exchange, self.route, target, self.key, limit
            )
            # Numbered only now, or a hedge could take the same number.
            attempt.id = f"{trace.id}-{str(len(exchange.attempts) + 1).zfill(2)}"
            services.ledger.begin(attempt)
        except BaseException:
            charge(attempt, model, None)
            if self.hold is not None:
                services.budgets.settle(self.hold, attempt)
            raise
        exchange.attempts.append(attempt)
        self._health = services.health.of(model, self.key)
        self.is_trial = self._health.down_since is not None and not self._health.on_trial
        self._health.on_trial |= self.is_trial
        self._health.count_call(now)
        self._began = perf_counter()
        exchange.unsettled.append(self.settle)

    async def _read(self, limit: float) -> None:
        limits, seen, loop = self.limits, self.seen, self.services.loop
        entered = perf_counter()
        try:
            with Deadline(loop, min(loop.time() + limit, limits.ends)) as deadline:
                reply = self.reply or await self._send()
                if self.failure is None and await self.reading.run(reply, deadline):
                    self._end(self.reading.scanner.finish() if seen.error is None else b"")
        except TimeoutError:
            streamed = self.exchange.call.features.streamed
            which = "idle" if streamed and seen.content else "first_token" if streamed else "reply"
            self._stop(Failure(FailureClass.TIMEOUT), "total" if loop.time() + 0.002 >= limits.ends else which)
        except UpstreamError as broken:
            self._billable = broken.sent
            self._stop(Failure(FailureClass.TIMEOUT if broken.timed_out else FailureClass.SERVER_ERROR), broken.detail)
        except TooLarge:
            self._fail(Failure(FailureClass.SERVER_ERROR), "too_large")
        except Untranslatable:
            self._fail(Failure(FailureClass.SERVER_ERROR), "untranslatable")
        except BaseException:
            self.settle("cancelled")
            raise
        finally:
            self.exchange.waited += perf_counter() - entered
        if self.failure is not None:
            self.settle(self.failure.kind.value)
        elif self.finished:
            self.settle(FailureClass.CONTENT_REFUSAL.value if seen.refused else "ok")

    async def _send(self) -> Reply:
        target, sending, services = self.target, self.outbound, self.services
        sending.headers["idempotency-key"] = self.attempt.id
        streamed = self.exchange.call.features.streamed
        dispatch = UpstreamRequest(
            target.model,
            self.key,
            target.api,
            sending.url,
            sending.headers,
            sending.body,
            streamed,
            self.limits.connect,
        )
        upstream = services.litellm if target.api in target.model.provider.through_litellm else services.direct
        try:
            self.reply = reply = await upstream.send(dispatch)
        finally:
            self._billable = not dispatch.connecting
        sending.body = []
        if upstream is services.litellm and (left_out := reply.headers.get("x-gateway-adjusted")):
            sending.adjusted += left_out.replace(" ", "").split(",")
        self.attempt.status = reply.status
        if not 200 <= reply.status < 300:
            self._billable = False
            body = bytearray()
            try:
                async with asyncio.timeout(self.limits.connect):
                    while len(body) < MAX_ERROR_BYTES and (chunk := await reply.read()):
                        body += chunk
            except (TimeoutError, UpstreamError):
                pass  # the status alone will have to do
            self._classify(bytes(body))
        return reply

    def _end(self, last: bytes) -> None:
        seen = self.seen
        if self.reading.scanner.complete:
            self.reading.end(last)
            self.finished = True
        elif seen.error and seen.error.strip():
            self._classify(seen.error)
        else:
            self._fail(Failure(FailureClass.SERVER_ERROR), "cut" if seen.content else "empty")

    def _stop(self, failure: Failure, detail: str) -> None:
        """A stream that has given its finish reason is whole, whatever then becomes of the connection."""
        try:
            if self.reading.scanner.complete:
                self._end(b"")
                return
        except Untranslatable:
            detail = "untranslatable"
        self._fail(failure, detail)

    def _classify(self, body: bytes) -> None:
        assert self.reply is not None
        failure = classify(self.target.model.provider.type, self.reply.status, self.reply.headers, body, time())
        self._billable = failure.kind is FailureClass.TIMEOUT  # what a provider rejects, it does not bill
        self._fail(failure, "")

    def _fail(self, failure: Failure, detail: str) -> None:
        self.failure, self.attempt.detail = failure, detail

    def _meter(self) -> None:
        attempt, model, seen, features = self.attempt, self.target.model, self.seen, self.exchange.call.features
        if not self.exchange.wire.billed or not (self._billable or seen.usage_final or seen.content):
            charge(attempt, model, None)
        elif seen.usage is not None and seen.usage_final:
            charge(attempt, model, seen.usage, "reported")
            if not self.exchange.evaluation:  # a probe's filler is not typical text
                self.services.sizing.learn(attempt.tenant, model, features, seen.usage.input)
        else:
            limit = features.max_output or (self.hold.max_output if self.hold else None) or model.max_output
            charge(
                attempt,
                model,
                estimate(self.reading.scanner, attempt.input_tokens, limit and limit * features.choices),
                "estimated",
            )

    def settle(self, outcome: str) -> None:
        """Everything that is known of models and money learns of the attempt here."""
        if self._settled:
            return
        self._settled = True
        services, attempt, now = self.services, self.attempt, time()
        if self.reply is not None:
            self.reply.close()
        attempt.outcome, attempt.duration_ms = outcome, (perf_counter() - self._began) * 1000
        if (content_at := self.reading.first_content_at) is not None:
            attempt.first_token_ms = (content_at - self._began) * 1000
        if type(version := self.seen.version) is str:
            attempt.version = version[:200]
        self._meter()
        services.ledger.end(attempt)
        if self.hold is not None:
            services.budgets.settle(self.hold, attempt)
        if self.exchange.wire.billed:
            self._tell_health(now)
        if self.is_trial:
            self._health.on_trial = False

    def _tell_health(self, now: float) -> None:
        health, attempt, model = self.services.health, self.attempt, self.target.model
        if self.failure is not None:
            # When the call's `total` runs out on a fallback or on a flowing stream, the model did nothing wrong.
            if attempt.detail != "total" or (attempt.reason == "first" and not self.seen.content):
                health.failed(model, self.key, self.failure, now)
        elif self.finished:
            latency = attempt.first_token_ms or (attempt.duration_ms if attempt.output_tokens < LONG_OUTPUT else None)
            health.succeeded(model, self.key, None if latency is None or self.limits.patient else latency / 1000, now)
