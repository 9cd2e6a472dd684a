"""The first stage: what an agent asks for. A request's headers and body become a RequestContext."""

import re
from collections.abc import Callable, Mapping
from time import perf_counter, time
from typing import Protocol, get_args, runtime_checkable

from msgspec import Struct

from gateway.apis import APIS
from gateway.apis.base import Api
from gateway.apis.body import Body
from gateway.apis.chat.cursor import BareText, as_chat, is_cursors
from gateway.apis.litellm_fields import DEMANDING_FIELDS, refuse_unmet_demands
from gateway.apis.shapes import as_text
from gateway.context import Connection, RequestContext
from gateway.core.constraints import UNCONSTRAINED, Constraints
from gateway.core.errors import GatewayError
from gateway.core.labels import as_label
from gateway.core.model import Capability
from gateway.core.offload import offload
from gateway.core.records import new_request_id
from gateway.core.shares import current_tenant
from gateway.filters.replay import slot_of
from gateway.policy.plan import Options, plan_for
from gateway.policy.snapshot import Agent, Snapshot
from gateway.proxy.errors import shutting_down
from gateway.proxy.services import Services
from gateway.proxy.spenders import spender_of
from gateway.room import Seat
from gateway.routing.selection import is_pin, known_stage, role_called, select_plan
from gateway.sessions.conversations import conversation_key

MAX_LABEL = 256
_CHAT = APIS["chat"]
_NO_OPTIONS = Options()
_CONVERSATION_HEADERS = (
    *("x-gateway-conversation", "x-claude-code-session-id"),
    *("thread-id", "session-id", "session_id", "x-session-affinity", "x-litellm-session-id"),
)


@runtime_checkable
class EditableConnection(Protocol):
    """A connection that can change a reply as it leaves, after every filter has seen it as it was."""

    edit: Callable[[bytes], bytes] | None


class Arrival(Struct, frozen=True):
    """What is known of a request before any of it has been read."""

    id: str
    started: float  # seconds since the epoch
    began: float  # on the performance counter
    api: Api
    headers: Mapping[str, str]
    connection: Connection
    snapshot: Snapshot
    seat: Seat  # taken once the tenant is known, and left when the call ends


def arrive(services: Services, api: Api, headers: Mapping[str, str], connection: Connection) -> Arrival:
    now = time()
    return Arrival(
        id=new_request_id(now),
        started=now,
        began=perf_counter(),
        api=api,
        headers=headers,
        connection=connection,
        snapshot=services.snapshot,
        seat=Seat(services.room),
    )


async def admit(services: Services, arrival: Arrival, agent: Agent, *, evaluation: bool) -> RequestContext:
    """Reads a request's body and headers, if the gateway has room for it."""
    snapshot = arrival.snapshot
    headers = arrival.headers
    if services.draining:
        raise shutting_down()
    current_tenant.set(agent.tenant)
    arrival.seat.take(agent.tenant, snapshot)

    upload_began = perf_counter()
    if agent.limited:
        content = await _read_within_limits(services, arrival, agent)
    else:
        content = await arrival.connection.read(arrival.seat)
    upload_seconds = perf_counter() - upload_began

    body = await offload(len(content), arrival.api.read, headers, content)
    notes: tuple[str, ...] = ()
    if arrival.api is _CHAT and is_cursors(body):
        body, notes = await _from_cursor(body, arrival.connection)
    if not DEMANDING_FIELDS.isdisjoint(body.names):
        refuse_unmet_demands(body)
    if ":deployment" in headers:  # as at Azure, the path's name for the model counts, and not the body's
        body = await offload(body.size, _with_model, body, headers[":deployment"])
    features = body.features

    stage = _label(headers["x-gateway-stage"], "X-Gateway-Stage").lower() if "x-gateway-stage" in headers else ""
    category = _label(headers["x-gateway-category"], "X-Gateway-Category") if "x-gateway-category" in headers else ""
    requires = parse_requires(headers["x-gateway-requires"]) if "x-gateway-requires" in headers else UNCONSTRAINED
    role, pin = _role_and_pin(arrival, agent, stage, features.model)
    name = _conversation_name(headers, body)
    # Selected now, since filters go by the role's options. Routing selects again if one of them edits the body.
    try:
        selection = select_plan(
            snapshot, agent.tenant, agent.name, stage=stage, role=role, pin=pin, tools=features.tools
        )
    except GatewayError:  # routing will say so, unless a filter has an answer first
        selection = None
    return RequestContext(
        arrival.id,
        arrival.api,
        body,
        headers,
        arrival.connection,
        agent,
        snapshot,
        arrival.seat,
        role=role,
        options=selection.plan.options if selection else _NO_OPTIONS,
        selection=selection,
        pin=pin,
        stage=stage,
        category=category,
        requires=requires,
        conversation_name=name,
        conversation=conversation_key(agent.owner, agent.name, name or f"\0{features.opening or arrival.id}"),
        evaluation=evaluation,
        upload_seconds=upload_seconds,
        spender=spender_of(headers, body, agent.person),
        adjusted=notes,
    )


