"""What a call does about hints that a model says that it does not support: finds them, and remembers them."""

from time import time

from msgspec.structs import replace

from gateway.apis.body import parse_body
from gateway.apis.draft import Destination
from gateway.apis.hints import HINTS
from gateway.core.errors import GatewayError
from gateway.core.failure import Failure, FailureClass
from gateway.core.jsontext import dumps
from gateway.core.model import ProviderKey
from gateway.failures.hint_names import hints_meant, is_simply_wrong, value_of
from gateway.health.refused_hints import Lesson, RefusedHints
from gateway.proxy import outbound
from gateway.proxy.route import RoutedRequest
from gateway.routing.route import Target

# These differ from call to call, and no model refuses one value of theirs and takes another.
_LABELS = {"user", "metadata", "client_metadata", "prompt_cache_key", "safety_identifier", "seed", "prediction"}
_SETTINGS = sorted(HINTS - _LABELS)


def examine(
    failure: Failure, routed: RoutedRequest, target: Target, key: ProviderKey, destination: Destination
) -> Failure:
    """An `unsupported` failure, set beside the request that was sent: with its `hints`, or else a bad request.

    The request is built again, since an attempt lets go of its bytes as soon as they are sent.
    """
    complaint = failure.complaint
    if complaint is None or not complaint.names:
        return failure
    sent = outbound.build(routed, target, key, destination)
    try:
        hints = hints_meant(complaint, parse_body(sent.api, b"".join(sent.http.body)))
    except GatewayError:  # not JSON, or past a limit once it was translated
        return failure
    about_value = complaint.conditional or complaint.only_value is not None
    wrong = about_value and any(is_simply_wrong(hint, value) for hint, value in hints.items())
    if wrong or (complaint.unknown_field and not hints):
        return replace(failure, kind=FailureClass.BAD_REQUEST)
    return replace(failure, hints=tuple(sorted(hint for hint in hints if hint not in destination.unsupported)))


def remember(
    memory: RefusedHints, routed: RoutedRequest, target: Target, refusal: Failure, then: Failure | None
) -> None:
    """Learns from a refusal, unless the attempt without its hints `then` met the same words."""
    complaint = refusal.complaint
    if complaint is None or not routed.request.api.billed:  # a count of tokens takes fewer fields than a call
        return
    if then is not None and then.message == refusal.message:
        return
    api = target.api if complaint.unknown_field else ""
    circumstances = _circumstances(routed) if complaint.conditional else None
    for hint in refusal.hints:
        lesson = Lesson(hint, api, circumstances, complaint.only_value)
        memory.learn(routed.call.tenant, target.model.name, lesson, time())


def remembered(memory: RefusedHints, routed: RoutedRequest, target: Target) -> tuple[str, ...]:
    """The hints that a model is known to refuse in a call like this."""
    lessons = memory.lessons(routed.call.tenant, target.model.name, time())
    circumstances = _circumstances(routed) if any(each.circumstances is not None for each in lessons) else None
    return tuple(
        lesson.hint
        for lesson in lessons
        if lesson.api in ("", target.api) and lesson.circumstances in (None, circumstances)
        if lesson.only_value is None or lesson.only_value != value_of(routed.request.body, lesson.hint)
    )


def _circumstances(routed: RoutedRequest) -> int:
    """A digest of what a refusal may depend on, when it is of one value or of two settings together."""
    body = routed.request.body
    features = routed.call.features
    values = [value_of(body, hint) for hint in _SETTINGS]
    return hash(dumps([values, routed.route.plan.options.effort, bool(features.tools), "tool_choice" in body.names]))
