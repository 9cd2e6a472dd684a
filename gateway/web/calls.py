"""The endpoints that call a model, and the shape of every /v1 reply."""

from collections.abc import Mapping

from aiohttp import web

from gateway.apis import APIS, likely_api
from gateway.apis.base import Api
from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps
from gateway.proxy.handler import handle
from gateway.proxy.services import Services
from gateway.web.fast_path import Handler, HttpConnection

PATHS = {f"/v1{api.path}": api for api in APIS.values()}


def call_handlers(services: Services) -> dict[str, Handler]:
    """A handler for each API, by its path."""
    return {path: _call_handler(services, api) for path, api in PATHS.items()}


def _call_handler(services: Services, api: Api) -> Handler:
    async def serve(request: web.Request) -> web.StreamResponse:
        connection = HttpConnection(request, services.snapshot.settings.server.caller_timeout)
        try:
            return await connection.finish(await handle(services, api, request.headers, connection))
        except ConnectionError:
            return connection.drop()

    return serve


def json_response(document: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=dumps(document), status=status, headers=headers, content_type="application/json")


def error_response(request: web.Request, error: GatewayError) -> web.Response:
    """An error at a path that is no API's own, in the shape that the caller's SDK reads."""
    document = likely_api(request.path, request.headers).error_document(error)
    return json_response(document, error.status, error.headers)
