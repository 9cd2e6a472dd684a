"""Evals of candidate models."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from gateway.control import evals
from gateway.control.evals import EvalRequest, EvalRun
from gateway.core.errors import GatewayError
from gateway.records.queries import MOST_ROWS, Page
from gateway.web.api import Context, endpoint


class EvalFilters(Struct):
    tenant: str | None = None
    model: str | None = None
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MOST_ROWS)] = 100


@endpoint("POST", "/admin/evals")
async def start_eval(context: Context, body: EvalRequest) -> EvalRun:
    """Starts a suite on one model. Fetch the run by its id until its status is no longer `running`."""
    return await evals.start(context.services, replace(body, tenant=context.tenant(body.tenant)), context.admin.name)


@endpoint("GET", "/admin/evals")
async def list_evals(context: Context, query: EvalFilters) -> Page[EvalRun]:
    """Runs, newest first. Pass a page's `next` as `after`."""
    scopes, limit = _scopes(context, query.tenant), query.limit
    runs = await evals.find(context.services, scopes, limit + 1, model=query.model, before=query.after)
    return Page(runs[:limit], runs[limit - 1].id if len(runs) > limit else None)


@endpoint("GET", "/admin/evals/{id}")
async def get_eval(context: Context, id: str) -> EvalRun:
    """One run, with the tasks that have ended."""
    for run in await evals.find(context.services, _scopes(context, None), 1, id=id):
        return run
    raise GatewayError(404, "unknown_eval", "No eval has this id. GET /admin/evals lists them.")


def _scopes(context: Context, asked: str | None) -> list[str] | None:
    tenant = context.tenant(asked)
    return None if tenant is None else [tenant]
