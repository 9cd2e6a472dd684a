"""Evals of candidate models."""

from msgspec import Struct
from msgspec.structs import replace

from gateway.control import evals
from gateway.control.evals import EvalRequest, EvalRun
from gateway.core.errors import GatewayError
from gateway.records.queries import Page
from gateway.web.admin.common import Limit, first_page
from gateway.web.api import Context, endpoint


class EvalFilters(Struct):
    """Which runs to list."""

    tenant: str | None = None
    model: str | None = None
    after: str | None = None
    limit: Limit = 100


@endpoint("POST", "/admin/evals")
async def start_eval(context: Context, body: EvalRequest) -> EvalRun:
    """Starts a suite on one model. Fetch the run by its id until its status is no longer `running`."""
    return await evals.start(context.services, replace(body, tenant=context.tenant(body.tenant)), context.admin.name)


@endpoint("GET", "/admin/evals")
async def list_evals(context: Context, query: EvalFilters) -> Page[EvalRun]:
    """Runs, newest first. Pass a page's `next` as `after`."""
    scopes = _scopes(context, query.tenant)
    runs = await evals.find(context.services, scopes, query.limit + 1, model=query.model, before=query.after)
    return first_page(runs, query.limit, key="id")


@endpoint("GET", "/admin/evals/{id}")
async def get_eval(context: Context, id: str) -> EvalRun:
    """One run, with the tasks that have ended."""
    runs = await evals.find(context.services, _scopes(context, None), 1, id=id)
    if not runs:
        raise GatewayError(404, "unknown_eval", "No eval has this id. GET /admin/evals lists them.")
    return runs[0]


def _scopes(context: Context, asked: str | None) -> list[str] | None:
    """The tenants whose runs to show, or None for all."""
    tenant = context.tenant(asked)
    return None if tenant is None else [tenant]
