"""The filter that keeps a call's content, for those who have `capture`.

It runs last, so it has the request as the guards left it, and never sees one that they block. Of the reply it keeps
only what the caller got. `proxy/attempt.py` adds each attempt to the recording, and `proxy/finish.py` ends it. Guards
that join at an escalation amend it, in `FilterChain.add_guards`.
"""

from msgspec import UNSET
from msgspec.structs import replace

from gateway.apis.body import Body
from gateway.apis.gemini.addresses import ACTION_IN_PATH, MODEL_IN_PATH
from gateway.apis.litellm_fields import asked_guards, is_never_sent
from gateway.context import RequestContext, Response
from gateway.core.constraints import Constraints
from gateway.core.jsontext import Pieces
from gateway.core.offload import offload
from gateway.core.records import AttemptRecord, Trace
from gateway.filters.base import Filter
from gateway.records.content import Capture
from gateway.records.recording import written

_NOTHING = Response(0, {}, b"")  # for a caller that has gone


class CaptureContent(Filter):
    """Begins a call's recording."""

    @classmethod
    def applies(cls, request: RequestContext) -> bool:
        return request.options.capture > 0 and not request.evaluation

    async def on_request(self, request: RequestContext) -> RequestContext:
        body = await offload(request.body.size, as_captured, request.body)
        return replace(request, recording=self.resources.content.record(request.id, request.agent.tenant, body))


def as_captured(body: Body) -> Pieces:
    """A request less the fields that are only for LiteLLM, which no guard sees. The guards that they ask for stay."""
    changes: dict[str, object] = {name: UNSET for name in body.names if is_never_sent(name)}
    if not changes:
        return written(body)
    if asked := asked_guards(body):
        changes["guardrails"] = asked
    return written(body.edited(changes, size=body.size))


def end_recording(
    request: RequestContext,
    constraints: Constraints,
    trace: Trace,
    attempts: list[AttemptRecord],
    response: Response | None,
) -> None:
    """Hands a captured call over to be stored. `constraints` are all that held when it was routed."""
    assert request.recording is not None
    for each in trace.guards:
        if each.action == "restrict":  # perhaps only since, at an escalation
            constraints += request.snapshot.guards[each.guard].to
    headers = {name: request.headers.get(name) for name in (*request.api.passed_headers, MODEL_IN_PATH, ACTION_IN_PATH)}
    capture = Capture(
        id=trace.id,
        expires=trace.started + request.options.capture,
        tenant=trace.tenant,
        agent=trace.agent,
        user=trace.user,
        conversation=trace.conversation,
        api=trace.api,
        named_role=request.role,
        role=trace.role,
        stage=trace.stage,
        headers={name: value for name, value in headers.items() if value and value.isascii()},
        constraints=constraints,
        streamed=trace.streamed,
        status=trace.status,
        outcome=trace.outcome,
        model=trace.model,
        cost=None if any(attempt.basis == "unpriced" for attempt in attempts) else trace.cost,
        duration_ms=trace.duration_ms,
        attempts=[],
    )
    got = response or _NOTHING
    is_file = request.body.features.binary and trace.outcome == "ok"
    request.recording.end(capture, got.headers, got.body, is_file=is_file)
