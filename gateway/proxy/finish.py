"""The last stage: a call's response, trace, session and quality record, all made from its result."""

from time import perf_counter

from msgspec.structs import replace

from gateway.context import RequestContext, Response
from gateway.core.constraints import UNCONSTRAINED
from gateway.core.errors import BrokenStream, GatewayError, ProviderRejection
from gateway.core.records import Trace
from gateway.filters.capture import end_recording
from gateway.filters.chain import FilterChain
from gateway.filters.guards.names import hide_unchecked
from gateway.policy.snapshot import Agent
from gateway.proxy.admission import Arrival
from gateway.proxy.faults import note_faults
from gateway.proxy.headers import route_comment, route_headers, stream_headers, tell_budget_left, whole_headers
from gateway.proxy.result import Result
from gateway.proxy.route import RoutedRequest, is_measured
from gateway.proxy.services import Services
from gateway.quality import CanarySide, Run
from gateway.routing.canary import on_canary
from gateway.routing.coverage import coverage_of
from gateway.routing.route import ConversationState, Placement, Route
from gateway.sessions.conversations import after_call

HUNG_UP = 499
_LONGEST_EFFORT = 20  # characters, since a caller may write anything there
_NEW_CONVERSATION = ConversationState()


def finish(
    services: Services,
    arrival: Arrival,
    agent: Agent | None,
    request: RequestContext | None,
    routed: RoutedRequest | None,
    result: Result,
    filters: FilterChain,
) -> Response | None:
    """Records a call, and returns its response, or None if the caller has gone. Stages never reached gave None."""
    if filters.active:
        result = _with_filters(result, filters)
    route = routed.route if routed else None
    streamed = request is not None and request.body.features.streamed
    response = None
    if result.error is None:
        response = _answer(arrival, route, result, streamed=streamed)
        status = HUNG_UP if result.abandoned else response.status
        outcome = "cancelled" if result.abandoned else "ok"
    elif isinstance(result.error, GatewayError):
        response = _failure(arrival, route, result, result.error, streamed=streamed)
        status = result.error.status
        outcome = result.error.code
    else:
        status = HUNG_UP
        outcome = "cancelled"
    if response is not None and request is not None:
        tell_budget_left(response.headers, services, request)

    trace = Trace(arrival.id, arrival.started, arrival.api.name, streamed=streamed, status=status, outcome=outcome)
    _describe_request(trace, agent, request, filters)
    if routed is not None:
        _describe_route(trace, routed, result)
    _describe_result(trace, routed, result)
    if filters.active:
        filters.on_trace(trace, services.telemetry.crashed)
    seconds = perf_counter() - arrival.began
    trace.duration_ms = seconds * 1000
    if routed is not None and result.attempts:
        _remember(services, routed, result, trace)
    if agent is not None:  # strangers do not get to fill the disk
        services.ledger.trace(trace)
    if request is not None and request.recording is not None:
        constraints = routed.route.plan.constraints + routed.call.requires if routed else request.requires
        end_recording(request, constraints, trace, result.attempts, response)
    waited = result.waited + (request.upload_seconds if request else 0.0)
    services.telemetry.request(trace, result.attempts, seconds - waited, arrival.headers)
    return response


async def finish_filters(services: Services, arrival: Arrival, filters: FilterChain, answer: Response | None) -> None:
    """Gives the filters their last turn, with the call's answer if it had one."""
    for crash in await filters.on_finish(answer):
        services.telemetry.crashed(crash, arrival.id)


def _with_filters(result: Result, filters: FilterChain) -> Result:
    """The result with what the filters have done, and the time that they waited, however the call ended."""
    waited = result.waited + sum(each.waited for each in filters.active)
    return replace(result, guards=filters.guarded(), waited=waited)


# The response.


def _answer(arrival: Arrival, route: Route | None, result: Result, *, streamed: bool) -> Response:
    if result.shortcut is not None:
        headers = result.shortcut.headers | route_headers(arrival.id, route, result)
        if not streamed or "X-Gateway-Cost-Usd" in headers:
            headers["X-Gateway-Cost-Usd"] = "0"
        return replace(result.shortcut, headers=headers)
    if streamed:
        return Response(200, stream_headers(arrival.id, route, result), result.body)
    headers = whole_headers(arrival.id, route, result, arrival.api.reply_content_type)
    if result.served.headers:
        headers.update(result.served.headers)
    return Response(200, headers, result.body)


def _failure(arrival: Arrival, route: Route | None, result: Result, error: GatewayError, *, streamed: bool) -> Response:
    """An error in the caller's API, and in the one way that the caller's SDK will notice."""
    api = arrival.api
    opened = arrival.connection.opened
    if opened and result.served.headers:  # bytes, in which an error would pass for content
        return Response(200, {}, b"", abort=True)
    clean = streamed and api.fails_cleanly(arrival.headers)
    if opened or (clean and error.code == "context_length_exceeded"):
        if result.stream_begun:
            error = BrokenStream(error, result.sent)
        events = api.error_events(error, begun=result.stream_begun, clean=clean)
        if opened and not result.stream_begun and api.takes_comments:
            events = route_comment(arrival.id, route, result) + events
        return Response(200, stream_headers(arrival.id, route, result), events, abort=not clean)
    headers = whole_headers(arrival.id, route, result, api.error_content_type) | error.headers
    as_it_came = error.body if isinstance(error, ProviderRejection) else None
    return Response(error.status, headers, as_it_came or api.error_reply(error))


