"""All that comes before an attempt is sent: its hold, its request and its line in the journal."""

from functools import partial
from time import time

from gateway.apis.unseen import may_add_input
from gateway.billing.budget import NO_HOLD
from gateway.context import RequestContext
from gateway.core.model import Model, ProviderKey
from gateway.core.money import Usage
from gateway.core.offload import offload
from gateway.core.records import AttemptRecord
from gateway.failures.redaction import secrets_of
from gateway.proxy import holding, outbound, unsupported
from gateway.proxy.attempt import Attempt
from gateway.proxy.charging import charge, charge_nothing
from gateway.proxy.health_report import HealthReport
from gateway.proxy.relay import Relay
from gateway.proxy.route import RoutedRequest
from gateway.proxy.services import Services
from gateway.proxy.spenders import name_spender
from gateway.proxy.timing import TimeLimits
from gateway.routing.route import Route, Target
from gateway.routing.sizing import is_sample
from gateway.upstream.interface import UpstreamRequest


async def begin(
    services: Services,
    routed: RoutedRequest,
    route: Route,
    target: Target,
    key: ProviderKey,
    *,
    earlier: list[Attempt],
    reason: str,
    limits: TimeLimits,
    whole: bool,
    disowned: bool,
    refused_hints: tuple[str, ...],
    fresh_connection: bool,
) -> Attempt:
    """An attempt that is ready to send, to follow the call's `earlier` ones. Raises a GatewayError if none may be."""
    request = routed.request
    call = routed.call
    features = call.features
    model = target.model
    record = AttemptRecord(
        id="",
        request_id=request.id,
        started=time(),
        tenant=call.tenant,
        agent=call.agent,
        role=route.plan.role,
        model=model.name,
        provider=model.provider.name,
        key=key.label,
        reason=reason,
    )
    name_spender(record, request)
    health = HealthReport(routed, target, key, record, limits)  # before any other call can take the model's trial
    hold = NO_HOLD
    try:
        if request.api.billed:
            estimated = Usage(services.sizing.tokens(call.tenant, model, features))
            charge(services, routed, record, model, estimated, "estimated")  # what stands if this process dies
            hold = await holding.reserve(services, routed, target, record, limits)
        else:
            charge_nothing(record, model)

        if services.health.refused_hints.by_tenant_and_model:
            refused_hints += unsupported.remembered(services.health.refused_hints, routed, target)
        destination = outbound.destination_of(
            routed,
            route,
            target,
            key,
            input_tokens=record.input_tokens,
            output_limit=hold.max_output,
            disowned=disowned,
            unsupported=refused_hints,
        )
        sending = await offload(request.body.size, outbound.build, routed, target, key, destination)

        # Numbered only now, or a hedge could take the same number.
        record.id = f"{request.id}-{len(earlier) + 1:02}"
        services.ledger.begin(record)
    except BaseException:
        charge_nothing(record, model)
        services.budgets.settle(hold, record)
        health.end_trial()
        raise
    if request.recording is not None:
        request.recording.sending(record, sending.body, sending.http.body, secrets_of(model.provider, target.keys))
    relay = Relay(features, sending, limits, services.loop.time, whole=whole)
    if health.is_trial and features.streamed:
        relay.on_first_content = partial(health.streaming, sending.state)
    outgoing = UpstreamRequest(
        model=model,
        key=key,
        api=target.api,
        url=sending.http.url,
        headers=sending.http.headers,
        body=sending.http.body,
        streamed=features.streamed,
        connect_timeout=limits.connect,
        method=sending.api.method,
        fresh=fresh_connection,
        adjusted=sending.adjusted,
    )
    attempt = Attempt(
        services=services,
        routed=routed,
        request=request,
        features=features,
        target=target,
        key=key,
        destination=destination,
        outgoing=outgoing,
        limits=limits,
        hold=hold,
        record=record,
        health=health,
        relay=relay,
        state=sending.state,
        teaches_size=is_sample(features) and _is_typical(request, model),
        waited=hold.waited,
    )
    services.ledger.running[record.id] = attempt
    return attempt


def _is_typical(request: RequestContext, model: Model) -> bool:
    """Whether the input that the provider will count is ordinary text, and all in the body. A probe's filler is not."""
    return not request.evaluation and not may_add_input(request.body, model.base_id)
