"""A model under test, called through the path that traffic takes."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2b
from time import perf_counter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.apis import APIS
from gateway.apis.answers import read_answers
from gateway.apis.expectations import expectation
from gateway.apis.sse import lf_only
from gateway.core.answer import Answer
from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps, loads
from gateway.core.model import Model
from gateway.core.money import nano
from gateway.core.request import GENERATIVE_APIS
from gateway.filters.contracts import Violation
from gateway.policy.compile import DEFAULT_TENANT
from gateway.policy.plan import role_names
from gateway.policy.providers import compile_model
from gateway.policy.snapshot import Snapshot
from gateway.proxy.handler import handle
from gateway.proxy.services import Services
from gateway.records.queries import AttemptFilters, list_attempts
from gateway.settings.problems import unknown
from gateway.settings.schema import ModelSettings


class Reply(Struct):
    request_id: str
    seconds: float
    cost: int | None  # nano-dollars; None for a stream or an unpriced model
    body: bytes = b""
    answer: Answer = field(default_factory=Answer)
    violation: Violation | None = None
    failure: str = ""  # the failure class, or the gateway's own error code
    problem: str = ""  # in our own words, since it is stored
    garbled: bool = False  # the provider said 200, and what followed was no answer


def fingerprint(model: Model) -> str:
    """What a verdict is about. A name can be pointed at another model later."""
    provider = model.provider
    return blake2b(dumps([provider.name, provider.type, provider.base_url, model.id]), digest_size=8).hexdigest()


def candidate(snapshot: Snapshot, name: str) -> Model | None:
    """A `provider/id` can be tested before any policy names it, as `require_eval` demands."""
    provider, _, model_id = name.partition("/")
    if name in snapshot.models or not (model_id and provider in snapshot.providers):
        return snapshot.models.get(name)
    return compile_model(name, ModelSettings(provider=provider, id=model_id), snapshot.providers, ("model",))


class Subject:
    """Raises a GatewayError for a name that the settings lack. `category` marks its calls in the traces."""

    def __init__(
        self, services: Services, model: str, category: str, tenant: str | None, agent: str = "", role: str = ""
    ) -> None:
        snapshot, tenant, role = services.snapshot, tenant or DEFAULT_TENANT, role.lower()
        if (found := candidate(snapshot, model)) is None:
            listed = [name for name in snapshot.settings.models if snapshot.models[name].enabled]
            raise GatewayError(404, "unknown_model", unknown("model", model, listed))
        _require("tenant", tenant, snapshot.tenants)
        owner = snapshot.tenants[tenant]
        if agent:
            _require("agent", agent, owner.agents)
        if role:
            _require("role", role, role_names(snapshot, tenant, agent))
        self.services, self.model = services, found
        if not set(self.model.apis).intersection(GENERATIVE_APIS):
            raise GatewayError(400, "not_a_chat_model", f"{model} does not chat, and only chat models can be tested.")
        self.agent = replace(owner.agents.get(agent, owner.anyone), can_pin=True)
        self._headers = {"x-gateway-pin": model, "x-gateway-role": role, "x-gateway-category": category}

    async def ask(self, messages: list[Any], max_tokens: int, **fields: Any) -> Reply:
        """One chat call, translated if the model speaks another API."""
        services, name = self.services, self.model.name
        current = candidate(services.snapshot, name)
        if current is None or fingerprint(current) != fingerprint(self.model):
            return Reply("", 0, 0, failure="unknown_model", problem=f"the settings of {name} changed during the test")
        if name not in services.snapshot.models:  # it exists for this call alone, so no caller can pin it
            snapshot = replace(services.snapshot, models=services.snapshot.models | {name: current})
            services = replace(services, snapshot=snapshot)
        limit = min(max_tokens, self.model.max_output or max_tokens)
        request = {"model": "(pinned)", "messages": messages, "max_tokens": limit, **fields}
        caller, began = _Collector(dumps(request)), perf_counter()
        outgoing = await handle(services, APIS["chat"], self._headers, caller, evaluating=self.agent)
        headers, body = outgoing.headers, b"".join((*caller.written, outgoing.body))
        called, cost = headers["X-Gateway-Attempts"] != "0", headers.get("X-Gateway-Cost-Usd")
        reply = Reply(headers["X-Gateway-Request-Id"], perf_counter() - began, None if called else 0, body)
        if cost is not None:
            reply.cost = nano(Decimal(cost))
        if outgoing.status == 200 and not outgoing.abort:
            streamed, expected = "stream" in fields, expectation("chat", request, always=True)
            reply.answer = read_answers("chat", lf_only(body) if streamed else body, streamed, None)[0]
            reply.violation = await services.checker.check(
                expected, [reply.answer], claim_check=False, tenant=self.agent.tenant
            )
        elif called or outgoing.abort:
            outcome, status = await _last_attempt(services, reply.request_id)
            reply.failure, reply.problem = outcome, f"the call failed with {outcome}"
            reply.garbled = (outcome, status) == ("server_error", 200) and not outgoing.abort
        else:
            error = loads(body)["error"]
            reply.failure, reply.problem = error["code"], f"the gateway made no call: {error['message']}"
        return reply


async def _last_attempt(services: Services, request_id: str) -> tuple[str, int | None]:
    """Its class and the provider's status, from the ledger, since a rejection is passed on in the provider's words."""
    with suppress(GatewayError):  # the database is away
        await services.ledger.flush()
        for attempt in (await list_attempts(services.db, AttemptFilters(request_id=request_id, limit=1))).data:
            return attempt.outcome, attempt.status
    return "unknown", None


def _require(kind: str, name: str, known: Mapping[str, object] | list[str]) -> None:
    if name not in known:
        raise GatewayError(404, f"unknown_{kind}", unknown(kind, name, known))


class _Collector:
    """Stands in for a caller's connection."""

    def __init__(self, body: bytes) -> None:
        self.opened = False
        self.written: list[bytes] = []
        self._body = body

    async def read(self) -> bytes:
        return self._body

    async def open(self, headers: Mapping[str, str]) -> None:
        self.opened = True

    def write(self, events: bytes) -> bool:
        self.written.append(events)
        return True

    async def catch_up(self) -> None:
        """It is never behind."""
