"""litellm's stream writers pull chunks from an async source. This lets them be pushed to, with no event loop."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from types import coroutine
from typing import Any, Self

from litellm.types.utils import ModelResponseStream

from gateway.core.jsontext import Json


@coroutine
def _pause() -> Generator[None, None, None]:
    yield


def _chunk(choice: Any, usage: Json | None) -> ModelResponseStream:
    return ModelResponseStream(id="chunk", model="unnamed", choices=[choice], usage=usage)


class Pump:
    logging_obj = None  # litellm looks for one on its source

    def __init__(self, writer: Callable[[Any], AsyncIterator[Any]]) -> None:
        self._chunks: deque[ModelResponseStream | None] = deque()
        self._events: list[Any] = []
        self._running = self._collect(writer(self))
        self._resume()

    def push(self, delta: Json) -> list[Any]:
        """The events that this chat delta gives rise to, after any that open the stream."""
        self._chunks.append(_chunk({"delta": delta}, None))
        return self._drain()

    def end(self, finish: str, usage: Json) -> list[Any]:
        self._chunks += _chunk({"finish_reason": finish}, usage), None
        return self._drain()

    def _drain(self) -> list[Any]:
        self._resume()
        events, self._events = self._events, []
        return events

    def _resume(self) -> None:
        with suppress(StopIteration):
            self._running.send(None)

    async def _collect(self, writer: AsyncIterator[Any]) -> None:
        async for event in writer:
            self._events.append(event)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ModelResponseStream:
        while not self._chunks:
            await _pause()
        if self._chunks[0] is None:
            raise StopAsyncIteration
        return self._chunks.popleft()  # type: ignore[return-value]
