"""What a call leaves for later ones: its conversation's place, the ids that it was issued, and a measure of its run."""

from gateway.apis.answers import output_items
from gateway.failures.table import falls_back
from gateway.proxy.attempt import Attempt
from gateway.proxy.context import RequestContext
from gateway.proxy.outbound import stores
from gateway.proxy.services import Services
from gateway.quality import CanarySide, Run
from gateway.routing.canary import on_canary
from gateway.routing.route import Route
from gateway.sessions.bindings import Binding


def note_failure(leg: Attempt) -> None:
    """Only what this call could have moved on from: the conversation must not route around a refusal either."""
    if leg.failure is not None and falls_back(leg.failure.kind, leg.route.plan.options.fallback_on):
        leg.exchange.failed_models[leg.target.model.name] = leg.failure.kind.value


def note_conversation(services: Services, exchange: RequestContext, route: Route, answered: Attempt | None) -> None:
    if exchange.wire.generates and not exchange.evaluation:
        model, key = (answered.target.model.name, answered.key.label) if answered else ("", "")
        services.conversations.note(exchange, route, model, key)


def bind(leg: Attempt) -> None:
    call, reading, translation = leg.exchange.call, leg.reading, leg.outbound.translation
    held = call.features.stores and stores(leg.target, leg.exchange.wire)
    tokens = leg.attempt.input_tokens + leg.attempt.output_tokens
    binding = Binding(leg.target.model.name, leg.key.label, call.conversation, held, tokens)
    items = []
    if leg.exchange.wire.issues_items:
        items = output_items(reading.transcript() or b"".join(reading.held), call.features.streamed)
    reply_id = leg.seen.id if translation is None else translation.response_id
    copies = call.features.stores and leg.route.plan.options.keep_items
    leg.services.provider_state.keep(call.tenant, binding, reply_id, items, copies=copies)


def measure(services: Services, exchange: RequestContext, route: Route) -> None:
    call, options, canary = exchange.call, route.plan.options, route.canary
    if exchange.evaluation or not (exchange.attempts and options.measured and exchange.wire.billed):
        return
    side = None
    if canary is not None:
        on_arm = on_canary(canary.role, call.conversation, canary.percent)
        side = CanarySide(canary.scope(call.tenant), canary.role, canary.model.name, on_arm)
    terms = options.settle_after, options.min_score
    services.quality.observe(Run(exchange.trace, exchange.attempts, call.conversation, exchange.named, *terms, side))
