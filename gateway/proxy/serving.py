"""An admitted call, from its route to the last bytes of its answer."""

import asyncio
from time import time

from msgspec.structs import replace

from gateway.contracts import UNCHECKED
from gateway.core.failure import Refusal
from gateway.core.jsontext import dumps
from gateway.core.records import Switch
from gateway.proxy.bindings import Binding
from gateway.proxy.checking import Contract, broken, contract_of
from gateway.proxy.errors import broke_off, nothing_answered, nothing_eligible
from gateway.proxy.exchange import Exchange, Outgoing
from gateway.proxy.headers import route_comment, stream_headers, whole_headers
from gateway.proxy.keepalive import Keepalive
from gateway.proxy.leg import Leg
from gateway.proxy.outbound import holds_state
from gateway.proxy.quality import CanarySide, Run
from gateway.proxy.references import binds
from gateway.proxy.services import Services
from gateway.proxy.walk import Walk
from gateway.routing.canary import on_canary
from gateway.routing.eligibility import read_ahead
from gateway.routing.resolver import escalate, resolve
from gateway.routing.route import Route
from gateway.routing.sizing import Sizing
from gateway.routing.table import falls_back
from gateway.wire.answers import output_items
from gateway.wire.outline import LARGE


class Serving:
    def __init__(self, services: Services, exchange: Exchange) -> None:
        self.services = services
        self.exchange = exchange

    async def run(self) -> Outgoing:
        services, exchange = self.services, self.exchange
        route = await self._resolve()
        ticket = None
        if exchange.agent.limited:
            tokens = services.sizing.tokens(exchange.call.tenant, route.links[0].model, exchange.call.ask)
            ticket = await services.limiter.admit(exchange.agent.accounts, tokens, time())
        try:
            return await (self._answer(route) if exchange.wire.billed else self._count_tokens(route))
        except Refusal as refusal:
            exchange.trace.outcome = refusal.code
            raise
        finally:
            while exchange.unsettled:
                exchange.unsettled.pop()("cancelled")
            if ticket is not None:
                services.limiter.release(
                    ticket, sum(each.input_tokens + each.output_tokens for each in exchange.attempts)
                )
            self._measure(route)

    async def _resolve(self) -> Route:
        services, exchange, now = self.services, self.exchange, time()
        call, ask, trace = exchange.call, exchange.call.ask, exchange.trace
        self.signals = signals = services.signals(now)
        if exchange.evaluation:  # or a capability that failed its probe could never pass again
            signals.disproved, signals.sizing = {}, Sizing()
        if ask.previous is not None or ask.items:
            references = await services.provider_state.look_up(call, exchange.body)
            exchange.references, signals.issuer = references, references.issuer
            call.conversation = call.conversation if exchange.named else references.conversation
        if exchange.named or ask.continued:
            exchange.memory = signals.memory = await services.conversations.recall(call.conversation)
        await services.budgets.prepare(exchange.agent.accounts, now)
        signals.tight = services.budgets.tight(exchange.agent.accounts, now)
        if not exchange.wire.billed:  # a count is how a caller finds out that its prompt is too long
            call = replace(call, ask=replace(ask, text_bytes=0))
        if exchange.body.size > LARGE:
            await asyncio.to_thread(read_ahead, call, exchange.snapshot.models.values(), signals.sizing)
        route = resolve(call, exchange.snapshot, signals)

        plan = route.plan
        trace.role, trace.source, trace.reason, trace.switches = plan.role, route.source, route.reason, route.switches
        trace.chain, trace.skipped = tuple([link.model.name for link in route.links]), tuple(route.skipped)
        trace.policy_digest = exchange.snapshot.tenants[call.tenant].policy_digest
        trace.required = plan.required
        if ask.needs or "x-gateway-requires" in exchange.headers:
            trace.required = tuple(dict.fromkeys((*plan.required, *call.requires.words(), *sorted(ask.needs))))
        trace.effort = ask.effort[:20] if ask.effort else plan.options.effort
        trace.system_digest, trace.tools_digest = ask.system_digest, ask.tools_digest
        exchange.passed_over = route.skipped
        if not route.links:
            raise nothing_eligible(call, route)
        if route.reason and plan.options.measured and exchange.wire.billed and not exchange.evaluation:
            services.quality.decided(call.tenant, plan.role, call.category, route.links[0].model.name, route.reason)
        return route

    async def _answer(self, route: Route) -> Outgoing:
        exchange, options, streamed = self.exchange, route.plan.options, self.exchange.call.ask.streamed
        contract, binding = contract_of(exchange, options), binds(exchange.call)
        enforced = contract if contract and contract.enforced else None
        keepalive = Keepalive(exchange, options.keepalive) if streamed else None
        try:
            leg = await self._walk(route, whole=not streamed or bool(enforced) or options.stream == "buffered")
            if enforced:
                leg = await self._enforce(enforced, leg)
        finally:
            if keepalive is not None:
                keepalive.stop()
        if streamed:
            await self._relay(leg, keep=binding or contract is not None)
        if contract and not enforced:
            await contract.check(self.services, leg)
        if binding:
            self._bind(leg)
        return Outgoing(
            200, stream_headers(exchange) if streamed else whole_headers(exchange), b"".join(leg.reading.held)
        )

    async def _walk(self, route: Route, *, whole: bool, reason: str = "first") -> Leg:
        exchange, trace = self.exchange, self.exchange.trace
        walk = Walk(self.services, exchange, route, whole=whole, reason=reason)
        try:
            leg = await walk.run()
        finally:
            if route.skipped:
                trace.skipped = tuple(dict.fromkeys((*trace.skipped, *route.skipped)))
            for failed in walk.failed:
                self._note_failure(failed)
        if leg is None:
            self._remember(route, None)
            raise nothing_answered(walk)
        link, first = leg.link, route.first_choice
        if route.skipped:
            exchange.passed_over = route.skipped_before(link.model.name)
        if walk.outrun:
            exchange.passed_over = [*exchange.passed_over, *walk.outrun]
        trace.model, trace.source = link.model.name, link.source
        trace.adjusted = tuple(dict.fromkeys(leg.outbound.adjusted)) if leg.outbound.adjusted else ()
        trace.degraded = ("read_only",) if link.read_only else ()
        if link.model is not first and first.capabilities and link.model.capabilities is not None:
            trace.degraded += tuple(sorted(first.capabilities - link.model.capabilities))
        if leg.finished:
            self._remember(route, leg)
        return leg

    async def _relay(self, leg: Leg, *, keep: bool) -> None:
        """Leaves the stream's last bytes in `leg.reading.held`."""
        exchange, caller = self.exchange, self.exchange.caller
        if caller.opened:
            leg.reading.held.insert(0, route_comment(exchange))
        exchange.started_stream = True
        if leg.finished:
            return
        try:
            if not caller.opened:
                await caller.open(stream_headers(exchange))
            if leg.failure is None:
                await leg.relay(keep=keep)
        finally:
            self._note_failure(leg)
            self._remember(leg.route, leg if leg.failure is None else None)
        if leg.failure is not None:
            if not leg.seen.ended:  # a terminator would pass for success
                caller.write(b"".join(leg.reading.held))
            raise broke_off(leg)

    async def _enforce(self, contract: Contract, leg: Leg) -> Leg:
        exchange, route, trace = self.exchange, leg.route, self.exchange.trace
        result = await contract.check(self.services, leg)
        if result and not result.passed and route.plan.options.escalate and result.check != UNCHECKED:
            self.signals.now = time()
            rerun = escalate(exchange.call, exchange.snapshot, self.signals, route, leg.link.model)
            if rerun.links:
                trace.switches += (Switch(route.plan.role, "escalation", f"contract:{result.check}"),)
                exchange.failed_models[leg.link.model.name], trace.model = "contract_failed", ""
                leg = await self._walk(rerun, whole=True, reason="escalation")
                result = await contract.check(self.services, leg)
        if result and not result.passed:
            raise broken(leg, result)
        return leg

    async def _count_tokens(self, route: Route) -> Outgoing:
        """The provider's own count if it offers one, and otherwise ours."""
        exchange, link = self.exchange, route.links[0]
        if link.api == exchange.wire.api:
            leg = await Walk(self.services, exchange, replace(route, links=[link]), whole=True).run()
            if leg is not None:
                exchange.trace.model = link.model.name
                return Outgoing(200, whole_headers(exchange), b"".join(leg.reading.held))
        exchange.trace.model, exchange.trace.adjusted = link.model.name, ("estimated_count",)
        tokens = self.services.sizing.tokens(exchange.call.tenant, link.model, exchange.call.ask)
        return Outgoing(200, whole_headers(exchange), dumps({"input_tokens": tokens}))

    def _note_failure(self, leg: Leg) -> None:
        """Only what this call could have moved on from: the conversation must not route around a refusal either."""
        if leg.failure is not None and falls_back(leg.failure.kind, leg.route.plan.options.fallback_on):
            self.exchange.failed_models[leg.link.model.name] = leg.failure.kind.value

    def _remember(self, route: Route, leg: Leg | None) -> None:
        exchange = self.exchange
        if exchange.wire.generates and not exchange.evaluation:
            answered = (leg.link.model.name, leg.key.label) if leg else ()
            self.services.conversations.note(exchange, route, *answered)

    def _bind(self, leg: Leg) -> None:
        call = self.exchange.call
        held = call.ask.stores and holds_state(leg.link, call.api)
        tokens = leg.attempt.input_tokens + leg.attempt.output_tokens
        binding = Binding(leg.link.model.name, leg.key.label, call.conversation, held, tokens)
        items = (
            output_items(leg.reading.transcript() or b"".join(leg.reading.held), call.ask.streamed)
            if call.api == "responses"
            else []
        )
        reply_id = leg.seen.id if leg.outbound.translation is None else leg.outbound.translation.response_id
        self.services.provider_state.keep(
            call.tenant, binding, reply_id, items, copies=call.ask.stores and leg.route.plan.options.keep_items
        )

    def _measure(self, route: Route) -> None:
        exchange, options, canary = self.exchange, route.plan.options, route.canary
        if exchange.evaluation or not (exchange.attempts and options.measured and exchange.wire.billed):
            return
        side = None
        if canary is not None:
            on_arm = on_canary(canary.role, exchange.call.conversation, canary.percent)
            side = CanarySide(canary.scope(exchange.call.tenant), canary.role, canary.model.name, on_arm)
        conversation, terms = exchange.call.conversation, (options.settle_after, options.min_score)
        self.services.quality.observe(
            Run(exchange.trace, exchange.attempts, conversation, exchange.named, *terms, side)
        )
