"""The events that end a Responses stream in failure."""

from secrets import token_hex
from time import time

from gateway.apis.responses.resource import response_object
from gateway.apis.shapes import as_object, as_text
from gateway.apis.sse import data_of, lf_only, named_event, parse_object
from gateway.core.errors import BrokenStream, GatewayError
from gateway.core.jsontext import Json

_SEARCHED = 8  # events at each end of a stream, for its response and for its last number


def error_events(error: GatewayError, document: Json, *, begun: bool, clean: bool) -> bytes:
    """See `Api.error_events`. `document` is the error in this API's shape.

    They carry on from the events that have gone out, with the same response and the next numbers.
    """
    sent = data_of(lf_only(error.sent)) if begun and isinstance(error, BrokenStream) else []
    response = _response_of(sent)
    fault = {"code": error.code, "message": error.message}
    events: list[Json] = []
    if not sent:
        events.append({"type": "response.created", "response": response})
    if not clean:
        events.append({"type": "error", **fault, "param": None, **document})
    events.append({"type": "response.failed", "response": response | {"status": "failed", "error": fault}})
    numbered = enumerate(events, _next_number(sent))
    return b"".join(named_event(event | {"sequence_number": number}) for number, event in numbered)


def _response_of(sent: list[bytes]) -> Json:
    """The response that a stream opened with, or a new one."""
    responses = (as_object(parse_object(data).get("response")) for data in sent[:_SEARCHED])
    opened = next(filter(None, responses), {})
    created_at = opened.get("created_at")
    response = response_object(
        id=as_text(opened.get("id")) or f"resp_{token_hex(24)}",
        model=as_text(opened.get("model")),
        created_at=int(created_at if isinstance(created_at, int | float) else time()),
        # A provider's own tools and formats need not fit the schema, so only plain settings are repeated.
        asked={name: value for name, value in opened.items() if not isinstance(value, dict | list)},
    )
    return response | {"store": opened.get("store") is True}


def _next_number(sent: list[bytes]) -> int:
    for data in reversed(sent[-_SEARCHED:]):
        number = parse_object(data).get("sequence_number")
        if type(number) is int:
            return number + 1
    return len(sent)
