"""The HTTP under litellm's own calls. Whatever litellm makes of a failure, the original is kept here.

litellm builds its clients deep inside each provider's code, so all of them get this one transport, and a context
variable says which attempt a request belongs to. It carries one request for each attempt and refuses any other.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import httpx
import litellm
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler
from msgspec.structs import replace
from yarl import URL

from gateway.core.offload import LARGE
from gateway.upstream.interface import Reply, Upstream, UpstreamError, UpstreamRequest
from gateway.upstream.translated.arguments import Unservable

MAX_REPLY_BYTES = 64 * 1024 * 1024  # litellm holds a whole reply, even a streamed one

_ABOUT_THE_BYTES = ("content-encoding", "content-length", "transfer-encoding")
_LEFT_TO_OUR_CLIENT = ("accept-encoding", "connection", "content-length")

current: ContextVar["Exchange"] = ContextVar("exchange")


class Exchange(httpx.AsyncByteStream):
    def __init__(self, dispatch: UpstreamRequest, http: Upstream) -> None:
        self._dispatch = dispatch
        self._http = http
        self._response: Reply | None = None
        self._sent = False
        self.is_large = sum(map(len, dispatch.body)) > LARGE
        self.answered = asyncio.Event()  # the status and headers are in
        self.status = 0
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self.broken: UpstreamError | None = None
        self.tool_names: dict[str, str] = {}  # the caller's, by those that Bedrock was given

    async def request(self, request: httpx.Request) -> httpx.Response:
        if request.method != "POST":  # for Bedrock, litellm would download any image that a caller names
            raise Unservable("The gateway fetches nothing. Send images and files to this model as data URLs.")
        if self._sent:
            raise RuntimeError("an attempt is one request")
        self._sent = True
        headers = {name: value for name, value in request.headers.items() if name not in _LEFT_TO_OUR_CLIENT}
        headers |= {name: value for name, value in self._dispatch.headers.items() if name.lower() == "idempotency-key"}
        url = URL(str(request.url), encoded=True)  # AWS signs it as it is spelled
        dispatch = replace(self._dispatch, url=url, headers=headers, body=[await request.aread()])
        with self._noting_breaks():
            self._response = response = await self._http.send(dispatch)
        self.status = response.status
        received = {name.lower(): value for name, value in response.headers.items()}
        self.headers = {name: value for name, value in received.items() if name not in _ABOUT_THE_BYTES}
        self.answered.set()
        if response.status >= 300:
            async for _ in self:
                pass
            raise RuntimeError("the provider's error goes back as it came")
        return httpx.Response(response.status, headers=self.headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert self._response
        with self._noting_breaks():
            while data := await self._response.read():
                self.body += data
                if len(self.body) > MAX_REPLY_BYTES:
                    raise UpstreamError("too_large")
                yield data

    def close(self) -> None:
        if self._response:
            self._response.close()

    @contextmanager
    def _noting_breaks(self) -> Iterator[None]:
        try:
            yield
        except UpstreamError as broken:
            self.broken = broken
            raise


class _Transport(httpx.AsyncBaseTransport, httpx.BaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await current.get().request(request)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        raise RuntimeError("the gateway makes no blocking requests")  # litellm's look-ups of models and media


class _ToolNames:
    """In place of litellm's one table for the whole process, which can give a call another tenant's name."""

    @property
    def cache_dict(self) -> dict[str, str]:
        return current.get().tool_names

    def set_cache(self, key: str, value: str) -> None:
        self.cache_dict[key] = value


def _async_client(*_: Any, **__: Any) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_Transport(), trust_env=False)


def _blocking_client(*_: Any, **__: Any) -> httpx.Client:
    return httpx.Client(transport=_Transport(), trust_env=False)


def install() -> None:
    litellm.bedrock_tool_name_mappings = _ToolNames()  # type: ignore[assignment]
    AsyncHTTPHandler.create_client = _async_client  # type: ignore[method-assign]
    HTTPHandler.create_client = _blocking_client  # type: ignore[method-assign]
    litellm.module_level_aclient.client = _async_client()
    litellm.module_level_client.client = _blocking_client()
    litellm.aclient_session = _async_client()  # for the providers that it reaches with OpenAI's SDK
    litellm.client_session = _blocking_client()
