"""The events that end a Responses stream in failure."""

from gateway.apis.sse import named_event
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json


def error_events(error: GatewayError, document: Json, *, begun: bool, clean: bool) -> bytes:
    """See `Api.error_events`. `document` is the error in this API's shape."""
    fault = {"code": error.code, "message": error.message}
    empty = {"id": "resp_failed", "object": "response", "created_at": 0, "model": "", "output": []}
    events: list[Json] = []
    if not begun:
        events.append({"type": "response.created", "response": empty | {"status": "in_progress"}, "sequence_number": 0})
    if not clean:
        events.append({"type": "error", **fault, "param": None, **document, "sequence_number": 1})
    failed = empty | {"status": "failed", "error": fault}
    events.append({"type": "response.failed", "response": failed, "sequence_number": 2})
    return b"".join(map(named_event, events))
