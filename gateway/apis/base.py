"""What the walk needs to know of an API. Each API's module fills this in, and nothing else tells them apart."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import UNSET, Struct

from gateway.apis.body import Body
from gateway.apis.sse import data_event
from gateway.core.errors import GatewayError
from gateway.core.jsontext import loads
from gateway.core.model import Model, Provider
from gateway.core.money import Usage
from gateway.core.request import RequestFeatures

Changes = dict[str, Any]  # top-level fields to replace, or to remove by UNSET

ERROR_MARKER = re.compile(rb'rror(?:s?"|\r?\n|: ?\{)')

_ROUTING_FIELDS = frozenset({"models", "route", "fallbacks", "fallback", "preset", "context_window_fallbacks"})
# Go servers match field names in any letter case, and would read `Model` where we read `model`.
_READ_FIELDS = _ROUTING_FIELDS | {
    *("model", "stream", "stream_options", "messages", "input", "tools", "functions", "n", "provider", "thread"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "conversation"),
    "background",
}
_READ_WITHIN = frozenset({"stream_options", "thread", "provider"})
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class ReplyState(Struct):
    """What a reply has shown so far."""

    content: bool = False
    finishes: int = 0
    ended: bool = False  # by the API's terminator
    refused: bool = False
    error: bytes | None = None  # the provider's
    usage: Usage | None = None
    usage_final: bool = False
    version: str = ""
    id: str = ""


class Api(ABC):
    name: ClassVar[str]
    api: ClassVar[str]
    suffix: ClassVar[str] = ""  # after the API's path
    limit_fields: ClassVar[tuple[str, ...]] = ()
    passed_headers: ClassVar[tuple[str, ...]] = ()  # the caller's, to a provider of the same API
    default_headers: ClassVar[Mapping[str, str]] = {}
    max_reply: ClassVar[int] = 64 * 1024 * 1024
    generates: ClassVar[bool] = True
    billed: ClassVar[bool] = True
    issues_items: ClassVar[bool] = False  # later calls send a reply's items back with their ids, stored or not
    resends_history: ClassVar[bool] = False  # its SDKs recover from `history_lost` by sending all of it
    storing_fields: ClassVar[tuple[str, ...]] = ()  # must not reach a provider that would ignore them
    # Once content flows, only events that match are parsed. Inside a JSON string a quote is escaped, so the model's
    # own words cannot match; a false match would cost only a parse.
    markers: ClassVar[tuple[re.Pattern[bytes], ...]] = ()
    terminator: ClassVar[bytes | None] = None  # event data that is not JSON
    keepalive: ClassVar[bytes] = b": keep-alive\n\n"

    def read(self, body: Body) -> RequestFeatures:
        """Refuses a body that cannot be routed or metered. What else is wrong, the provider will say."""
        data = body.excerpt
        if not data.keys() <= _PLAIN_FIELDS:
            _check_fields(data)
        model, streamed = data.get("model"), data.get("stream")
        if streamed is not None and type(streamed) is not bool:
            raise invalid("`stream` must be true or false")
        features = RequestFeatures(
            model if type(model) is str else "", bool(streamed) and self.generates, text_bytes=body.size
        )
        for field in self.limit_fields:
            if (limit := whole_number(data, field)) is not None:
                features.max_output = max(limit, features.max_output or 0)
        if type(tier := data.get("service_tier")) is str:
            features.service_tier = tier
        if not _READ_WITHIN.isdisjoint(data):
            for field in _READ_WITHIN:
                body.send_as_read(field)
        self.read_rest(body, features)
        return features

    @abstractmethod
    def read_rest(self, body: Body, features: RequestFeatures) -> None: ...

    def with_effort(self, data: dict[str, Any], effort: str | None) -> Changes:
        """Sets the reasoning effort, or with None takes it out."""
        return {}

    def with_limit(self, model: Model, limit: int) -> Changes:
        return {self.limit_fields[0]: limit}

    def with_usage(self, data: dict[str, Any]) -> Changes:
        """What a stream needs in order to report its usage."""
        return {}

    def only_tools(self, data: dict[str, Any], allowed: frozenset[str]) -> Changes:
        changes: Changes = {}
        for field, choice_field in (("tools", "tool_choice"), ("functions", "function_call")):
            kept = [tool for tool in data.get(field) or () if tool_name(tool) in allowed]
            choice = data.get(choice_field)
            changes[field] = kept or UNSET
            if not kept or (type(choice) is dict and tool_name(choice) not in (*allowed, "auto", "any", "none")):
                changes[choice_field] = UNSET
        changes["mcp_servers"] = UNSET
        return changes | ({} if changes["tools"] is not UNSET else {"parallel_tool_calls": UNSET})

    def is_stored_by(self, provider: Provider) -> bool:
        return provider.profile.stores_state

    def parse_reply(self, reply: bytes) -> Any:
        return loads(reply)

    @abstractmethod
    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        """Whether a whole reply is an answer. May raise on one of the wrong shape, which is none."""

    def observe_event(self, event: dict[str, Any], seen: ReplyState) -> str:
        """Says what the event is: "content", "usage" (and nothing else), "error", or "" for the rest."""
        return ""

    def history_lost(self, cause: str) -> GatewayError:
        return GatewayError(400, "history_unavailable", f"{cause}. Send the whole history instead.")

    def overflow_words(self, said: str) -> str:
        """A provider's message, made into one that this API's agents compact on."""
        return said

    def fails_cleanly(self, headers: Mapping[str, str]) -> bool:
        """Whether this caller needs a failed stream to end properly, and not to be aborted."""
        return False

    def error_body(self, refusal: GatewayError) -> dict[str, Any]:
        error = {"message": refusal.message, "type": error_type(refusal), "param": None, "code": refusal.code}
        return {"error": error | refusal.details}

    def error_events(self, refusal: GatewayError, *, opened: bool, clean: bool) -> bytes:
        """`opened` says whether the stream's first event has gone out, and `clean` whether a proper end follows."""
        return data_event(self.error_body(refusal))


_PLAIN_FIELDS = (_READ_FIELDS - _ROUTING_FIELDS) | {"temperature", "tool_choice", "system", "instructions", "store"}


def _check_fields(data: dict[str, Any]) -> None:
    for name, value in data.items():
        if name in _ROUTING_FIELDS and value:
            raise invalid(f"`{name}` lets the provider choose other models. Put them in the role's chain instead")
        if name not in _READ_FIELDS and (folded := name.casefold()) in _READ_FIELDS:
            raise invalid(f"Some providers would read a field of this body as `{folded}`. Write it in lower case")


def invalid(problem: str) -> GatewayError:
    return GatewayError(400, "invalid_request", f"{problem}.")


def whole_number(data: dict[str, Any], field: str) -> int | None:
    value = data.get(field)
    if value is None or value == -1:  # local servers take -1 for no limit
        return None
    if type(value) not in (int, float) or not 0 <= value < 1 << 31 or value % 1:
        raise invalid(f"`{field}` must be a whole number")
    return int(value) or None


def member(data: Any, *path: str) -> Any:
    for name in path:
        data = data.get(name) if type(data) is dict else None
    return data


def text_at(data: Any, *path: str) -> str | None:
    value = member(data, *path)
    return value if type(value) is str else None


def tool_name(tool: Any) -> str:
    """A hosted tool goes by its type."""
    try:
        name = (tool.get("function") or tool.get("custom") or tool).get("name") or tool.get("type")
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def error_type(refusal: GatewayError) -> str:
    return _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
