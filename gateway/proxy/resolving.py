"""Gathers what the resolver needs to know of a call, and notes in the trace what it decided."""

from time import time

from msgspec.structs import replace

from gateway.proxy.aside import aside
from gateway.proxy.errors import nothing_eligible
from gateway.proxy.exchange import Exchange
from gateway.proxy.services import Services
from gateway.routing.eligibility import read_ahead
from gateway.routing.resolver import resolve
from gateway.routing.route import Route
from gateway.routing.sizing import Sizing
from gateway.wire.outline import LARGE


async def find_route(services: Services, exchange: Exchange) -> Route:
    """Raises a Refusal if no model may take the call."""
    call, ask, now = exchange.call, exchange.call.ask, time()
    exchange.signals = signals = services.signals(now)
    if exchange.evaluation:  # or a capability that failed its probe could never pass again
        signals.disproved, signals.sizing = {}, Sizing()
    if ask.previous is not None or ask.items:
        exchange.references = references = await services.provider_state.look_up(call, exchange.body)
        signals.issuer = references.issuer
        call.conversation = call.conversation if exchange.named else references.conversation
    if exchange.named or ask.continued:
        exchange.memory = signals.memory = await services.conversations.recall(call.conversation)
    signals.tight = await services.budgets.tight(exchange.agent.accounts, now)
    if not exchange.wire.billed:  # a count is how a caller finds out that its prompt is too long
        call = replace(call, ask=replace(ask, text_bytes=0))
    if exchange.body.size > LARGE:
        await aside(exchange.body.size, read_ahead, call, exchange.snapshot.models.values(), signals.sizing)

    route = resolve(call, exchange.snapshot, signals)
    _trace(exchange, route)
    if not route.links:
        raise nothing_eligible(exchange.wire, route)
    if route.reason and route.plan.options.measured and exchange.wire.billed and not exchange.evaluation:
        services.quality.decided(call.tenant, route.plan.role, call.category, route.links[0].model.name, route.reason)
    return route


def _trace(exchange: Exchange, route: Route) -> None:
    trace, call, ask, plan = exchange.trace, exchange.call, exchange.call.ask, route.plan
    trace.role, trace.source, trace.reason, trace.switches = plan.role, route.source, route.reason, route.switches
    trace.chain, trace.skipped = tuple([link.model.name for link in route.links]), tuple(route.skipped)
    trace.policy_digest = exchange.snapshot.tenants[call.tenant].policy_digest
    trace.required = plan.required
    if ask.needs or "x-gateway-requires" in exchange.headers:
        trace.required = tuple(dict.fromkeys((*plan.required, *call.requires.words(), *sorted(ask.needs))))
    trace.effort = ask.effort[:20] if ask.effort else plan.options.effort
    trace.system_digest, trace.tools_digest = ask.system_digest, ask.tools_digest
    exchange.passed_over = route.skipped
