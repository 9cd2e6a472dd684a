"""An admitted call, from its route to the last bytes of its answer."""

from time import time

from msgspec.structs import replace

from gateway.contracts import UNCHECKED
from gateway.core.failure import Refusal
from gateway.core.jsontext import dumps
from gateway.core.records import Switch
from gateway.proxy.aside import aside
from gateway.proxy.checking import Contract, broken, contract_of
from gateway.proxy.errors import broke_off, nothing_answered
from gateway.proxy.exchange import Exchange, Outgoing
from gateway.proxy.headers import route_comment, stream_headers, whole_headers
from gateway.proxy.keepalive import Keepalive
from gateway.proxy.leg import Leg
from gateway.proxy.remembering import bind, measure, note_conversation, note_failure
from gateway.proxy.resolving import find_route
from gateway.proxy.services import Services
from gateway.proxy.walk import Walk
from gateway.routing.resolver import escalate
from gateway.routing.route import Route


async def serve(services: Services, exchange: Exchange) -> Outgoing:
    route, ticket = await find_route(services, exchange), None
    if exchange.agent.limited:
        tokens = services.sizing.tokens(exchange.call.tenant, route.links[0].model, exchange.call.ask)
        ticket = await services.limiter.admit(exchange.agent.accounts, tokens, time())
    try:
        return await (_answer if exchange.wire.billed else _count_tokens)(services, exchange, route)
    except Refusal as refusal:
        exchange.trace.outcome = refusal.code
        raise
    finally:
        while exchange.unsettled:
            exchange.unsettled.pop()("cancelled")
        if ticket is not None:
            services.limiter.release(ticket, sum(each.input_tokens + each.output_tokens for each in exchange.attempts))
        measure(services, exchange, route)


async def _answer(services: Services, exchange: Exchange, route: Route) -> Outgoing:
    options, streamed = route.plan.options, exchange.call.ask.streamed
    contract = await aside(exchange.body.size, contract_of, exchange, options)
    binding = exchange.call.ask.stores or exchange.wire.issues_items
    enforced = contract if contract and contract.enforced else None
    whole = not streamed or enforced is not None or options.stream == "buffered"
    keepalive = Keepalive(exchange, options.keepalive) if streamed else None
    try:
        leg = await _walk(Walk(services, exchange, route, whole))
        if enforced:
            leg = await _enforce(enforced, leg)
    finally:
        if keepalive is not None:
            keepalive.stop()
    if not (leg.finished or options.claim_check or leg.link.read_only):  # those two checks read the history again
        await aside(exchange.body.size, exchange.forget_history)
        contract = contract and contract_of(exchange, options)
    if streamed:
        await _relay(leg, keep=binding or contract is not None)
    if contract and not enforced:
        await contract.check(leg)
    if binding:
        bind(leg)
    return Outgoing(200, stream_headers(exchange) if streamed else whole_headers(exchange), b"".join(leg.reading.held))


async def _walk(walk: Walk) -> Leg:
    exchange, route, trace = walk.exchange, walk.route, walk.exchange.trace
    try:
        leg = await walk.run()
    finally:
        if route.skipped:
            trace.skipped = tuple(dict.fromkeys((*trace.skipped, *route.skipped)))
        for failed in walk.failed:
            note_failure(failed)
    if leg is None or leg.finished:
        note_conversation(walk.services, exchange, route, leg)
    if leg is None:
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
    return leg


async def _relay(leg: Leg, *, keep: bool) -> None:
    """Leaves the stream's last bytes in `leg.reading.held`."""
    exchange, caller = leg.exchange, leg.exchange.caller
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
        note_failure(leg)
        note_conversation(leg.services, exchange, leg.route, leg if leg.failure is None else None)
    if leg.failure is not None:
        if not leg.seen.ended:  # a terminator would pass for success
            caller.write(b"".join(leg.reading.held))
        raise broke_off(leg)


async def _enforce(contract: Contract, leg: Leg) -> Leg:
    exchange, route, trace = leg.exchange, leg.route, leg.exchange.trace
    result = await contract.check(leg)
    if result and not result.passed and route.plan.options.escalate and result.check != UNCHECKED:
        exchange.signals.now = time()
        rerun = escalate(exchange.call, exchange.snapshot, exchange.signals, route, leg.link.model)
        if rerun.links:
            trace.switches += (Switch(route.plan.role, "escalation", f"contract:{result.check}"),)
            exchange.failed_models[leg.link.model.name], trace.model = "contract_failed", ""
            leg = await _walk(Walk(leg.services, exchange, rerun, whole=True, reason="escalation"))
            result = await contract.check(leg)
    if result and not result.passed:
        raise broken(leg, result)
    return leg


async def _count_tokens(services: Services, exchange: Exchange, route: Route) -> Outgoing:
    """The provider's own count if it offers one, and otherwise ours."""
    link, leg = route.links[0], None
    if link.api == exchange.wire.api:
        leg = await Walk(services, exchange, replace(route, links=[link]), whole=True).run()
    exchange.trace.model = link.model.name
    if leg is not None:
        return Outgoing(200, whole_headers(exchange), b"".join(leg.reading.held))
    exchange.trace.adjusted = ("estimated_count",)
    tokens = services.sizing.tokens(exchange.call.tenant, link.model, exchange.call.ask)
    return Outgoing(200, whole_headers(exchange), dumps({"input_tokens": tokens}))
