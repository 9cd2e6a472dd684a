"""What stands between a provider's reply and the caller, when the bytes cannot simply go on."""

import re
from typing import Any, Protocol

from gateway.apis.base import Api, ReplyState
from gateway.apis.body import Body
from gateway.apis.chat.edits import ChatEdits, Echo
from gateway.apis.draft import BrokenRule, ReplyRules
from gateway.apis.editing import edit_events
from gateway.apis.gemini.embeddings import GeminiEmbed, VectorsForGemini
from gateway.apis.gemini.request import AS_LIST
from gateway.apis.responses.numbering import Numbering
from gateway.apis.sse import EVERY_EVENT, lf_only, parse_object
from gateway.apis.translate import Translation, WayBack, way_back_from_own_api
from gateway.core.jsontext import Json, dumps, dumps_sized, loads
from gateway.core.model import Model
from gateway.core.surrogates import unmask_surrogates

_CALLERS_OWN = ("input", "arguments", "args", "parameters", "metadata")  # in which a `name` is not a tool's


class Rewriter(Protocol):
    """Rewrites one reply. Call `reply`, or `feed` and then `finish`. Each raises ValueError if it cannot."""

    @property
    def response_id(self) -> str | None:
        """The id that the caller is given, if that is not the provider's."""

    def reply(self, body: bytes) -> bytes: ...

    def feed(self, events: bytes) -> bytes:
        """Takes whole events of a stream, and returns what may go on."""

    def finish(self) -> bytes: ...


def rewriter_for(
    request: Body, provider: Api, model: Model, state: ReplyState, back: WayBack | None, rules: ReplyRules | None
) -> Rewriter | None:
    """What the reply to a caller's request must go through, if anything.

    The scanner must have read each piece into `state` first. `back` is there if the request was translated.
    """
    rewriter: Rewriter | None = None
    if back is None and rules is not None and rules.stop and provider.name != "chat":
        back = way_back_from_own_api(request)
    if back is not None:
        rewriter = _translation(provider, model, state, back, rules)
    else:
        rewriter = _edits(request, provider, model, rules)
        if rules is not None and rules.tool_names:
            rewriter = _ToolNames(rewriter, rules.tool_names)
    if rules is not None and rules.echo:
        rewriter = _WithoutEcho(rewriter, rules.echo)
    if rules is not None and rules.must_call is not None:
        rewriter = _ForcedCall(rewriter, provider, rules, takes_json=bool(back and back.schema_tool))
    return _InList(rewriter) if request.api.name == "gemini" and AS_LIST in request.names else rewriter


def _edits(request: Body, provider: Api, model: Model, rules: ReplyRules | None) -> Rewriter | None:
    """What mends a reply that is in the caller's API already, if anything."""
    features = request.features
    if provider.name == "chat" and ((features.streamed and features.tools) or (rules and rules.stop)):
        return ChatEdits(rules.stop if rules else ())
    if provider.name == "responses" and features.streamed and model.provider.type == "llamacpp":
        return Numbering()
    return None


def _translation(provider: Api, model: Model, state: ReplyState, back: WayBack, rules: ReplyRules | None) -> Rewriter:
    if isinstance(back.caller, GeminiEmbed):
        return VectorsForGemini(back.caller, state, back.asked["vectors"])
    return Translation(provider, model, state, back, rules)


class _Step:
    """A rewriter that does something to the provider's own bytes, and then hands them to the next, if there is one."""

    def __init__(self, then: Rewriter | None) -> None:
        self._then = then
        self.response_id = then.response_id if then else None

    def reply(self, body: bytes) -> bytes:
        return self._then.reply(body) if self._then else body

    def feed(self, events: bytes) -> bytes:
        return self._then.feed(events) if self._then else events

    def finish(self) -> bytes:
        return self._then.finish() if self._then else b""


class _InList(_Step):
    """Gives a whole reply as Gemini gives a stream that is not of events."""

    def reply(self, body: bytes) -> bytes:
        return b"[%b]" % super().reply(body)


class _ToolNames(_Step):
    """Gives tools back the caller's names, in any API."""

    def __init__(self, then: Rewriter | None, names: dict[str, str]) -> None:
        super().__init__(then)
        self._names = names
        self._marker = re.compile(b"|".join(re.escape(dumps(name)) for name in names))

    def reply(self, body: bytes) -> bytes:
        if self._marker.search(body) and self._rename(document := loads(body)):
            body = unmask_surrogates(dumps_sized(document, len(body)))
        return super().reply(body)

    def feed(self, events: bytes) -> bytes:
        return super().feed(edit_events(events, self._marker.search, self._rename))

    def _rename(self, document: Json) -> bool:
        changed = False
        pending: list[Any] = [document]
        while pending:
            each = pending.pop()
            if type(each) is list:
                pending += each
            elif type(each) is dict:
                if type(each.get("name")) is str and each["name"] in self._names:
                    each["name"] = self._names[each["name"]]
                    changed = True
                pending += [value for name, value in each.items() if name not in _CALLERS_OWN]
        return changed


class _WithoutEcho(_Step):
    """Leaves a chat model's answer as the rest of its prefill, which is what the caller expects."""

    def __init__(self, then: Rewriter | None, prefill: str) -> None:
        super().__init__(then)
        self._echo = Echo(prefill)

    def reply(self, body: bytes) -> bytes:
        if self._echo.edit(document := loads(body)):
            body = unmask_surrogates(dumps_sized(document, len(body)))
        return super().reply(body)

    def feed(self, events: bytes) -> bytes:
        return super().feed(edit_events(events, EVERY_EVENT.search, self._echo.edit))


class _ForcedCall(_Step):
    """Fails a reply that lacks a call which was forced. One that was refused or cut short says so already.

    With `takes_json`, the call stands only for an answer in JSON, and a text that is JSON does as well.
    """

    def __init__(self, then: Rewriter | None, api: Api, rules: ReplyRules, *, takes_json: bool) -> None:
        super().__init__(then)
        self._takes_json = takes_json
        self._api = api
        self._rules = rules
        self._stream: list[bytes] = []

    def reply(self, body: bytes) -> bytes:
        self._check(body, streamed=False)
        return super().reply(body)

    def feed(self, events: bytes) -> bytes:
        self._stream.append(events)
        return super().feed(events)

    def finish(self) -> bytes:
        self._check(lf_only(b"".join(self._stream)) + b"\n\n", streamed=True)
        return super().finish()

    def _check(self, reply: bytes, *, streamed: bool) -> None:
        wanted = self._rules.must_call
        for answer in self._api.read_answers(reply, streamed=streamed):
            names = {call.name for call in answer.calls}
            names |= {self._rules.tool_names.get(name, name) for name in names}
            has_call = not names.isdisjoint(wanted) if wanted else bool(names)
            is_json = self._takes_json and bool(parse_object(b'{"answer":%b}' % answer.text.encode()))
            if not (has_call or is_json or answer.refused or answer.truncated):
                raise BrokenRule("no_tool_call")
