"""Gathers what the resolver needs to know of a call, and notes in the trace what it decided."""

from time import time

from msgspec.structs import replace

from gateway.apis.outline import LARGE
from gateway.proxy.context import RequestContext
from gateway.proxy.errors import nothing_eligible
from gateway.proxy.offload import offload
from gateway.proxy.services import Services
from gateway.routing.eligibility import read_ahead
from gateway.routing.resolver import resolve
from gateway.routing.route import Route
from gateway.routing.sizing import Sizing


async def find_route(services: Services, exchange: RequestContext) -> Route:
    """Raises a GatewayError if no model may take the call."""
    call, features, now = exchange.call, exchange.call.features, time()
    exchange.signals = signals = services.signals(now)
    if exchange.evaluation:  # or a capability that failed its probe could never pass again
        signals.disproved, signals.sizing = {}, Sizing()
    if features.previous is not None or features.items:
        exchange.references = references = await services.provider_state.look_up(call, exchange.body)
        signals.issuer = references.issuer
        call.conversation = call.conversation if exchange.named else references.conversation
    if exchange.named or features.continued:
        exchange.memory = signals.memory = await services.conversations.recall(call.conversation)
    signals.tight = await services.budgets.tight(exchange.agent.accounts, now)
    if not exchange.wire.billed:  # a count is how a caller finds out that its prompt is too long
        call = replace(call, features=replace(features, text_bytes=0))
    if exchange.body.size > LARGE:
        await offload(exchange.body.size, read_ahead, call, exchange.snapshot.models.values(), signals.sizing)

    route = resolve(call, exchange.snapshot, signals)
    _trace(exchange, route)
    if not route.targets:
        raise nothing_eligible(exchange.wire, route)
    if route.reason and route.plan.options.measured and exchange.wire.billed and not exchange.evaluation:
        services.quality.decided(call.tenant, route.plan.role, call.category, route.targets[0].model.name, route.reason)
    return route


def _trace(exchange: RequestContext, route: Route) -> None:
    trace, call, features, plan = exchange.trace, exchange.call, exchange.call.features, route.plan
    trace.role, trace.source, trace.reason, trace.switches = plan.role, route.source, route.reason, route.switches
    trace.chain, trace.skipped = tuple([target.model.name for target in route.targets]), tuple(route.skipped)
    trace.policy_digest = exchange.snapshot.tenants[call.tenant].policy_digest
    trace.required = plan.required
    if features.needs or "x-gateway-requires" in exchange.headers:
        trace.required = tuple(dict.fromkeys((*plan.required, *call.requires.words(), *sorted(features.needs))))
    trace.effort = features.effort[:20] if features.effort else plan.options.effort
    trace.system_digest, trace.tools_digest = features.system_digest, features.tools_digest
    exchange.passed_over = route.skipped