# The trace.


def _describe_request(trace: Trace, agent: Agent | None, request: RequestContext | None, filters: FilterChain) -> None:
    if agent is not None:
        trace.tenant = agent.tenant
        trace.agent = agent.name
        trace.caller_key = agent.key
        trace.user = agent.person
    if request is not None:
        trace.conversation = request.conversation_name
        trace.stage = request.stage
        trace.category = request.category
        trace.user = request.spender.user
        trace.tags = request.spender.tags
        if trace.outcome != "ok" and not filters.has_checked_names():
            hide_unchecked(request, trace)


def _describe_route(trace: Trace, routed: RoutedRequest, result: Result) -> None:
    call = routed.call
    features = call.features
    route = routed.route
    plan = route.plan
    trace.role = plan.role
    trace.source = route.source
    trace.reason = route.reason
    trace.switches = route.switches
    trace.chain = tuple([target.model.name for target in route.targets])
    trace.skipped = route.skipped
    trace.policy_digest = routed.request.snapshot.tenants[call.tenant].policy_digest
    trace.required = plan.required
    if features.needs or call.requires is not UNCONSTRAINED:
        asked = () if call.requires is UNCONSTRAINED else call.requires.words()
        trace.required = tuple(dict.fromkeys((*plan.required, *asked, *sorted(features.needs))))
    trace.effort = features.effort[:_LONGEST_EFFORT] if features.effort else plan.options.effort
    trace.system_digest = features.system_digest
    trace.tools_digest = features.tools_digest
    if routed.request.api.billed:
        trace.coverage, trace.gaps = coverage_of(route, routed.request.snapshot.models, result.attempts)


def _describe_result(trace: Trace, routed: RoutedRequest | None, result: Result) -> None:
    served = result.served
    trace.model = served.model
    trace.source = served.source or trace.source
    trace.adjusted = served.adjusted
    trace.degraded = served.degraded
    trace.contract = result.contract
    trace.guards = result.guards
    trace.switches += result.switches
    if result.skipped:
        trace.skipped = tuple(dict.fromkeys(result.skipped))
    trace.attempt_count = len(result.attempts)
    for attempt in result.attempts:
        trace.cost += attempt.cost
        if attempt.reason == "fallback":
            trace.fallbacks += 1
        if attempt.provider_request_id:
            trace.provider_request_ids += (attempt.provider_request_id,)
        if attempt.reply_id:
            trace.reply_ids += (attempt.reply_id,)
    if result.rounds and (answer := result.rounds[-1].answer) is not None and answer.key.owner:
        trace.own_keys = True
    trace.replay_of = result.replay_of
    if result.shortcut is not None:
        headers = result.shortcut.headers
        trace.replayed = bool(result.replay_of)
        trace.role = headers.get("X-Gateway-Role", "")
        trace.model = headers.get("X-Gateway-Model", "")
        trace.source = headers.get("X-Gateway-Source", "")
    if routed is not None and (trace.skipped or trace.attempt_count > 1 or trace.outcome != "ok"):
        note_faults(trace, routed, result)


# What later calls go by.


def _remember(services: Services, routed: RoutedRequest, result: Result, trace: Trace) -> None:
    request = routed.request
    call = routed.call
    try:
        if result.rounds and request.api.generates and not request.evaluation:
            services.conversations.save(call.tenant, call.conversation, _conversation_after(routed, result))
        if is_measured(request, routed.route):
            trace.results = services.quality.observe(_quality_run(routed, result, trace))
    except Exception as error:  # the call has been answered and paid for
        services.telemetry.crashed(error, request.id)


def _conversation_after(routed: RoutedRequest, result: Result) -> ConversationState:
    features = routed.call.features
    state = routed.signals.conversation or _NEW_CONVERSATION
    for each in result.rounds:
        plan = each.route.plan
        answer = each.answer
        placement = None
        if answer is not None:
            since = min(answer.own_from, features.turns)
            placement = Placement(answer.target.model.name, answer.key.fingerprint, plan.stamp, since)
        role = plan.name if each.sticks and not routed.call.pin else None
        state = after_call(state, each.failed, placement, features.opening, role)
    return state


def _quality_run(routed: RoutedRequest, result: Result, trace: Trace) -> Run:
    call = routed.call
    options = routed.route.plan.options
    canary = routed.route.canary
    tenant_id = routed.request.agent.tenant_id
    side = None
    if canary is not None:
        on_arm = on_canary(canary.role, call.conversation, canary.percent)
        side = CanarySide(canary.scope(tenant_id), canary.role, canary.model.name, on_arm)
    return Run(
        trace=trace if tenant_id == trace.tenant else replace(trace, tenant=tenant_id),
        attempts=result.attempts,
        conversation_key=call.conversation,
        named=bool(routed.request.conversation_name),
        settle_after=options.settle_after,
        min_score=options.min_score,
        canary=side,
    )
