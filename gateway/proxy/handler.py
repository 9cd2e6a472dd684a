"""The life of a request: admit, resolve, walk, relay, settle."""

import asyncio
from collections.abc import Mapping
from functools import partial
from time import perf_counter, time

from gateway.apis.base import Api
from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps
from gateway.core.records import Trace, new_request_id
from gateway.policy.snapshot import Agent
from gateway.proxy.admission import admit, authenticate
from gateway.proxy.context import Connection, RequestContext, Response
from gateway.proxy.errors import ProviderRejection
from gateway.proxy.headers import route_comment, stream_headers, whole_headers
from gateway.proxy.services import Services
from gateway.proxy.serving import serve

HUNG_UP = 499
_GRACE_OVER = "grace over"


async def handle(
    services: Services, wire: Api, headers: Mapping[str, str], caller: Connection, evaluating: Agent | None = None
) -> Response:
    """`headers` are looked up by lower-case name. Evals and probes come with their agent in place of a key."""
    now, began, snapshot = time(), perf_counter(), services.snapshot
    exchange = RequestContext(wire, headers, caller, snapshot, trace := Trace(new_request_id(now), now, wire.name))
    exchange.evaluation = evaluating is not None
    services.in_flight.add(task := asyncio.current_task(services.loop))
    try:
        exchange.agent = agent = evaluating or authenticate(headers, snapshot, is_open=services.is_open)
        trace.tenant, trace.agent = agent.tenant, agent.name
        if len(services.in_flight) > snapshot.settings.server.max_in_flight:
            message = "The gateway has too many calls in flight. Try again shortly."
            raise GatewayError(503, "gateway_overloaded", message, headers={"Retry-After": "1"})
        if services.draining:
            raise _shutting_down()
        await admit(exchange)
        if key := headers.get("idempotency-key"):
            outgoing = await services.replays.once(exchange, key, partial(serve, services, exchange))
        else:
            outgoing = await serve(services, exchange)
        trace.status = outgoing.status
        return outgoing
    except GatewayError as refusal:
        return _refuse(exchange, refusal)
    except (asyncio.CancelledError, ConnectionError) as stopped:
        if stopped.args == (_GRACE_OVER,):
            return _refuse(exchange, _shutting_down())
        trace.status, trace.outcome = HUNG_UP, "cancelled"
        raise
    except Exception as error:
        services.telemetry.crashed(error, trace.id)
        return _refuse(exchange, GatewayError(500, "internal_error", f"The gateway failed. Its log has {trace.id}."))
    finally:
        services.in_flight.discard(task)
        _record(services, exchange, perf_counter() - began)


async def drain(services: Services) -> None:
    """Lets calls finish within the grace period, and ends the rest with an error."""
    services.draining = True
    if calls := [task for task in services.in_flight if task]:
        _, late = await asyncio.wait(calls, timeout=services.snapshot.settings.server.grace)
        for task in late:
            task.cancel(_GRACE_OVER)
        await asyncio.wait(calls, timeout=1)


def _shutting_down() -> GatewayError:
    return GatewayError(
        503, "shutting_down", "This gateway is shutting down. Try again.", headers={"Connection": "close"}
    )


def _refuse(exchange: RequestContext, refusal: GatewayError) -> Response:
    """Says it in the caller's API, and in the one way that the caller's SDK will notice."""
    refusal.__traceback__ = refusal.__context__ = None  # whoever raised it may hold it too, and so the whole call
    wire, trace, opened = exchange.wire, exchange.trace, exchange.caller.opened
    trace.status, trace.outcome = refusal.status, refusal.code
    clean = trace.streamed and wire.fails_cleanly(exchange.headers)
    if opened or (clean and refusal.code == "context_length_exceeded"):
        events = wire.error_events(refusal, opened=exchange.started_stream, clean=clean)
        route = route_comment(exchange) if opened and not exchange.started_stream else b""
        return Response(200, stream_headers(exchange), route + events, abort=not clean)
    verbatim = refusal.body if isinstance(refusal, ProviderRejection) else None
    return Response(
        refusal.status, whole_headers(exchange) | refusal.headers, verbatim or dumps(wire.error_body(refusal))
    )


def _record(services: Services, exchange: RequestContext, seconds: float) -> None:
    trace, attempts = exchange.trace, exchange.attempts
    trace.duration_ms, trace.attempt_count = seconds * 1000, len(attempts)
    for attempt in attempts:
        trace.cost += attempt.cost
        trace.fallbacks += attempt.reason == "fallback"
    if trace.tenant:  # strangers do not get to fill the disk
        services.ledger.trace(trace)
    services.telemetry.request(trace, attempts, seconds - exchange.waited, exchange.headers)
