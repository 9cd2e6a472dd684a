"""One attempt's request, rewritten for the provider, and its reply, rewritten for the caller."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from gateway.apis.compat import TOOL_CALL_IDS, accepted_id
from gateway.apis.shapes import without
from gateway.apis.sse import data_of
from gateway.core.finish import Finish, finish_of
from gateway.core.history_profile import ToolIds
from gateway.core.jsontext import Json, dumps, loads
from gateway.core.model import Model
from gateway.core.money import Usage
from gateway.core.surrogates import unmask_surrogates
from gateway.upstream.translated.pivot import (
    CallerSide,
    Outcome,
    Piece,
    ProviderSide,
    keep,
    signatures,
    texts,
    tidy,
    tool_call,
)
from gateway.upstream.translated.steps import Steps

P = ParamSpec("P")

_CUT_SHORT = {Finish.TRUNCATED: "length", Finish.REFUSED: "content_filter"}


def _for_the_caller(method: Callable[P, bytes]) -> Callable[P, bytes]:
    @wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> bytes:
        try:
            return unmask_surrogates(method(*args, **kwargs))
        except Exception as error:  # litellm raises every kind, and its messages quote the reply
            raise ValueError(f"the reply cannot be translated ({type(error).__name__})") from error

    return guarded


class Translation:
    """Send `request` with `headers`. Then call `reply`, or `feed` and `finish`: each may raise ValueError."""

    def __init__(self, caller: type[CallerSide], provider: type[ProviderSide], data: Json, model: Model) -> None:
        dropped: list[str] = []
        self._outcome = Outcome(model.id, Usage())
        self._caller = caller(data, self._outcome, dropped)
        self._provider = provider(model, dropped)
        self._steps = Steps(self._provider, self._outcome)

        chat = keep(self._caller.request(), provider.carries, dropped)
        chat["messages"] = [tidy(turn) for turn in chat["messages"]]
        if not chat["messages"]:
            raise ValueError("no messages")
        if provider.tool_ids:
            _fit_tool_ids(chat["messages"], provider.tool_ids, dropped)
        if tools := chat.pop("tools", None):
            chat["tools"] = [dict(tool) for tool in tools]
        else:  # providers reject these without tools
            chat.pop("tool_choice", None)
            chat.pop("parallel_tool_calls", None)
        if model.capabilities is not None and "reasoning" not in model.capabilities and "reasoning_effort" in chat:
            del chat["reasoning_effort"]
            dropped.append("reasoning")

        self.request: Json = {**self._provider.request(chat), "model": model.id}
        if data.get("stream") is not None:
            self.request["stream"] = data["stream"]
        self.headers, self.masked = self._provider.headers, self._provider.masked
        self.dropped = list(dict.fromkeys(dropped))
        self._caller.data = without(data, ("messages", "input", "system"))  # a stream may last for minutes

    @property
    def response_id(self) -> str:
        """The id that a Responses caller is given."""
        return f"resp_{self._caller.token}"

    @_for_the_caller
    def reply(self, body: bytes) -> bytes:
        said = self._outcome.note(self._provider.reply(loads(body)))["message"]
        text, reasoning = texts(said)
        calls = [tool_call(call) for call in said.get("tool_calls") or ()]
        self._settle(called=bool(calls))
        extras = {
            "refusal": said.get("refusal"),
            "reasoning_content": reasoning,
            "thinking_blocks": said.get("thinking_blocks") or signatures(said),
            "tool_calls": calls,
        }
        message = {"role": "assistant", "content": text or (None if calls or extras["refusal"] else "")}
        return dumps(self._caller.reply(message | {name: value for name, value in extras.items() if value}))

    @_for_the_caller
    def feed(self, events: bytes) -> bytes:
        read, write = self._steps.read, self._caller.write
        said = (data for data in data_of(events) if data and data != b"[DONE]")
        return b"".join([write(piece) for data in said for piece in read(loads(data))])

    @_for_the_caller
    def finish(self) -> bytes:
        self._steps.end()
        calls = self._steps.has_arguments
        self._settle(called=bool(calls))
        bare = [] if self._outcome.cut_short else [call for call, has in enumerate(calls) if not has]
        return b"".join([self._caller.write(Piece("arguments", "{}", call)) for call in bare]) + self._caller.finish()

    def _settle(self, *, called: bool) -> None:
        """Some providers say `stop` after a tool call, and an agent that believed them would not run it."""
        cut_short = _CUT_SHORT.get(finish_of(self._outcome.finish))
        self._outcome.finish = cut_short or ("tool_calls" if called else "stop")


def _fit_tool_ids(turns: list[Json], rule: ToolIds, dropped: list[str]) -> None:
    """Ahead of litellm, which would change them unreported, and could make two ids into one."""
    for turn in turns:
        for holder, name in (turn, "tool_call_id"), *((call, "id") for call in turn.get("tool_calls", ())):
            if name in holder and (accepted := accepted_id(holder[name], rule, foreign=False)) != holder[name]:
                holder[name] = accepted
                dropped.append(TOOL_CALL_IDS)
