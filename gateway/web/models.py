"""GET /v1/models: the caller's roles, listed as if they were models."""

from datetime import UTC, datetime
from time import time

from aiohttp import web

from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json
from gateway.policy.plan import Plan, plan_for, role_names
from gateway.proxy.admission import authenticate
from gateway.proxy.services import Services
from gateway.routing.eligibility import unmet
from gateway.web.calls import error_response, json_response
from gateway.web.fast_path import Handler

_STARTED = int(time())


def models_handler(services: Services) -> Handler:
    """The handler that lists the caller's roles, or shows the one that the path names."""

    async def serve(request: web.Request) -> web.StreamResponse:
        snapshot = services.snapshot
        try:
            agent = authenticate(request.headers, snapshot, is_open=services.is_open)
        except GatewayError as error:
            return error_response(request, error)
        roles = {}
        for role in role_names(snapshot, agent.tenant, agent.name):
            plan = plan_for(snapshot, agent.tenant, agent.name, "", role)
            assert plan is not None
            roles[role] = _as_model(role, plan)
        wanted = request.match_info.get("role", "").lower()
        if wanted in roles:
            return json_response(roles[wanted])
        if wanted:
            return error_response(request, GatewayError(404, "unknown_role", f"The roles are: {', '.join(roles)}."))
        ends = {"first_id": next(iter(roles), None), "last_id": next(reversed(roles), None)}
        return json_response({"object": "list", "data": list(roles.values()), "has_more": False, **ends})

    return serve


def _as_model(role: str, plan: Plan) -> Json:
    """A role in a shape that both OpenAI's and Anthropic's SDKs read, with the limits of its first eligible model."""
    first = next((model for model in plan.choices[0].models() if not unmet(plan, model)), None)
    context = first.context if first else None
    return {
        "id": role,
        "object": "model",
        "created": _STARTED,
        "owned_by": "gateway",
        "type": "model",
        "display_name": role,
        "created_at": datetime.fromtimestamp(_STARTED, UTC),
        "context_length": context,
        "max_input_tokens": context,
        "max_output_tokens": first.max_output if first else None,
    }
