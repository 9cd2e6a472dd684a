"""Translation between the conversation APIs: one's reader and another's writer, over `neutral/`.

    the caller's request    read_request  ->  neutral.Request  ->  write_request    the provider's request
    the caller's reply      Writer        <-  neutral.Reply    <-  Reader           the provider's reply

It changes the API and nothing else. What a model refuses is left to `Api.fit`, which comes after it.
"""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from gateway.apis.base import Api, ReplyState
from gateway.apis.body import Body
from gateway.apis.chat.translation import replies as chat_replies
from gateway.apis.chat.translation import requests as chat
from gateway.apis.draft import BrokenRule, Draft, ReplyRules
from gateway.apis.gemini.embeddings import GeminiEmbed, as_openai_request
from gateway.apis.gemini.translation import replies as gemini_replies
from gateway.apis.gemini.translation import requests as gemini
from gateway.apis.messages.translation import replies as messages_replies
from gateway.apis.messages.translation import requests as messages
from gateway.apis.neutral.reply import Added, Opened, Reader, Reply, Writer
from gateway.apis.neutral.request import Origin, Request, Tool
from gateway.apis.neutral.shaping import ShapedReply
from gateway.apis.neutral.writing import Writing
from gateway.apis.responses.translation import requests as responses
from gateway.apis.responses.translation import tools as responses_tools
from gateway.apis.responses.translation.reader import ResponsesReader
from gateway.apis.responses.translation.writer import ResponsesWriter
from gateway.apis.splitting import LOG_PROBABILITIES
from gateway.apis.sse import data_of, lf_only
from gateway.apis.tools import Tools, read_tools
from gateway.apis.turns import Turns
from gateway.core.errors import invalid_request
from gateway.core.finish import Finish
from gateway.core.jsontext import MALFORMED, Json, decode, dumps_sized, loads
from gateway.core.model import Model
from gateway.core.offload import LARGE
from gateway.core.surrogates import unmask_surrogates

_WRONG_SHAPE = (*MALFORMED, AttributeError, LookupError, TypeError, ValueError, StopIteration)
_NO_RULES = ReplyRules()


class _Dialect(Struct, frozen=True, kw_only=True):
    """One API's readers and writers."""

    read_request: Callable[[Body, list[str]], Request]
    read_tools: Callable[[list[Json], list[str]], list[Tool]]
    asked_of_reply: Callable[[Body], Json]
    writer: type[Writer]
    write_request: Callable[[Request, Writing], Json]
    write_tools: Callable[[list[Tool], Writing], list[Json]]
    reader: type[Reader]


_DIALECTS = {
    "chat": _Dialect(
        read_request=chat.read_request,
        read_tools=chat.read_tools,
        asked_of_reply=chat.asked_of_reply,
        writer=chat_replies.ChatWriter,
        write_request=chat.write_request,
        write_tools=chat.write_tools,
        reader=chat_replies.ChatReader,
    ),
    "responses": _Dialect(
        read_request=responses.read_request,
        read_tools=responses_tools.read_tools,
        asked_of_reply=responses.asked_of_reply,
        writer=ResponsesWriter,
        write_request=responses.write_request,
        write_tools=responses_tools.write_tools,
        reader=ResponsesReader,
    ),
    "messages": _Dialect(
        read_request=messages.read_request,
        read_tools=messages.read_tools,
        asked_of_reply=messages.asked_of_reply,
        writer=messages_replies.MessagesWriter,
        write_request=messages.write_request,
        write_tools=messages.write_tools,
        reader=messages_replies.MessagesReader,
    ),
    "gemini": _Dialect(
        read_request=gemini.read_request,
        read_tools=gemini.read_tools,
        asked_of_reply=gemini.asked_of_reply,
        writer=gemini_replies.GeminiWriter,
        write_request=gemini.write_request,
        write_tools=gemini.write_tools,
        reader=gemini_replies.GeminiReader,
    ),
}


class _TranslatedTools(Struct, frozen=True):
    tools: Tools | None = None
    origins: dict[str, Origin] = {}  # by the name of the function
    notes: tuple[str, ...] = ()

    def function_for(self, name: str) -> str:
        """The function that a choice of tool means. One in a namespace is chosen by its own name alone."""
        if self.tools is None or name in self.tools.names:
            return name
        return next((function for function, origin in self.origins.items() if origin.name == name), name)


_NO_TOOLS = _TranslatedTools()


class WayBack(Struct, frozen=True):
    """What it takes to put a reply into the caller's API. It holds none of the history, since a stream may be long."""

    caller: Api
    asked: Json
    origins: dict[str, Origin] = {}
    structured: bool = False
    schema_tool: str = ""
    wrapped: bool = False


