"""GET /v1/models."""

from datetime import UTC, datetime
from time import time

from aiohttp import web

from gateway.core.errors import GatewayError
from gateway.policy.plan import plan_for, role_names
from gateway.proxy.admission import authenticate
from gateway.proxy.services import Services
from gateway.routing.eligibility import unmet
from gateway.web.calls import Handler, error_response, json_response

_STARTED = int(time())


def models_handler(services: Services) -> Handler:
    """The caller's roles, in a shape that both OpenAI's and Anthropic's SDKs read."""

    async def serve(request: web.Request) -> web.StreamResponse:
        snapshot = services.snapshot
        try:
            agent = authenticate(request.headers, snapshot, is_open=services.is_open)
        except GatewayError as refusal:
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
            return error_response(request, GatewayError(404, "unknown_role", f"The roles are: {', '.join(roles)}."))
        ends = {"first_id": next(iter(roles), None), "last_id": next(reversed(roles), None)}
        return json_response({"object": "list", "data": list(roles.values()), "has_more": False, **ends})

    return serve
