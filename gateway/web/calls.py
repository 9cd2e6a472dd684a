"""The /v1 endpoints."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from time import time

from aiohttp import http, web

from gateway.core.failure import Refusal
from gateway.core.jsontext import dumps
from gateway.policy.plan import plan_for, role_names
from gateway.proxy.admission import authenticate
from gateway.proxy.life import handle
from gateway.proxy.services import Services
from gateway.routing.eligibility import unmet
from gateway.wire import WIRES
from gateway.wire.base import Wire
from gateway.wire.body import MAX_BYTES
from gateway.wire.outline import LARGE

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

PATHS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "count_tokens",
    "/v1/embeddings": "embeddings",
    "/v1/decisions": "decisions",
}
MIN_UPLOAD_RATE = 32 * 1024  # bytes a second that earn a body more time than `server.caller_timeout`
ONE_WRITE = 64 * 1024  # a longer reply can meet a caller that has stopped reading
_STARTED = int(time())


class HttpCaller:
    def __init__(self, request: web.Request, patience: float) -> None:
        self.opened = False
        self._request = request
        self._patience = patience

    async def read(self) -> bytes:
        content = self._request.content
        try:
            if content.is_eof() and "content-encoding" not in self._request.headers:
                return content.read_nowait()
            if (self._request.content_length or 0) > MAX_BYTES:
                raise _too_large()
            return await self._read_as_it_comes()
        except TimeoutError:
            raise Refusal(408, "request_timeout", "The body arrived too slowly. Send it again.") from None
        except (web.RequestPayloadError, http.HttpProcessingError):
            raise Refusal(400, "invalid_body", "The body does not match its Content-Encoding or length.") from None

    async def _read_as_it_comes(self) -> bytes:
        pieces, size, began = [], 0, asyncio.get_running_loop().time()
        async with asyncio.timeout(self._patience) as timer:
            while piece := await self._request.content.readany():
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_BYTES:
                    raise _too_large()
                if not self._request.content.is_eof():
                    timer.reschedule(began + self._patience + size / MIN_UPLOAD_RATE)
        return await asyncio.to_thread(b"".join, pieces) if size > LARGE else b"".join(pieces)

    async def open(self, headers: Mapping[str, str], status: int = 200) -> None:
        self.opened = True
        self.response = web.StreamResponse(status=status, headers=headers)
        writer = await self.response.prepare(self._request)
        assert isinstance(writer, http.StreamWriter)
        self._writer = writer
        if not writer.chunked and writer.length is None:  # on HTTP/1.0, only closing ends a stream
            self.response.force_close()

    def write(self, events: bytes) -> bool:
        """aiohttp's own `write` is a coroutine, and waking a task for each event costs more than relaying it."""
        protocol = self._request.protocol
        if protocol.transport is None or protocol.transport.is_closing():
            raise ConnectionResetError
        if events:
            protocol.transport.write(b"%x\r\n%b\r\n" % (len(events), events) if self._writer.chunked else events)
        return not protocol.writing_paused

    async def catch_up(self) -> None:
        """A caller that reads at all is waited for."""
        transport = self._request.transport
        while transport is not None and (waiting := transport.get_write_buffer_size()):
            try:
                async with asyncio.timeout(self._patience):
                    await self._writer.drain()
                return
            except TimeoutError:
                if transport.get_write_buffer_size() >= waiting:
                    transport.abort()
                    raise ConnectionResetError from None

    async def finish(self, events: bytes, *, abort: bool) -> web.StreamResponse:
        if abort or len(events) >= ONE_WRITE:
            if not self.write(events):
                await self.catch_up()
            events = b""
        if abort:
            self._request.protocol.force_close()
        else:
            await self.response.write_eof(events)
        return self.response


def _too_large() -> Refusal:
    return Refusal(413, "request_too_large", f"The body is over the limit of {MAX_BYTES >> 20} MiB. Send less.")


def call_handler(services: Services, wire: Wire) -> Handler:
    async def serve(request: web.Request) -> web.StreamResponse:
        caller = HttpCaller(request, services.snapshot.settings.server.caller_timeout)
        try:
            outgoing = await handle(services, wire, request.headers, caller)
            if not caller.opened:
                if len(outgoing.body) < ONE_WRITE and request.content.is_eof():
                    response = web.Response(body=outgoing.body, status=outgoing.status, headers=outgoing.headers)
                    await response.prepare(request)
                    await asyncio.sleep(0)  # so that a turn's replies go out together, as its requests do
                    return response
                framing = {"Content-Length": str(len(outgoing.body))}
                if not request.content.is_eof():
                    framing["Connection"] = "close"
                await caller.open(outgoing.headers | framing, outgoing.status)
            if not request.content.is_eof() and "content-encoding" in request.headers:
                request.protocol.close()  # the rest is read and dropped, not inflated, so the caller gets to its answer
            return await caller.finish(outgoing.body, abort=outgoing.abort)
        except ConnectionError:
            request.protocol.force_close()
            return web.Response()

    return serve


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=dumps(document), status=status, headers=headers, content_type="application/json")


def error_response(request: web.Request, refusal: Refusal) -> web.Response:
    anthropic = "anthropic-version" in request.headers or request.path.startswith("/v1/messages")
    return json_response(
        WIRES["messages" if anthropic else "chat"].error_body(refusal), refusal.status, refusal.headers
    )


def models_handler(services: Services) -> Handler:
    """The caller's roles, in a shape that both OpenAI's and Anthropic's SDKs read."""

    async def serve(request: web.Request) -> web.StreamResponse:
        snapshot = services.snapshot
        try:
            agent = authenticate(request.headers, snapshot, is_open=services.is_open)
        except Refusal as refusal:
            return error_response(request, refusal)
        roles = {}
        for role in role_names(snapshot, agent.tenant, agent.name):
            plan = plan_for(snapshot, agent.tenant, agent.name, "", role)
            assert plan is not None
            first = next((model for model in plan.choices[0].models() if not unmet(plan, model)), None)
            roles[role] = {
                "id": role,
                "object": "model",
                "created": _STARTED,
                "owned_by": "gateway",
                "type": "model",
                "display_name": role,
                "created_at": datetime.fromtimestamp(_STARTED, UTC),
                **dict.fromkeys(("context_length", "max_input_tokens"), first and first.context),
                "max_output_tokens": first and first.max_output,
            }
        if (wanted := request.match_info.get("role", "").lower()) in roles:
            return json_response(roles[wanted])
        if wanted:
            return error_response(request, Refusal(404, "unknown_role", f"The roles are: {', '.join(roles)}."))
        ends = {"first_id": next(iter(roles), None), "last_id": next(reversed(roles), None)}
        return json_response({"object": "list", "data": list(roles.values()), "has_more": False, **ends})

    return serve
