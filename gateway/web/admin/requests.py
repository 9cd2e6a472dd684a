"""Traces and attempts."""

from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.records import queries
from gateway.records.queries import AttemptFilters, AttemptView, Page, RequestDetail, RequestFilters, RequestView
from gateway.web.api import Context, endpoint


@endpoint("GET", "/admin/requests")
async def list_requests(context: Context, query: RequestFilters) -> Page[RequestView]:
    """Requests, newest first. Pass a page's `next` as `after`."""
    await context.services.ledger.try_flush()
    return await queries.list_requests(context.services.db, replace(query, tenant=context.tenant(query.tenant)))


@endpoint("GET", "/admin/requests/{id}")
async def get_request(context: Context, id: str) -> RequestDetail:
    """One request's trace, with its attempts."""
    services = context.services
    found = await queries.get_request(services.db, id, context.admin.tenant)
    if found is None:  # it may have ended a moment ago
        await services.ledger.try_flush()
        found = await queries.get_request(services.db, id, context.admin.tenant)
    if found is None:
        raise GatewayError(404, "unknown_request", "No trace has this id. It is the reply's X-Gateway-Request-Id.")
    return found


@endpoint("GET", "/admin/attempts")
async def list_attempts(context: Context, query: AttemptFilters) -> Page[AttemptView]:
    """The ledger, newest first. Pass a page's `next` as `after`."""
    await context.services.ledger.try_flush()
    return await queries.list_attempts(context.services.db, replace(query, tenant=context.tenant(query.tenant)))