def translate(draft: Draft, target: Api, model: Model) -> tuple[Draft, WayBack]:
    """A draft of the same request in another API. Raises a GatewayError for one that is malformed."""
    body = draft.body()
    if isinstance(body.api, GeminiEmbed):
        fields = as_openai_request(body.api, body, model, draft.notes)
        as_openai = Body(target, fields, size=body.size, masked=body.masked)
        return Draft(as_openai, draft.notes), WayBack(body.api, {"vectors": len(fields["input"])})
    source = _DIALECTS[body.api.listed_as]
    writing = Writing(model, draft.notes, body.masked)
    try:
        request = source.read_request(body, writing.notes)
        if not request.turns:
            raise ValueError("no turns")
        offered = _translated_tools(body, request, target, model)
        writing.notes += offered.notes
        if request.forced_tool and offered.origins:
            request.forced_tool = offered.function_for(request.forced_tool)
        fields = _written(request, offered.tools, target, writing)
    except _WRONG_SHAPE:
        raise invalid_request(
            f"This is not a well-formed {body.api.name} request, so it cannot be translated for {model.name}, which "
            f"speaks {target.name}. Check its messages, content parts and tools"
        ) from None
    if "stream" in body.names:
        fields["stream"] = body.features.streamed

    tools = None if writing.schema_tool else offered.tools
    turns = Turns(fields[target.input_field], split=False, known=writing.known) if writing.known else None
    translated = Draft(Body(target, fields, turns, tools, body.size, body.masked), writing.notes)
    if writing.stop:
        translated.keep_meaning(stop=writing.stop)
    structured = request.output is not None
    asked = source.asked_of_reply(body)
    return translated, WayBack(body.api, asked, offered.origins, structured, writing.schema_tool, writing.wrapped)


def _written(request: Request, tools: Tools | None, target: Api, writing: Writing) -> Json:
    fields: Json = {}
    if tools is not None:
        writing.tools = tools.written
        fields["tools"] = tools.written
    elif request.forced_tool or request.tool_choice == "required":
        writing.notes.append("tool_choice")
    return fields | _DIALECTS[target.name].write_request(request, writing)


def _translated_tools(body: Body, request: Request, target: Api, model: Model) -> _TranslatedTools:
    offered = body.tools
    if offered is None and not request.loaded_tools:
        return _NO_TOOLS

    def translate_tools() -> _TranslatedTools:
        writing = Writing(model, [])
        written = [*(decode(offered.written) if offered else ()), *(request.loaded_tools or ())]
        tools = _DIALECTS[body.api.listed_as].read_tools(written, writing.notes)
        if not tools:
            return _NO_TOOLS
        summary = read_tools(_DIALECTS[target.name].write_tools(tools, writing))
        origins = {tool.name: tool.origin for tool in tools if tool.origin}
        return _TranslatedTools(summary, origins, tuple(dict.fromkeys(writing.notes)))

    if offered is None or request.loaded_tools:
        return translate_tools()
    return offered.remembered((body.api.name, target.name, chat.keeps_marks(model)), translate_tools)


def way_back_from_own_api(body: Body) -> WayBack:
    """For a reply that is in the caller's API already, but has to be written anew."""
    return WayBack(body.api, _DIALECTS[body.api.listed_as].asked_of_reply(body))


class Translation:
    """A `Rewriter` that puts a provider's reply into the caller's API."""

    def __init__(self, provider: Api, model: Model, state: ReplyState, back: WayBack, rules: ReplyRules | None) -> None:
        if rules is None and not back.structured:
            self._reply = Reply(model.id, state)
        else:
            rules = rules or _NO_RULES
            self._reply = ShapedReply(
                model.id,
                state,
                tool_names=rules.tool_names,
                stop=rules.stop,
                structured=back.structured,
                schema_tool=back.schema_tool,
                wrapped=back.wrapped,
            )
        self._reader = _DIALECTS[provider.name].reader(self._reply, structured=back.structured)
        self._writer = _DIALECTS[back.caller.listed_as].writer(self._reply, back.asked, back.origins)
        self._begun = False
        self.response_id: str | None = self._writer.id

    def reply(self, body: bytes) -> bytes:
        try:
            self._reply.size = len(body)
            self._reader.read_whole(loads(body, LOG_PROBABILITIES))
            self._end()
            return unmask_surrogates(dumps_sized(self._writer.whole(), len(body)))
        except _WRONG_SHAPE as error:
            raise _untranslatable(error) from error

    def feed(self, events: bytes) -> bytes:
        self._reply.size += len(events)
        read_event = self._reader.read_event
        parse = decode if len(events) <= LARGE else loads
        try:
            for data in data_of(lf_only(events)):
                if data and data != b"[DONE]":
                    try:
                        event = parse(data)
                    except msgspec.DecodeError:
                        event = loads(data)
                    read_event(event)
            return self._written()
        except _WRONG_SHAPE as error:
            raise _untranslatable(error) from error

    def finish(self) -> bytes:
        try:
            self._reader.end()
            self._end()
            return self._written(last=True)
        except _WRONG_SHAPE as error:
            raise _untranslatable(error) from error

    def _end(self) -> None:
        if self._reply.finish is Finish.FAILED:
            raise ValueError("the provider broke down")
        self._reply.end()

    def _written(self, *, last: bool = False) -> bytes:
        writer = self._writer
        events = self._reply.events()
        written = []
        if not self._begun and (events or last):
            self._begun = True
            written.append(writer.begin())
        for event in events:
            if isinstance(event, Added):
                written.append(writer.added(event.block, event.pieces))
            elif isinstance(event, Opened):
                written.append(writer.opened(event.block))
            else:
                written.append(writer.closed(event.block, cut_short=event.cut_short))
        if last:
            written.append(writer.end())
        return unmask_surrogates(b"".join(written))


def _untranslatable(error: BaseException) -> ValueError:
    if isinstance(error, BrokenRule):
        return BrokenRule(error.detail)
    return ValueError(f"the reply cannot be translated ({type(error).__name__})")  # its own words may quote the reply
