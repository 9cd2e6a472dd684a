"""What a caller is told when nothing answers."""

import re
from math import ceil
from time import time
from urllib.parse import quote

from gateway.apis.base import Api
from gateway.core.errors import GatewayError
from gateway.core.failure import Failure, FailureClass
from gateway.core.jsontext import MALFORMED, dumps, loads
from gateway.failures.table import CONSEQUENCES, MAX_COOLDOWN
from gateway.proxy.attempt import Attempt
from gateway.proxy.fallback import FallbackLoop
from gateway.routing.route import Route

NO_RETRY = {"x-should-retry": "false"}  # or each SDK would walk the chain three times
MAX_WORDS = 4000
_ADVICE = {
    FailureClass.AUTH: "Check the provider's key in the gateway's settings.",
    FailureClass.BILLING: "Check the account's balance at the provider.",
    FailureClass.MODEL_UNAVAILABLE: "Check the model's id in the gateway's settings.",
}


class ProviderRejection(GatewayError):
    """The provider's own rejection, whose wording agents match on in order to compact and recover."""

    body: bytes | None = None  # as the provider sent it, where that is already in the caller's API's shape


def nothing_eligible(wire: Api, route: Route) -> GatewayError:
    reasons = {skip.reason for skip in route.skipped}
    listed = "; ".join(f"{skip.model}: {skip.reason} ({skip.detail})" for skip in route.skipped)
    details = {"skipped": route.skipped}
    if "not_issuer" in reasons and (wire.resends_history or "cooling" not in reasons):
        return wire.history_lost(f"The model that holds this call's history cannot take it. {listed}")
    if route.retry_after is not None:
        wait = _retry_after(route.retry_after)
        return GatewayError(
            429, "rate_limited", f"Every usable model is rate limited. {listed}.", headers=wait, details=details
        )
    too_long = [skip for skip in route.skipped if skip.reason == "context" and "maximum" in skip.detail]
    if too_long:
        size = too_long[0].detail.removeprefix("about ")
        message = f"prompt is too long: {size}. Shorten it to fit the context window. {listed}."
        return GatewayError(400, "context_length_exceeded", message, details=details)
    subject = f"Role {route.plan.role!r}" if route.plan.role else "The pin"
    return GatewayError(
        400, "no_eligible_model", f"{subject} has no model that may take this call. {listed}.", details=details
    )


def nothing_answered(walk: FallbackLoop) -> GatewayError:
    if walk.refusal is not None:
        if walk.failed:
            walk.refusal.message += f" Before that: {_story(walk.failed)}."
        return walk.refusal
    first, last = walk.failed[0], walk.failed[-1]
    exchange, kind = walk.exchange, _failure(first).kind
    status = CONSEQUENCES[kind].status
    if status is None or _failure(last).kind in (FailureClass.CONTENT_REFUSAL, FailureClass.CONTEXT_OVERFLOW):
        return providers_words(
            first if status is None and _failure(last).kind is not FailureClass.CONTENT_REFUSAL else last
        )
    message = f"No model answered: {_story(walk.failed)}."
    if exchange.references is not None and exchange.references.issuer is not None:
        if exchange.wire.resends_history:
            return exchange.wire.history_lost(f"{first.target.model.name} holds this thread and is down ({kind})")
        message += (
            f" Only {first.target.model.name} holds the history that this call refers to; send it whole to use another."
        )
    if CONSEQUENCES[_failure(last).kind].status is None:
        message += f" {last.target.model.name} said: {providers_words(last).message}"
    elif advice := _ADVICE.get(kind):
        message += f" {advice}"
    headers = NO_RETRY
    if kind is FailureClass.RATE_LIMITED:
        health, now = walk.services.health, time()
        waits = [health.recovers_in(target.model, target.keys, now) for target in walk.route.targets]
        headers = _retry_after(
            min(filter(None, (*waits, walk.route.retry_after)), default=_failure(first).retry_after or 1)
        )
    attempts = [{"model": each.model, "outcome": each.outcome, "status": each.status} for each in exchange.attempts]
    return GatewayError(status, kind.value, message, headers=headers, details={"attempts": attempts})


def broke_off(leg: Attempt) -> GatewayError:
    """For a stream that failed after content went out."""
    kind = _failure(leg).kind
    status = CONSEQUENCES[kind].status
    if status is None:
        return providers_words(leg)
    return GatewayError(
        status, kind.value, f"The reply is incomplete: {_story([leg])} after it began. Send the request again."
    )


def providers_words(leg: Attempt) -> GatewayError:
    failure, wire = _failure(leg), leg.exchange.wire
    overflow = failure.kind is FailureClass.CONTEXT_OVERFLOW
    refusal = ProviderRejection(
        failure.status if 400 <= failure.status < 600 else 400 if failure.kind is not FailureClass.UNKNOWN else 502,
        "context_length_exceeded" if overflow else failure.kind.value,
        _scrub(failure.message, leg)[:MAX_WORDS] or f"{leg.target.model.name} rejected the request.",
        headers=NO_RETRY,
    )
    if overflow and (reworded := wire.overflow_words(refusal.message)) != refusal.message:
        refusal.message = reworded
    elif leg.outbound.translation is None and leg.attempt.status >= 400:
        try:
            if type((document := loads(failure.body)).get("error")) is dict:
                plain = dumps(document).decode()  # JSON has many ways to escape a key's characters
                refusal.body = _scrub(failure.body.decode() if _scrub(plain, leg) == plain else plain, leg).encode()
        except (*MALFORMED, AttributeError):
            pass
    return refusal


def _failure(leg: Attempt) -> Failure:
    assert leg.failure is not None
    return leg.failure


def _story(legs: list[Attempt]) -> str:
    def told(leg: Attempt) -> str:
        cause = leg.attempt.detail or f"HTTP {leg.attempt.status}"
        return f"{leg.target.model.name} failed with {_failure(leg).kind} ({cause})"

    return ", then ".join(map(told, legs))


def _retry_after(seconds: float) -> dict[str, str]:
    return {"Retry-After": str(max(ceil(min(seconds, MAX_COOLDOWN)), 1))}


def _scrub(text: str, leg: Attempt) -> str:
    provider = leg.target.model.provider
    secrets = [key.secret for key in (*leg.target.keys, *provider.keys)]
    # Short values of these are regions and versions, which would take ordinary words with them.
    secrets += [
        value.split()[-1] for value in (*provider.headers.values(), *provider.options.values()) if len(value) > 15
    ]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        escaped = dumps(secret).decode()[1:-1]
        for spelling in (secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="")):
            text = re.sub(re.escape(spelling) if len(secret) > 7 else rf"\b{re.escape(spelling)}\b", "[redacted]", text)
    return text
