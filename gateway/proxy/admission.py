"""Who is calling, and what for: a request's key, headers and body, read into a Call."""

import re
from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from time import perf_counter
from typing import get_args

from gateway.apis.base import Api
from gateway.apis.body import Body, parse_body
from gateway.apis.content import BodyContent
from gateway.core.constraints import Constraints
from gateway.core.errors import GatewayError
from gateway.core.model import Capability
from gateway.core.request import RequestFeatures, RoutingRequest
from gateway.policy.compile import DEFAULT_TENANT
from gateway.policy.plan import plan_for
from gateway.policy.snapshot import Agent, Snapshot, key_digest
from gateway.proxy.context import RequestContext
from gateway.proxy.offload import free_aside, offload

MAX_LABEL = 256
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_CONVERSATION_HEADERS = (
    *("x-gateway-conversation", "x-claude-code-session-id"),
    *("thread-id", "session-id", "session_id", "x-session-affinity"),
)


def bearer(headers: Mapping[str, str]) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def authenticate(headers: Mapping[str, str], snapshot: Snapshot, *, is_open: bool) -> Agent:
    for key in (bearer(headers), headers.get("x-api-key", "").strip()) if snapshot.agents else ():
        if agent := snapshot.agents.get(key_digest(key)):
            return agent
    if not is_open:
        message = "Send an agent's key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise GatewayError(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})
    refuse_foreign(headers)
    return snapshot.tenants[DEFAULT_TENANT].anyone


def refuse_foreign(headers: Mapping[str, str]) -> None:
    """Without keys, any web page open on this machine could otherwise spend through the gateway."""
    origin = headers.get("origin")
    if not _is_loopback(headers.get("host", "localhost")) or (origin and not _is_loopback(origin.partition("://")[2])):
        message = "A gateway without agent keys answers only on localhost. Give an agent a key to call from elsewhere."
        raise GatewayError(403, "foreign_origin", message)


@lru_cache(maxsize=64)
def _is_loopback(host: str) -> bool:
    return _LOOPBACK.fullmatch(host) is not None


async def admit(exchange: RequestContext) -> None:
    """Sets the exchange's body and call."""
    wire, headers, agent, trace = exchange.wire, exchange.headers, exchange.agent, exchange.trace
    exchange.waited -= perf_counter()
    text = await exchange.caller.read()
    exchange.waited += perf_counter()
    body, features = await offload(len(text), _read, wire, text)
    free_aside(body)
    call = RoutingRequest(wire.api, agent.tenant, agent.name, "", features, content=BodyContent(wire.api, body))
    exchange.body, exchange.call, trace.streamed = body, call, features.streamed

    if stage := headers.get("x-gateway-stage"):
        call.stage = trace.stage = _label(stage, "X-Gateway-Stage").lower()
    if category := headers.get("x-gateway-category"):
        call.category = trace.category = _label(category, "X-Gateway-Category")
    if "x-gateway-requires" in headers:
        call.requires = parse_requires(headers["x-gateway-requires"])
    _name_role(call, headers, exchange.snapshot)
    if call.pin and not agent.can_pin:
        raise GatewayError(
            403, "pin_not_allowed", "This key may not pin a model. Name a role, or set `can_pin` on the agent."
        )

    for header in _CONVERSATION_HEADERS:
        if name := headers.get(header):
            if header == "x-claude-code-session-id" and (helper := headers.get("x-claude-code-agent-id")):
                name = f"{name}/{helper}"
            exchange.named, trace.conversation = True, _label(name, header)
            break
    call.conversation = conversation_key(
        agent.tenant, agent.name, trace.conversation or f"\0{features.opening or trace.id}"
    )


def conversation_key(tenant: str, agent: str, name: str) -> str:
    return blake2b(f"{tenant}\0{agent}\0{name}".encode(), digest_size=16).hexdigest()


def _read(wire: Api, text: bytes) -> tuple[Body, RequestFeatures]:
    body = parse_body(text)
    return body, wire.read(body)


def _name_role(call: RoutingRequest, headers: Mapping[str, str], snapshot: Snapshot) -> None:
    call.role = headers.get("x-gateway-role", "").strip().lower()
    call.pin = headers.get("x-gateway-pin", "").strip()
    if snapshot.request_classes and (kind := headers.get("x-claude-code-request-class")):
        call.role = snapshot.request_classes.get(kind.strip().lower(), call.role)
    if call.role:
        return
    stage = call.stage if call.stage in snapshot.tenants[call.tenant].stages else ""
    named = call.features.model.strip()
    if plan_for(snapshot, call.tenant, call.agent, stage, named.lower()):
        call.role = named.lower()
    elif not call.pin:
        call.pin, call.role = (named, "") if named in snapshot.models else ("", named.lower())


def _label(text: str, header: str) -> str:
    if len(text) > MAX_LABEL:
        raise GatewayError(400, "invalid_header", f"{header} is longer than {MAX_LABEL} characters. Shorten it.")
    return text.strip().encode(errors="backslashreplace").decode()


def parse_requires(text: str) -> Constraints:
    constraints = Constraints()
    for term in filter(None, (term.strip().lower() for term in text.split(","))):
        word, _, value = (part.strip() for part in term.partition("="))
        if term in get_args(Capability):
            constraints += Constraints(requires=frozenset({term}))
        elif term == "no_training":
            constraints += Constraints(no_training=True)
        elif word == "min_context" and re.fullmatch(r"[0-9]{1,12}", value):
            constraints += Constraints(min_context=int(value))
        elif word == "region" and re.fullmatch(r"[\w .|-]{1,200}", value, re.ASCII):
            constraints += Constraints(regions=frozenset(region.strip() for region in value.split("|")))
        else:
            known = ", ".join((*get_args(Capability), "min_context=N", "region=NAME", "no_training"))
            raise GatewayError(
                400, "invalid_header", f"X-Gateway-Requires has the unknown term {term[:60]!r}. Use: {known}."
            )
    return constraints
