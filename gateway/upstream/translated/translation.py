"""One attempt's request, rewritten for the provider, and its reply, rewritten for the caller."""

from collections.abc import Callable, Collection
from functools import wraps
from secrets import token_hex
from typing import Any, NamedTuple, ParamSpec

from gateway.core.jsontext import dumps, unmask_surrogates
from gateway.core.model import Model
from gateway.upstream.translated.notes import Json, Notes, keep
from gateway.upstream.translated.replies.answer import Answer, Reader, Writer

P = ParamSpec("P")


class Api(NamedTuple):
    to_chat: Callable[[Json, Notes], Json]
    from_chat: Callable[[Json, Model, Notes], Json]
    carries: Collection[str]  # the fields of a chat request that it has a place for
    reader: type[Reader[Any]]
    writer: type[Writer]


def _for_the_caller(method: Callable[P, bytes]) -> Callable[P, bytes]:
    @wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> bytes:
        try:
            return unmask_surrogates(method(*args, **kwargs))
        except Exception as error:  # of every kind, and its message may quote the reply
            raise ValueError(f"the reply cannot be translated ({type(error).__name__})") from error

    return guarded


class Translation:
    """Send `request` with `headers`. Then call `reply`, or `feed` and `finish`: each may raise ValueError."""

    def __init__(self, caller: Api, provider: Api, data: Json, model: Model) -> None:
        notes = Notes(data, f"gw{token_hex(12)}")
        chat = keep(caller.to_chat(data, notes), provider.carries, notes.dropped)
        if not chat["messages"]:
            raise ValueError("no messages")
        if tools := chat.pop("tools", None):
            chat["tools"] = list(map(dict, tools))
        else:  # providers reject these without tools
            chat.pop("tool_choice", None)
            chat.pop("parallel_tool_calls", None)
        if "reasoning_effort" in chat and model.capabilities is not None and "reasoning" not in model.capabilities:
            del chat["reasoning_effort"]
            notes.dropped.append("reasoning")

        self.request = {**provider.from_chat(chat, model, notes), "model": model.id}
        if data.get("stream") is not None:
            self.request["stream"] = data["stream"]
        self.headers = notes.headers
        self.dropped = list(dict.fromkeys(notes.dropped))
        self.response_id = f"resp_{notes.token}"  # that a Responses caller is given
        answer = Answer(model.id)
        self._reader, self._writer = provider.reader(answer, notes), caller.writer(answer, notes)

    @_for_the_caller
    def reply(self, body: bytes) -> bytes:
        self._reader.read_whole(body)
        self._reader.end()
        return dumps(self._writer.whole())

    @_for_the_caller
    def feed(self, events: bytes) -> bytes:
        """Takes whole events, with lines that end in LF."""
        self._reader.feed(events)
        return self._writer.catch_up()

    @_for_the_caller
    def finish(self) -> bytes:
        self._reader.end()
        return self._writer.catch_up() + self._writer.finish()
