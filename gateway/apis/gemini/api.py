"""Gemini's `generateContent` and its count of tokens, each as an `Api`.

The model and the choice to stream are in the path, and not in the body. While the gateway has a request they stand in
its body as in any other API's, as `model` and `stream`. A stream without `alt=sse` is a JSON list of chunks, and is
answered with a list of one: the whole reply.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from msgspec import UNSET
from msgspec.structs import replace

from gateway.apis import expectations, hints, meaning
from gateway.apis.base import ERROR_WORD, EventKind, HttpRequest, ReplyState
from gateway.apis.body import Body, parse_body
from gateway.apis.compat import MALFORMED_REQUEST
from gateway.apis.conversation import ConversationApi
from gateway.apis.draft import Destination, Draft
from gateway.apis.gemini import addresses, compat, request, response, thinking
from gateway.apis.gemini.errors import error_document
from gateway.apis.gemini.request import AS_LIST, CONFIG, FUNCTIONS, JSON_TYPE, calling_of, settings_of
from gateway.apis.gemini.schemas import json_schema
from gateway.apis.gemini.spelling import each_of, part_of
from gateway.apis.shapes import as_list, as_objects, as_text, without
from gateway.apis.tools import Tools, read_tools
from gateway.core.answer import Answer, Expectation
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json, decode, dumps
from gateway.core.model import Model, Provider, ProviderKey
from gateway.core.profile import ModelProfile
from gateway.core.request import RequestFeatures

_STREAM_ACTION = "streamGenerateContent"
_AS_EVENTS = "alt=sse"
_FROM_URL = ("model", "stream", AS_LIST)
_PENALTIES = frozenset({"presencePenalty", "frequencyPenalty"})
_OVERFLOW = "exceeds the maximum number of tokens allowed"
_FOR_GATEWAYS = ("user", "safety_identifier", "metadata")  # they say who is spending, and Google refuses them


class Gemini(ConversationApi):
    name = "gemini"
    action: ClassVar[str] = "generateContent"
    path = addresses.MODELS
    paths = addresses.served_at(action, _STREAM_ACTION)
    operation = "generate_content"
    input_field = "contents"
    text_fields = ("systemInstruction", "contents", "tools", CONFIG)
    limit_fields = ()
    format_paths = ((CONFIG,),)
    history_fitter = compat.GeminiHistory
    call_marker = b'"functionCall"'
    call_start = re.compile(rb'"functionCall"\s*:')
    # Every chunk has the usage so far, and only the last counts.
    markers = (re.compile(rb'data: ?\{\s*"(?:usageMetadata"|candidates": ?\[\])'),)
    marker_words = (ERROR_WORD, b'Reason"', b'"groundingMetadata"')
    takes_comments = False  # Google's SDKs take one for an error
    keepalive = b"\n\n"

    def read(self, headers: Mapping[str, str], content: bytes) -> Body:
        body = self.unwrapped(parse_body(self, content))
        changes = request.respellings(body) | {"model": headers.get(addresses.MODEL_IN_PATH, ""), "stream": False}
        if headers.get(addresses.ACTION_IN_PATH) == _STREAM_ACTION:
            changes["stream" if _AS_EVENTS in headers.get(addresses.QUERY, "").split("&") else AS_LIST] = True
        text = body.text
        body = body.edited(changes, size=body.size)
        body.text = text
        self.check(body)
        return body

    def unwrapped(self, body: Body) -> Body:
        return body

    def read_features(self, body: Body) -> RequestFeatures:
        return request.read_features(body)

    def recognises(self, path: str, headers: Mapping[str, str]) -> bool:
        return addresses.comes_from_google_sdk(path, headers)

    def losses(self, body: Body, target: str) -> Iterator[str]:
        return request.losses(body, target)

    def has_media_url(self, body: Body) -> bool:
        turns = as_objects(body.turns and body.turns.structured)
        return any("fileData" in part for turn in turns for part in each_of(turn.get("parts")))

    # The request to a provider.

    def adapt(self, draft: Draft, destination: Destination) -> None:
        if destination.model.params is not None and (config := settings_of(draft)):
            # The model's defaults are merged in by the usual names.
            thinks = {"thinkingConfig": part_of(config, "thinkingConfig")} if "thinkingConfig" in config else {}
            draft.set(CONFIG, config | thinks)
        super().adapt(draft, destination)

    def fit(self, draft: Draft, destination: Destination) -> None:
        names = draft.original.names
        if AS_LIST in names:
            draft.keep_meaning()  # so that the reply is rewritten
        if not names.isdisjoint(_FOR_GATEWAYS):
            hints.drop_hints(draft, _FOR_GATEWAYS)
        super().fit(draft, destination)

    def set_effort(self, draft: Draft, effort: str, profile: ModelProfile) -> None:
        config = thinking.with_effort(part_of(settings_of(draft), "thinkingConfig"), effort, profile)
        draft.set(CONFIG, settings_of(draft) | {"thinkingConfig": config}, f"effort={effort}")

    def remove_effort(self, draft: Draft) -> None:
        draft.set(CONFIG, without(settings_of(draft), ("thinkingConfig",)))

    def set_limit(self, draft: Draft, model: Model, limit: int) -> None:
        draft.set(CONFIG, settings_of(draft) | {"maxOutputTokens": limit})

    def keep_only_tools(self, draft: Draft, allowed: frozenset[str]) -> None:
        tools = each_of(draft.get("tools"))
        functions = [function for function in request.functions_of(tools) if as_text(function.get("name")) in allowed]
        hosted = [{kind: tool[kind]} for tool in tools for kind in tool if kind != FUNCTIONS and kind in allowed]
        draft.set("tools", ([{FUNCTIONS: functions}] if functions else []) + hosted or UNSET)
        named = as_list(calling_of(draft).get("allowedFunctionNames"))
        if not functions or any(type(name) is not str or name not in allowed for name in named):
            draft.remove("toolConfig")

    def fit_settings(self, draft: Draft, destination: Destination, profile: ModelProfile) -> None:
        written = settings_of(draft)
        if not written:
            return
        config = Draft(Body(self, written, size=0))  # the other APIs have these at their top level
        hints.cap_output(config, ("maxOutputTokens",), destination)
        if "stopSequences" in config:
            meaning.fit_stops(config, "stopSequences", profile)
        asked = part_of(written, "thinkingConfig")
        capabilities = destination.model.capabilities
        if asked and capabilities is not None and "reasoning" not in capabilities:
            config.remove("thinkingConfig", "reasoning_effort")
        elif (fitted := thinking.fitted(asked, profile)) is not asked:
            config.set("thinkingConfig", fitted, f"effort={thinking.effort_of(fitted) or 'default'}")
        if config.notes or not _PENALTIES.isdisjoint(written):  # which may yet be dropped, by their usual names
            draft.set(CONFIG, config.body().document())
            draft.notes += config.notes
        if config.reply_rules is not None:
            draft.keep_meaning(stop=config.reply_rules.stop)

    def encode(self, body: Body, model: Model, key: ProviderKey, passed: Mapping[str, str]) -> HttpRequest:
        from_url: Json = {name: UNSET for name in _FROM_URL if name in body.names}
        sent = super().encode(self.wrapped(body.edited(from_url, size=body.size), model), model, key, passed)
        if body.get("stream"):
            return addresses.addressed(sent, model, _STREAM_ACTION, _AS_EVENTS)
        return addresses.addressed(sent, model, self.action)

    def wrapped(self, body: Body, model: Model) -> Body:
        return body

    # The reply.

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        return response.observe(reply, state) != "error" and (state.content or state.finishes > 0)

    def observe_event(self, event: Json, state: ReplyState) -> EventKind:
        return response.observe(event, state)

    def parse_answers(self, reply: bytes, *, streamed: bool, with_text: bool) -> list[Answer]:
        return response.answers(reply, streamed=streamed)

    def expects_anything(self, body: Body) -> bool:
        return bool(body.features.tools) or _output_schema(body) is not None

    def expectation(self, body: Body) -> Expectation:
        offered = body.tools
        calling = calling_of(body)
        strict = request.enforces_calls(calling)
        tools = offered and offered.remembered((_as_plain_tools, strict), lambda: _as_plain_tools(offered, strict))
        mode = request.tool_choice(calling) or "auto"
        choice: Any = mode
        if names := as_list(calling.get("allowedFunctionNames")):
            choice = {"type": "allowed_tools", "mode": mode, "tools": [{"name": name} for name in names]}
        as_usual = Body(self, {"tools": tools and tools.written, "tool_choice": choice}, tools=tools, size=0)
        return expectations.read_expectation(as_usual, _output_schema(body), strict_output=True)

    def turn_called_tool(self, body: Body) -> bool:
        user_spoke = False
        for turn in reversed(as_objects(body.input)):
            if turn.get("role") == "model":
                if user_spoke:
                    return False
            elif any(compat.RESULT in part for part in each_of(turn.get("parts"))):
                return True
            else:
                user_spoke = True
        return False

    def needed_for_reply(self, body: Body) -> Json:
        return {name: body.get(name) for name in ("toolConfig", CONFIG) if name in body.names}

    def is_stored_by(self, provider: Provider) -> bool:
        return False

    def error_document(self, error: GatewayError) -> Json:
        return error_document(error)

    def overflow_words(self, said: str) -> str:
        return said if _OVERFLOW in said else f"The input token count {_OVERFLOW}. {said}"


def _as_plain_tools(offered: Tools, strict: bool) -> Tools:
    """The functions in the form that contracts read."""
    functions = [
        {"name": function.get("name"), "parameters": _schema_in(function, "parametersJsonSchema", "parameters")}
        for function in request.functions_of(decode(offered.written))
    ]
    return read_tools([function | {"strict": strict} for function in functions])


def _schema_in(holder: Json, field: str, own_field: str) -> Json | None:
    """A schema to check a reply against. One that is malformed, and that the provider let pass, checks nothing."""
    try:
        return json_schema(holder, field, own_field)
    except (*MALFORMED_REQUEST, ValueError, GatewayError):
        return None


def _output_schema(body: Body) -> Any:
    config = settings_of(body)
    schema = _schema_in(config, "responseJsonSchema", "responseSchema")
    return {} if schema is None and config.get("responseMimeType") == JSON_TYPE else schema


class GeminiCountTokens(Gemini):
    """Google's own API takes more than `contents` only inside a `generateContentRequest`, and Vertex only outside."""

    name = "gemini_count_tokens"
    action = "countTokens"
    paths = addresses.served_at(action)
    part_of = "gemini"
    operation = ""
    generates = False
    billed = False

    def unwrapped(self, body: Body) -> Body:
        names = {"generateContentRequest", "generate_content_request"} & body.names
        inner = part_of({name: body.get(name) for name in names}, names.pop()) if names else None
        return Body(self, inner, size=body.size, masked=body.masked) if inner else body

    def read_features(self, body: Body) -> RequestFeatures:
        # A history that ends with the model's turn is no prefill here.
        return replace(super().read_features(body), max_output=0, continued=False)

    def wrapped(self, body: Body, model: Model) -> Body:
        if model.provider.type == "vertex" or body.names <= {"contents"}:
            return body
        inner = body.document() | {"model": addresses.resource_name(model)}
        return Body(self, {"generateContentRequest": inner}, size=body.size, masked=body.masked)

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        return type(reply.get("totalTokens")) is int

    def own_reply(self, input_tokens: int) -> bytes:
        return dumps({"totalTokens": input_tokens})
