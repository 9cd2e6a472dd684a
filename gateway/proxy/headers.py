"""What a reply says of its own route."""

from operator import attrgetter

from gateway.core.jsontext import dumps
from gateway.core.money import usd_text
from gateway.proxy.context import RequestContext

MAX_HEADER = 2000
_cost = attrgetter("cost")
_STREAM = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def route_headers(exchange: RequestContext) -> dict[str, str]:
    trace = exchange.trace
    headers = {"X-Gateway-Request-Id": trace.id, "X-Gateway-Attempts": str(len(exchange.attempts))}
    if trace.role:
        headers["X-Gateway-Role"] = trace.role
    if trace.source:
        headers["X-Gateway-Source"] = trace.source
    if trace.model:
        headers["X-Gateway-Model"] = trace.model
    if exchange.failed_models or exchange.passed_over:
        left = {skip.model: skip.reason for skip in exchange.passed_over} | exchange.failed_models
        if passed_over := ", ".join(f"{model}={why}" for model, why in left.items() if model != trace.model):
            headers["X-Gateway-Fallback"] = passed_over[:MAX_HEADER]
    if trace.adjusted:
        headers["X-Gateway-Adjusted"] = ", ".join(trace.adjusted)[:MAX_HEADER]
    if trace.degraded:
        headers["X-Gateway-Degraded"] = ", ".join(trace.degraded)
    return headers


def whole_headers(exchange: RequestContext) -> dict[str, str]:
    headers = route_headers(exchange)
    headers["Content-Type"] = "application/json"
    attempts = exchange.attempts
    if attempts and not (exchange.trace.model and attempts[-1].basis == "unpriced"):
        headers["X-Gateway-Cost-Usd"] = usd_text(sum(map(_cost, attempts)))
    return headers


def stream_headers(exchange: RequestContext) -> dict[str, str]:
    return route_headers(exchange) | _STREAM


def route_comment(exchange: RequestContext) -> bytes:
    """For a stream whose headers went out before the route was known."""
    return b": gateway %s\n\n" % dumps({name.lower(): value for name, value in route_headers(exchange).items()})