async def _from_cursor(body: Body, connection: Connection) -> tuple[Body, tuple[str, ...]]:
    """One of Cursor's bodies as plain chat, with the notes that report it. The reply is edited to suit."""
    converted = await offload(body.size, as_chat, body)
    if converted.text_tools and isinstance(connection, EditableConnection):
        connection.edit = BareText(converted.text_tools, streamed=converted.body.features.streamed)
    return converted.body, converted.notes


def _with_model(body: Body, model: str) -> Body:
    if model != body.features.model:
        body = body.edited({"model": model}, size=body.size)
        body.api.check(body)
    return body


async def _read_within_limits(services: Services, arrival: Arrival, agent: Agent) -> bytes:
    """Reads the body of a call that has rate limits, unless they already rule it out."""
    seat = arrival.seat
    key = arrival.headers.get("idempotency-key")
    if key and await services.filter_resources.replays.is_repeat(slot_of(agent, key), seat):
        services.limiter.admit_repeat(agent.accounts, seat)
        return await arrival.connection.read(seat)
    with services.limiter.reading(agent.accounts, time()):
        return await arrival.connection.read(seat)


def authorize(request: RequestContext) -> None:
    """Refuses what this agent may not ask for."""
    if request.pin and not request.agent.can_pin:
        message = "This key may not pin a model. Name a role, or set `can_pin` on the agent."
        raise GatewayError(403, "pin_not_allowed", message)


def _role_and_pin(arrival: Arrival, agent: Agent, stage: str, model: str) -> tuple[str, str]:
    """The role and the pin, from the headers. With no role there, the body's `model` is a role, or else a pin."""
    headers = arrival.headers
    snapshot = arrival.snapshot
    role = headers.get("x-gateway-role", "").strip()
    pin = headers.get("x-gateway-pin", "").strip()
    if snapshot.request_classes and (request_class := headers.get("x-claude-code-request-class")):
        role = snapshot.request_classes.get(request_class.strip().lower(), role)
    if role and not role.islower():
        role = role_called(snapshot, agent.tenant, agent.name, stage, role) or role.lower()
    if role:
        return role, pin
    model = model.strip()
    if stage:
        stage = known_stage(snapshot, agent.tenant, stage)
    if plan_for(snapshot, agent.tenant, agent.name, stage, model.lower()):
        return model.lower(), pin
    return _pattern_or_pin(snapshot, agent, stage, model, pin)


def _pattern_or_pin(snapshot: Snapshot, agent: Agent, stage: str, model: str, pin: str) -> tuple[str, str]:
    """The role and the pin for a `model` that is no role's exact name."""
    if not pin and is_pin(snapshot, agent, stage, model):
        return "", model
    if role_called(snapshot, agent.tenant, agent.name, stage, model):
        return model, pin
    if pin:
        return "", pin
    if model in snapshot.models:
        return "", model
    return model.lower(), ""


def _conversation_name(headers: Mapping[str, str], body: Body) -> str:
    for header in _CONVERSATION_HEADERS:
        name = headers.get(header)
        if not name:
            continue
        if header == "x-claude-code-session-id" and (helper := headers.get("x-claude-code-agent-id")):
            name = f"{name}/{helper}"
        return _label(name, header)
    if "litellm_session_id" in body.names:
        return as_label(as_text(body.get("litellm_session_id")))
    return ""


def _label(text: str, header: str) -> str:
    if len(text) > MAX_LABEL:
        raise GatewayError(400, "invalid_header", f"{header} is longer than {MAX_LABEL} characters. Shorten it.")
    return text.strip().encode(errors="backslashreplace").decode()


def parse_requires(text: str) -> Constraints:
    """The constraints in an X-Gateway-Requires header."""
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
            message = f"X-Gateway-Requires has the unknown term {term[:60]!r}. Use: {known}."
            raise GatewayError(400, "invalid_header", message)
    return constraints
