"""An admitted call, from its route to the last bytes of its answer."""

from time import time

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps
from gateway.core.records import Switch
from gateway.filters.contracts import UNCHECKED
from gateway.proxy.attempt import Attempt
from gateway.proxy.checking import Contract, broken, contract_of
from gateway.proxy.context import RequestContext, Response
from gateway.proxy.errors import broke_off, nothing_answered
from gateway.proxy.fallback import FallbackLoop
from gateway.proxy.headers import route_comment, stream_headers, whole_headers
from gateway.proxy.keepalive import Keepalive
from gateway.proxy.offload import offload
from gateway.proxy.remembering import bind, measure, note_conversation, note_failure
from gateway.proxy.resolving import find_route
from gateway.proxy.services import Services
from gateway.routing.resolver import escalate
from gateway.routing.route import Route


async def serve(services: Services, exchange: RequestContext) -> Response:
    route, ticket = await find_route(services, exchange), None
    if exchange.agent.limited:
        tokens = services.sizing.tokens(exchange.call.tenant, route.targets[0].model, exchange.call.features)
        ticket = await services.limiter.admit(exchange.agent.accounts, tokens, time())
    try:
        return await (_answer if exchange.wire.billed else _count_tokens)(services, exchange, route)
    except GatewayError as refusal:
        exchange.trace.outcome = refusal.code
        raise
    finally:
        while exchange.unsettled:
            exchange.unsettled.pop()("cancelled")
        if ticket is not None:
            services.limiter.release(ticket, sum(each.input_tokens + each.output_tokens for each in exchange.attempts))
        measure(services, exchange, route)


async def _answer(services: Services, exchange: RequestContext, route: Route) -> Response:
    options, streamed = route.plan.options, exchange.call.features.streamed
    contract = await offload(exchange.body.size, contract_of, exchange, options)
    binding = exchange.call.features.stores or exchange.wire.issues_items
    enforced = contract if contract and contract.enforced else None
    whole = not streamed or enforced is not None or options.stream == "buffered"
    keepalive = Keepalive(exchange, options.keepalive) if streamed else None
    try:
        leg = await _walk(FallbackLoop(services, exchange, route, whole))
        if enforced:
            leg = await _enforce(enforced, leg)
    finally:
        if keepalive is not None:
            keepalive.stop()
    if not (leg.finished or options.claim_check or leg.target.read_only):  # those two checks read the history again
        await offload(exchange.body.size, exchange.forget_history)
        contract = contract and contract_of(exchange, options)
    if streamed:
        await _relay(leg, keep=binding or contract is not None)
    if contract and not enforced:
        await contract.check(leg)
    if binding:
        bind(leg)
    return Response(200, stream_headers(exchange) if streamed else whole_headers(exchange), b"".join(leg.reading.held))


async def _walk(walk: FallbackLoop) -> Attempt:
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
    target, first = leg.target, route.first_choice
    if route.skipped:
        exchange.passed_over = route.skipped_before(target.model.name)
    if walk.outrun:
        exchange.passed_over = [*exchange.passed_over, *walk.outrun]
    trace.model, trace.source = target.model.name, target.source
    trace.adjusted = tuple(dict.fromkeys(leg.outbound.adjusted)) if leg.outbound.adjusted else ()
    trace.degraded = ("read_only",) if target.read_only else ()
    if target.model is not first and first.capabilities and target.model.capabilities is not None:
        trace.degraded += tuple(sorted(first.capabilities - target.model.capabilities))
    return leg


async def _relay(leg: Attempt, *, keep: bool) -> None:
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


async def _enforce(contract: Contract, leg: Attempt) -> Attempt:
    exchange, route, trace = leg.exchange, leg.route, leg.exchange.trace
    result = await contract.check(leg)
    if result and not result.passed and route.plan.options.escalate and result.check != UNCHECKED:
        exchange.signals.now = time()
        rerun = escalate(exchange.call, exchange.snapshot, exchange.signals, route, leg.target.model)
        if rerun.targets:
            trace.switches += (Switch(route.plan.role, "escalation", f"contract:{result.check}"),)
            exchange.failed_models[leg.target.model.name], trace.model = "contract_failed", ""
            leg = await _walk(FallbackLoop(leg.services, exchange, rerun, whole=True, reason="escalation"))
            result = await contract.check(leg)
    if result and not result.passed:
        raise broken(leg, result)
    return leg


async def _count_tokens(services: Services, exchange: RequestContext, route: Route) -> Response:
    """The provider's own count if it offers one, and otherwise ours."""
    target, leg = route.targets[0], None
    if target.api == exchange.wire.api:
        leg = await FallbackLoop(services, exchange, replace(route, targets=[target]), whole=True).run()
    exchange.trace.model = target.model.name
    if leg is not None:
        return Response(200, whole_headers(exchange), b"".join(leg.reading.held))
    exchange.trace.adjusted = ("estimated_count",)
    tokens = services.sizing.tokens(exchange.call.tenant, target.model, exchange.call.features)
    return Response(200, whole_headers(exchange), dumps({"input_tokens": tokens}))
