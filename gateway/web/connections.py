"""Bounds the connections to one process, so that nobody can use up its file descriptors."""

import asyncio
import resource
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web

from gateway.core.errors import GatewayError
from gateway.core.shares import FairDict
from gateway.policy.snapshot import key_digest
from gateway.proxy.authentication import agent_by_key, bearer, refuse_foreign, tokens_in
from gateway.proxy.services import Services
from gateway.settings.names import DEFAULT_TENANT
from gateway.web.floods import Floods
from gateway.web.paths import headers_with_url

NEW_FOR = 2.0  # seconds. A burst of callers connects before any of them sends its key

_Protocol = web.RequestHandler
_Transports = FairDict[_Protocol, asyncio.Transport]


class Connections:
    """Every open connection, in one of three bounded tables. One that is evicted from its table is closed.

    Those that have shown no key are shared out by address, and the others by tenant. So a newcomer always gets in, at
    the cost of whoever holds the most.
    """

    def __init__(self, services: Services) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._services = services
        self._most_keyless = descriptors // 8
        self._new: _Transports = FairDict(descriptors // 4)
        self._keyless: _Transports = FairDict(self._most_keyless)
        self._keyed: _Transports = FairDict(descriptors // 2)  # each call needs another, for its provider
        self._unproven: set[_Protocol] = set()  # the first two tables' keys, for the check on every request
        self._floods = Floods(services.loop)
        self._is_shared = False  # the gateway had several tenants when a key was last looked for

    def watch(self, server: web.Server) -> None:
        """Has a server tell this of its connections and requests."""
        made = server.connection_made
        lost = server.connection_lost
        handle = server.request_handler
        unproven = self._unproven

        def connection_made(handler: _Protocol, transport: asyncio.Transport) -> None:
            made(handler, transport)
            self._add(handler, transport)

        def connection_lost(handler: _Protocol, exc: BaseException | None = None) -> None:
            lost(handler, exc)
            self._remove(handler)

        def request_handler(request: Any) -> Awaitable[web.StreamResponse]:
            protocol = request.protocol
            is_new = protocol in unproven
            if is_new:
                self._look_for_key(protocol, headers_with_url(request, {}))
            elif not self._is_shared:
                return handle(request)
            tenant = self._keyed.tenant_of(protocol) if protocol in self._keyed else None
            if tenant is not None and not self._is_shared:
                return handle(request)
            turn = self._floods.turn_for(tenant, is_new=is_new)
            return handle(request) if turn is None else handle_after(turn, request)

        async def handle_after(turn: Awaitable[None], request: Any) -> web.StreamResponse:
            await turn
            return await handle(request)

        server.connection_made = connection_made  # type: ignore[method-assign]
        server.connection_lost = connection_lost  # type: ignore[method-assign]
        server.request_handler = request_handler

    def _add(self, protocol: _Protocol, transport: asyncio.Transport) -> None:
        address, *_ = transport.get_extra_info("peername") or ("",)
        self._unproven.add(protocol)
        _close(self._new.put(address, protocol, transport))
        self._services.loop.call_later(NEW_FOR, self._age, protocol, address)

    def _age(self, protocol: _Protocol, address: str) -> None:
        transport = self._new.pop(protocol)
        if transport is not None:
            allowed = self._services.snapshot.settings.server.max_keyless_connections
            self._keyless.bound = min(allowed, self._most_keyless)
            _close(self._keyless.put(address, protocol, transport))

    def _look_for_key(self, protocol: _Protocol, headers: Mapping[str, str]) -> None:
        self._is_shared = self._services.room.is_shared(self._services.snapshot)
        tenant = _tenant_of(self._services, headers)
        if tenant is not None and (transport := self._remove(protocol)):
            _close(self._keyed.put(tenant, protocol, transport))

    def _remove(self, protocol: _Protocol) -> asyncio.Transport | None:
        self._unproven.discard(protocol)
        return self._new.pop(protocol) or self._keyless.pop(protocol) or self._keyed.pop(protocol)


def _tenant_of(services: Services, headers: Mapping[str, str]) -> str | None:
    """The tenant whose key or token a request bears: empty for the platform's own, and None for none at all."""
    snapshot = services.snapshot
    with suppress(GatewayError):
        if agent := agent_by_key(headers, snapshot):
            return agent.tenant
        if services.is_open:
            refuse_foreign(headers)
            return DEFAULT_TENANT
    if services.sign_in is not None:
        for person in filter(None, map(services.sign_in.known, tokens_in(headers))):
            if rule := person.agent_rule or person.admin_rule:
                return rule.tenant or ""
    digest = key_digest(bearer(headers))
    if admin := snapshot.admins.get(digest):
        return admin.tenant or ""
    metrics_key = snapshot.settings.server.metrics_key
    return "" if metrics_key and digest == key_digest(metrics_key) else None


def _close(transports: Iterable[asyncio.Transport]) -> None:
    for transport in transports:
        transport.abort()
