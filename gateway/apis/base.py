"""`Api`: all that the rest of the gateway knows of an API.

The defaults describe an API in OpenAI's manner that takes JSON and answers with JSON, all at once. One like that needs
only its names, `read_features` and `observe_reply`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from msgspec import Struct

from gateway.apis import openrouter
from gateway.apis.body import Body, parse_body
from gateway.apis.cost_factors import density
from gateway.apis.draft import Destination, Draft
from gateway.apis.fields import check_field_names
from gateway.apis.litellm_fields import USUAL_FIELDS, drop_litellms
from gateway.apis.splitting import UNOBSERVED
from gateway.apis.sse import KEEPALIVE_COMMENT, data_event
from gateway.core.answer import Answer, Expectation
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json, Pieces, dumps, loads
from gateway.core.model import Model, Provider, ProviderKey
from gateway.core.money import Usage
from gateway.core.request import RequestFeatures

if TYPE_CHECKING:
    from gateway.apis.scanner import Scanner

EventKind = Literal["content", "usage", "error", ""]  # "usage" is for an event that has nothing else

ERROR_WORD = b"rror"
BYTES_PER_TOKEN = 4

_REQUEST_HEADERS = {"user-agent": "role-gateway", "accept-encoding": "gzip"}
_DECIDE_MONEY_OR_ACCESS = frozenset({"stream_options", "thread", "provider"})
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
    """What a provider's reply has shown so far. An API's `observe_` methods fill it in."""

    content: bool = False
    thinking: bool = False  # a block of reasoning has opened, which may stay empty for minutes
    finishes: int = 0  # choices that have given their finish reason
    ended: bool = False  # by the API's terminator
    refused: bool = False
    error: bytes | None = None  # the provider's
    usage: Usage | None = None
    usage_final: bool = False
    usage_report: Json | None = None  # the reply or event that gave it
    hosted: dict[str, float] | None = None  # the calls of hosted tools so far, by kind, until the usage counts them
    version: str = ""  # the model that the provider says answered
    id: str = ""


class HttpRequest(Struct, frozen=True, gc=False):
    """A request as it goes to a provider."""

    url: str
    headers: dict[str, str]
    body: Pieces


class Api(ABC):
    """One API that callers use and providers speak."""

    name: ClassVar[str]  # in settings, traces and metrics
    path: ClassVar[str]  # after a provider's `base_url`
    method: ClassVar[str] = "POST"
    paths: ClassVar[tuple[str, ...]]  # where callers reach it, as aiohttp's templates; by default, `path` under `/v1`
    part_of: ClassVar[str] = ""  # another API, if providers speak this one by speaking that
    operation: ClassVar[str] = ""  # in OpenTelemetry's conventions, if that is not its name

    input_field: ClassVar[str] = "input"  # the long one
    has_history: ClassVar[bool] = False  # that field is a conversation, which the next call sends again
    text_fields: ClassVar[tuple[str, ...]] = ("input",)  # the top-level fields that hold texts
    passed_headers: ClassVar[tuple[str, ...]] = ()  # the caller's, to a provider of the same API
    default_headers: ClassVar[Mapping[str, str]] = {}
    request_content_type: ClassVar[str] = "application/json"
    reply_content_type: ClassVar[str] = "application/json"
    error_content_type: ClassVar[str] = "application/json"
    max_reply: ClassVar[int] = 64 * 1024 * 1024
    chooses_scanner: ClassVar[bool] = False  # not all of its replies are JSON or JSON events; see `scanner_for`

    generates: ClassVar[bool] = False  # writes an answer, which can be streamed and is billed as output
    billed: ClassVar[bool] = True
    issues_items: ClassVar[bool] = False  # later calls send a reply's items back with their ids, stored or not
    resends_history: ClassVar[bool] = False  # its SDKs recover from `history_lost` by sending all of it

    # Once content flows, only events that match a marker or have one of the words are parsed. A false match, as in
    # the model's own text, costs only a parse.
    markers: ClassVar[tuple[re.Pattern[bytes], ...]] = ()
    marker_words: ClassVar[tuple[bytes, ...]] = (ERROR_WORD,)
    terminator: ClassVar[bytes | None] = None  # event data that is not JSON
    keepalive: ClassVar[bytes] = KEEPALIVE_COMMENT
    takes_comments: ClassVar[bool] = True  # its SDKs pass over a comment in a stream; if not, set `keepalive` too

    def __init_subclass__(cls) -> None:
        if "path" in vars(cls) and "paths" not in vars(cls):
            cls.paths = ("/v1" + cls.path,)

    def __init__(self) -> None:
        self.listed_as = self.part_of or self.name  # in a provider's `apis`

    # The caller's request.

    def read(self, headers: Mapping[str, str], content: bytes) -> Body:
        """A request's body, checked.

        Among the headers are what its path's template matched, such as `:id`, and its query string as `:query`.
        """
        body = parse_body(self, content)
        self.check(body)
        return body

    def check(self, body: Body) -> RequestFeatures:
        """Raises a GatewayError for a body that cannot be routed or metered. What else is wrong, the provider says."""
        check_field_names(body)
        return body.features

    @abstractmethod
    def read_features(self, body: Body) -> RequestFeatures:
        """What a body asks for. Start from `fields.common_features`."""

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        """Whether a request to some other path comes from one of this API's SDKs."""
        return False

    def lost_in(self, body: Body, target: str) -> str | None:
        """The first thing that translation would lose, in words that are safe in a header or a trace."""
        return None

    def has_media_url(self, body: Body) -> bool:
        """Whether the body names an image or a file that the provider would have to fetch."""
        return False

    # The request to a provider: adapted, translated if need be, fitted, and encoded.

    def adapt(self, draft: Draft, destination: Destination) -> None:
        """Applies what the role and the budget say, in the caller's own API."""
        names = draft.original.names
        if not names <= USUAL_FIELDS:
            drop_litellms(draft, destination)
        if not names.isdisjoint(_DECIDE_MONEY_OR_ACCESS):
            for name in names & _DECIDE_MONEY_OR_ACCESS:
                draft.set(name, draft.get(name))  # as the gateway read it, so that a repeated key cannot hide inside

    def keep_only_tools(self, draft: Draft, allowed: frozenset[str]) -> None:
        """Withholds every other tool, and whatever would force one of them."""

    def drop_foreign(self, draft: Draft, own_from: int) -> None:
        """Takes out what other models signed or encrypted, ahead of translation."""

    def fit(self, draft: Draft, destination: Destination) -> None:
        """Addresses the request to the model, and changes what its provider would refuse."""
        if destination.model.provider.type == "openrouter":
            openrouter.add_preferences(draft, destination)
        draft.set("model", destination.model.id)

    def ask_for_usage(self, draft: Draft) -> bool:
        """Makes a stream report its usage. Returns whether that adds an event which the caller did not ask for."""
        return False

    def encode(self, body: Body, model: Model, key: ProviderKey, passed: Mapping[str, str]) -> HttpRequest:
        """The URL, headers and bytes to send. `passed` are headers to add."""
        provider = model.provider
        headers = {
            "content-type": body.content_type or self.request_content_type,
            **_REQUEST_HEADERS,
            **self.default_headers,
            **provider.headers,
            **passed,
        }
        if key.secret:
            name, prefix = provider.auth[self.listed_as]
            headers[name] = prefix + key.secret
        return HttpRequest(provider.urls.get(self.name, ""), headers, body.encode())

    # The reply.

    def scanner_for(self, body: Body, headers: Mapping[str, str], state: ReplyState) -> "Scanner":
        """For an API that `chooses_scanner`: what reads a successful reply that has these headers."""
        raise NotImplementedError

    def parse_reply(self, reply: bytes) -> Any:
        """What `observe_reply` is given for these bytes."""
        return loads(reply, UNOBSERVED)

    @abstractmethod
    def observe_reply(self, reply: Any, state: ReplyState) -> bool:
        """Notes a whole reply's usage and model, and returns whether it is an answer. One that raises is none."""

    def is_misencoded(self, body: Body, reply: bytes) -> bool:
        """Whether an unstreamed answer is in another encoding than the request asked for."""
        return False

    def reencoded(self, reply: bytes) -> bytes:
        """A reply that `is_misencoded`, in the right encoding. Raises a ValueError if it cannot be had."""
        return reply

    def observe_event(self, event: Json, state: ReplyState) -> EventKind:
        """Notes what one event of a stream shows, and returns what kind it is."""
        return ""

    def expects_anything(self, body: Body) -> bool:
        """Whether a request offers tools or names an output format."""
        return False

    def expectation(self, body: Body) -> Expectation:
        """What a request asks of its reply."""
        return Expectation(schema_of=lambda call: None)

    def turn_called_tool(self, body: Body) -> bool:
        """Whether a tool was called earlier in the turn that the reply will continue."""
        return False

    def read_answers(self, reply: bytes, *, streamed: bool, with_text: bool = True) -> list[Answer]:
        """A whole reply's choices, and never none. Without `with_text`, only their tool calls are sure to be there."""
        return [Answer()]

    def needed_for_reply(self, body: Body) -> Json:
        """Copies of the fields, other than `tools`, that `expectation` reads."""
        return {}

    # Usage, in the unit that this API's models are priced in.

    def most_input(self, body: Body, features: RequestFeatures, model: Model) -> int:
        """The most input that a request could be billed for, if its media are of the usual size."""
        text = features.text_bytes * density(body, features.text_bytes)
        most = int(text) + features.media_tokens + features.held_tokens
        if features.batched or not model.context:
            return most
        return min(most, model.context)

    def output_in(self, size: int) -> int:
        """A guess at the output that this many bytes of reply are billed as, for a reply that does not say."""
        return size // BYTES_PER_TOKEN if self.generates else 0

    def own_reply(self, input_tokens: int) -> bytes:
        """For an API that is not billed: the gateway's own answer, where the provider has none."""
        return b""

    # State at a provider.

    def is_stored_by(self, provider: Provider) -> bool:
        """Whether this provider keeps a reply for a later call to continue from."""
        return provider.profile.stores_state

    def with_items(self, body: Body, copies: dict[int, Json]) -> tuple[Body, RequestFeatures]:
        """For an API that issues items: a request as it is with these copies in place of its references to them."""
        return body, body.features

    def output_items(self, reply: bytes, *, streamed: bool) -> list[Json]:
        """For an API that issues items: those of a whole reply."""
        return []

    def history_lost(self, cause: str) -> GatewayError:
        """The error for a call that refers to history which cannot be had."""
        return GatewayError(400, "history_unavailable", f"{cause}. Send the whole history instead.")

    # Errors.

    def error_document(self, error: GatewayError) -> Json:
        """An error in this API's shape."""
        fields = {"message": error.message, "type": error_type(error), "param": None, "code": error.code}
        return {"error": fields | error.details}

    def error_reply(self, error: GatewayError) -> bytes:
        """An error as the body of a reply."""
        return dumps(self.error_document(error))

    def error_events(self, error: GatewayError, *, begun: bool, clean: bool) -> bytes:
        """An error in a stream. `begun` says that an event has gone out, and `clean` that a proper end follows."""
        return data_event(self.error_document(error))

    def fails_cleanly(self, headers: Mapping[str, str]) -> bool:
        """Whether this caller needs a failed stream to end properly, and not to be aborted."""
        return False

    def overflow_words(self, said: str) -> str:
        """A provider's message about the context window, made into one that this API's agents compact on."""
        return said


def error_type(error: GatewayError) -> str:
    """The `type` that OpenAI and Anthropic give an error of this status."""
    return _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
