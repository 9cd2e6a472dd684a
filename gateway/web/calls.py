"""The endpoints that call a model, and the shape of every /v1 reply."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from gateway.apis import APIS
from gateway.apis.base import Api
from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps
from gateway.proxy.handler import handle
from gateway.proxy.services import Services
from gateway.web.connection import HttpConnection

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

PATHS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "count_tokens",
    "/v1/embeddings": "embeddings",
    "/v1/decisions": "decisions",
}


def call_handler(services: Services, wire: Api) -> Handler:
    async def serve(request: web.Request) -> web.StreamResponse:
        caller = HttpConnection(request, services.snapshot.settings.server.caller_timeout)
        try:
            return await caller.finish(await handle(services, wire, request.headers, caller))
        except ConnectionError:
            return caller.drop()

    return serve


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=dumps(document), status=status, headers=headers, content_type="application/json")


def error_response(request: web.Request, refusal: GatewayError) -> web.Response:
    anthropic = "anthropic-version" in request.headers or request.path.startswith("/v1/messages")
    return json_response(APIS["messages" if anthropic else "chat"].error_body(refusal), refusal.status, refusal.headers)
