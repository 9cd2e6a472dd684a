"""One call made by litellm, read as the bytes that a provider of that API would have sent."""

import asyncio
import struct
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, Self

import httpx
import litellm
import openai
from litellm.litellm_core_utils.url_utils import SSRFError
from litellm.llms.base_llm.chat.transformation import BaseLLMException

from gateway.apis import APIS
from gateway.apis.body import parse_body
from gateway.apis.sse import data_event
from gateway.apis.usage import openai_usage
from gateway.core.jsontext import Json, Pieces, dumps
from gateway.core.surrogates import replace_surrogates, unmask_surrogates
from gateway.upstream.interface import Upstream, UpstreamError, UpstreamRequest
from gateway.upstream.translated.arguments import Unservable, arguments
from gateway.upstream.translated.exchange import Exchange, current
from gateway.upstream.translated.pivot import chat_usage

_FUNCTIONS = {"chat": "acompletion", "embeddings": "aembedding", "decisions": "adecisions"}
_CHAT_FIELDS = ("id", "object", "created", "model", "service_tier")
_CHOICE_FIELDS = ("index", "message", "delta", "logprobs")
_CALLERS_FAULT = (Unservable, SSRFError, AttributeError, LookupError, TypeError, openai.BadRequestError)


class LitellmReply:
    """litellm runs in a task of its own, at most one piece ahead of `read`."""

    def __init__(self, dispatch: UpstreamRequest, http: Upstream) -> None:
        self._dispatch = dispatch
        self._exchange = Exchange(dispatch, http)
        self._dropped: list[str] = []
        self._pieces: asyncio.Queue[bytes | UpstreamError] = asyncio.Queue(1)
        self._ending: bytes | UpstreamError | None = None
        self._task = asyncio.create_task(self._run())
        self.status = 0
        self.headers: dict[str, str] = {}

    async def opened(self) -> Self:
        exchange = self._exchange
        try:
            await exchange.answered.wait()
            if exchange.broken and not exchange.status:
                raise exchange.broken
        except BaseException:
            self.close()
            raise
        self.status, self.headers = exchange.status, exchange.headers
        if self.status < 300:
            kind = "text/event-stream" if self._dispatch.streamed else "application/json"
            self.headers = {**self.headers, "content-type": kind}
        self.headers["x-gateway-adjusted"] = ", ".join(dict.fromkeys(self._dropped))
        self._dispatch.adjusted += dict.fromkeys(self._dropped)
        return self

    async def read(self) -> bytes:
        piece = self._ending if self._ending is not None else await self._pieces.get()
        if isinstance(piece, UpstreamError):
            self._ending = piece
            raise piece
        if not piece:
            self._ending = piece
        return piece

    async def stream_to(self, sink: Callable[[bytes], bool]) -> bool:
        while piece := await self.read():
            if not sink(piece):
                return False
        return True

    def close(self) -> None:
        self._task.cancel()
        self._exchange.close()

    async def _run(self) -> None:
        exchange = self._exchange
        current.set(exchange)
        try:
            async for piece in self._call():
                await self._pieces.put(unmask_surrogates(piece))
        except Exception as error:
            if not exchange.broken and (last := self._failure(error)):
                await self._pieces.put(last)
        finally:
            exchange.answered.set()
            exchange.close()
        await self._pieces.put(exchange.broken or b"")

    async def _call(self) -> AsyncIterator[bytes]:
        api, body = self._dispatch.api, self._dispatch.body
        parsing = partial(_parsed, api, body, self._dropped)
        data = await asyncio.to_thread(parsing) if self._exchange.is_large else parsing()
        result = await getattr(litellm, _FUNCTIONS[api])(**arguments(self._dispatch, data, self._dropped))
        if self._dispatch.streamed:
            async for event in self._events(result):
                yield event
            return
        reply = result.model_dump(mode="json", exclude_none=api != "decisions")
        if api == "embeddings" and data.get("encoding_format") == "base64":
            for entry in reply["data"]:
                vector = entry["embedding"]
                entry["embedding"] = b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        yield dumps(_chat(reply) if api == "chat" else reply)

    async def _events(self, stream: Any) -> AsyncIterator[bytes]:
        async for typed in stream:
            chunk = typed.model_dump(mode="json", exclude_none=True)
            finishing = any(choice.get("finish_reason") for choice in chunk["choices"])
            # When some providers' streams just stop, litellm says `stop` for them.
            if finishing and not (stream.received_finish_reason or stream.intermittent_finish_reason):
                self._exchange.broken = self._exchange.broken or UpstreamError("cut")
                return
            if "usage" in chunk and not finishing and not any(choice["delta"] for choice in chunk["choices"]):
                chunk["choices"] = []
            yield data_event(_chat(chunk))
        yield b"data: [DONE]\n\n"

    def _failure(self, error: Exception) -> bytes:
        """The rest of the reply, for a call that litellm gave up on while its connection was sound."""
        exchange, causes = self._exchange, list(_causes(error))
        if not exchange.status:  # it never got as far as the provider
            at_fault = isinstance(causes[0], _CALLERS_FAULT) or isinstance(causes[-1], _CALLERS_FAULT)
            exchange.status = 400 if at_fault else getattr(error, "status_code", 500)
            exchange.headers = {"content-type": "application/json"}
            exchange.answered.set()
            return dumps({"error": {"message": str(error).partition("\nTraceback")[0]}})
        if exchange.status >= 300 or not self._dispatch.streamed:
            return bytes(exchange.body)
        said = next(
            (cause for cause in reversed(causes) if isinstance(cause, BaseLLMException | openai.APIError)), None
        )
        # litellm calls an event that it cannot read a 400, which would blame the caller.
        if said is None or isinstance(causes[-1], StopAsyncIteration | httpx.TransportError | LookupError):
            exchange.broken = UpstreamError("cut")
            return b""
        if isinstance(body := getattr(said, "body", None), dict):
            return data_event({"error": body})
        return data_event({"error": {"message": said.message, "code": getattr(said, "status_code", None)}})


def _parsed(api: str, pieces: Pieces, dropped: list[str]) -> Json:
    text = b"".join(pieces)
    body = parse_body(APIS[api], text)
    if body.masked:  # litellm signs what it writes, so no mask could come off
        dropped.append("half_characters")
        body = parse_body(APIS[api], replace_surrogates(text))
    return body.document()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """From litellm's rewording back to what was first raised."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        yield error
        seen.append(error)
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__


def _chat(reply: Json) -> Json:
    """A reply or chunk without litellm's additions. Signed thinking stays, since it must come back."""
    choices = []
    for choice in reply["choices"]:
        (choice.get("message") or choice.get("delta") or {}).pop("provider_specific_fields", None)
        kept = {name: choice[name] for name in _CHOICE_FIELDS if name in choice}
        choices.append({**kept, "finish_reason": choice.get("finish_reason")})
    plain = {**{name: reply[name] for name in _CHAT_FIELDS if name in reply}, "choices": choices}
    usage = openai_usage(reply.get("usage"))
    return {**plain, "usage": chat_usage(usage)} if usage else plain
