"""Reads a provider's error, in any of its shapes, into codes and words."""

import re
from typing import Any

from msgspec import Struct

from gateway.core import jsontext

MAX_PARSED_BYTES = 2 * 2**20
MAX_MESSAGE_CHARS = 4000
_MAX_DEPTH = 8
_MAX_OBJECTS = 64
_MAX_LIST_ITEMS = 8

# Only these members are followed, so the caller's input and the model's output are never read as an error.
_INNER = (
    *("error", "errors", "detail", "details", "base_resp", "response", "metadata", "raw", "availability"),
    *("innererror", "inner_error", "choices", "candidates", "promptFeedback", "incomplete_details", "delta"),
)
_MESSAGES = ("message", "Message", "msg", "status_msg", "blockReasonMessage", "error_description")
_TEXT_IF_NOT_OBJECT = frozenset({"error", "errors", "detail", "raw"})
_CODES = (
    *("error_code", "provider_code", "limit_source", "code", "internalCode", "status_code", "reason", "error_type"),
    *("blockReason", "finishReason", "finish_reason", "stop_reason", "stopReason", "type", "__type", "status"),
    *("http_status", "http_code"),
)
_HINTS = ("retryDelay", "quotaResetDelay", "retry_after", "retry_after_seconds")

_EVENT_DATA = re.compile(rb"^(?:data|error): ?(\{.*)", re.MULTILINE)
_WRAPPED = re.compile(
    r"""(?:[\w .:<>-]{0,60}(?:error|exception|failed|data:|\d{3})[\w .:<>-]{0,24})?\s*((?:\[\s*)?\{\s*".*[]}])""",
    re.IGNORECASE | re.DOTALL,
)


class ProviderError(Struct):
    structured: bool = False  # JSON, rather than a page or plain text
    messages: list[str] = []  # outermost first
    codes: list[str] = []  # as written, innermost first
    members: set[str] = set()  # names at the top level, whose shape can give the provider away
    param: str = ""  # the request field that it blames
    hints: list[str] = []  # values that say how long to wait
    headers: dict[str, str] = {}  # those that OpenRouter relays in the body


def read_provider_error(body: bytes) -> ProviderError:
    error = ProviderError()
    document = _parse(body)
    if document is None and len(body) <= MAX_PARSED_BYTES and (events := _EVENT_DATA.findall(body)):
        document = _parse(events[-1])  # some servers frame even an HTTP error as a stream
    if document is None:
        _add_message(error, body[: MAX_MESSAGE_CHARS + 1].decode(errors="replace"))
        return error
    error.structured = True
    error.members = set(document) if isinstance(document, dict) else set()
    level = [document]
    for _ in range(_MAX_DEPTH):
        level = [inner for value in level[:_MAX_OBJECTS] for inner in _read(error, value)]
    return error


def _parse(text: bytes) -> Any:
    try:
        return jsontext.loads(text) if len(text) <= MAX_PARSED_BYTES else None
    except jsontext.MALFORMED:
        return None


def _read(error: ProviderError, value: Any) -> list[Any]:
    """Takes what `value` itself says, and returns what is inside it."""
    if isinstance(value, list):
        return value[:_MAX_LIST_ITEMS]
    if isinstance(value, str):
        # A proxy may pass on its upstream's error as text, between a few words of its own.
        found = _WRAPPED.match(value) if len(value) <= MAX_MESSAGE_CHARS else None
        if found and (wrapped := _parse(found[1].encode())):
            return [wrapped]
        _add_message(error, value)
    if not isinstance(value, dict):
        return []
    # In Bedrock's streams, the name is the code.
    exceptions = [name for name in value if name.endswith("Exception")][:1]
    error.codes[:0] = _scalars(value, _CODES) + exceptions
    error.hints += _scalars(value, _HINTS)
    error.param = error.param or "".join(_scalars(value, ("param",)))
    if isinstance(headers := value.get("headers"), dict):
        error.headers = {name.lower(): text for name, text in headers.items() if isinstance(text, str)}
    return [value[name] for name in _MESSAGES if name in value and not _is_answer(value[name])] + [
        value[name]
        for name in (*_INNER, *exceptions)
        if name in value and (name in _TEXT_IF_NOT_OBJECT or not isinstance(value[name], str))
    ]


def _is_answer(message: Any) -> bool:
    return isinstance(message, dict) and "role" in message


def _scalars(fields: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    return [str(fields[name])[:100] for name in names if type(fields.get(name)) in (str, int, float) and fields[name]]


def _add_message(error: ProviderError, text: str) -> None:
    if len(text) > MAX_MESSAGE_CHARS:
        text = text[:MAX_MESSAGE_CHARS].rpartition(" ")[0]  # half a key would not be recognised and scrubbed
    if text.strip() and len(error.messages) < _MAX_LIST_ITEMS:
        error.messages.append(text.strip())
