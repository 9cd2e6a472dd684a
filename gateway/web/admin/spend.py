"""What was spent, and what is left to spend."""

import asyncio
import csv
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal, get_args

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from gateway.billing.budget import LARGEST_TOP_UP
from gateway.billing.status import BudgetStatus
from gateway.core.errors import GatewayError
from gateway.core.jsontext import dumps
from gateway.core.money import NANO, nano, usd_text
from gateway.policy.compile import DEFAULT_TENANT
from gateway.records import spend
from gateway.records.spend import Dimension, SpendFilters, SpendReport, SpendRow
from gateway.settings.problems import unknown
from gateway.web.admin.common import Label, Reason, Scoped
from gateway.web.api import Context, endpoint

_DIMENSIONS = get_args(Dimension)
_FIGURES = [name for name in SpendRow.__struct_fields__ if name not in _DIMENSIONS]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_ROWS_AT_ONCE = 100
_HEADERS = {
    "json": {"Content-Type": "application/json"},
    "csv": {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": 'attachment; filename="spend.csv"'},
}


class SpendQuery(Struct, kw_only=True):
    by: Annotated[str, Meta(description=f"Any of {', '.join(_DIMENSIONS)}, with commas between.")] = "tenant"
    since: Annotated[date | None, Meta(description="The first UTC day.")] = None
    until: Annotated[date | None, Meta(description="The last UTC day.")] = None
    tenant: str | None = None
    agent: str | None = None
    role: str | None = None
    model: str | None = None
    format: Literal["json", "csv"] = "json"


class BudgetList(Struct):
    data: list[BudgetStatus]


class TopUp(Scoped, kw_only=True):
    """With no `agent`, the credit is the whole tenant's. Sent again with the same `id`, it counts once."""

    agent: str = ""
    amount_usd: Annotated[float, Meta(gt=0, le=LARGEST_TOP_UP // NANO)]
    id: Label | None = None
    reason: Reason = ""


@endpoint("GET", "/admin/spend")
async def get_spend(context: Context, query: SpendQuery) -> SpendReport | web.StreamResponse:
    """What attempts cost, failed ones too, as JSON or CSV. With no `since` or `until` it covers all time."""
    by: list[Any] = [name.strip() for name in query.by.split(",")]
    for name in by:
        if name not in _DIMENSIONS:
            raise GatewayError(400, "invalid_request", unknown("`by` value", name[:80], _DIMENSIONS))
    if query.since and query.until and query.since > query.until:
        raise GatewayError(400, "invalid_request", f"`since` ({query.since}) is after `until` ({query.until}).")
    filters = SpendFilters(tenant=context.tenant(query.tenant), agent=query.agent, role=query.role, model=query.model)
    await context.services.ledger.try_flush()
    report = await spend.report(context.services.db, tuple(by), query.since, query.until, filters)
    if query.format == "csv" and report.truncated:  # it has nowhere to say so, and its sum would pass for the whole
        message = f"The report has over {spend.MOST_GROUPS:,} rows. Ask for fewer days, or group it by less."
        raise GatewayError(400, "report_too_large", message)
    response = web.StreamResponse(
        headers=_HEADERS[query.format] | {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    )
    with suppress(ConnectionError):  # the admin has gone
        await response.prepare(context.request)
        for piece in _json(report) if query.format == "json" else _csv(report):
            await response.write(piece)
            await asyncio.sleep(0)
    return response


def _batches(report: SpendReport) -> Iterator[list[SpendRow]]:
    """Written in one piece, a long report would hold up every call."""
    return (report.data[at : at + _ROWS_AT_ONCE] for at in range(0, len(report.data), _ROWS_AT_ONCE))


def _json(report: SpendReport) -> Iterator[bytes]:
    head, opening, tail = dumps(replace(report, data=[])).partition(b'"data":[')
    yield head + opening
    for number, rows in enumerate(_batches(report)):
        yield b"," * (number > 0) + dumps(rows)[1:-1]
    yield tail


def _csv(report: SpendReport) -> Iterator[bytes]:
    yield _csv_lines([[*report.by, *_FIGURES]])
    exact = [(name.endswith("cost_usd"), name.replace("cost_usd", "cost_nano_usd")) for name in _FIGURES]
    for rows in _batches(report):
        yield _csv_lines(
            [_as_text(getattr(row, name)) for name in report.by]
            + [usd_text(getattr(row, name)) if usd else getattr(row, name) for usd, name in exact]
            for row in rows
        )


def _csv_lines(rows: Iterable[list[Any]]) -> bytes:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)  # some spreadsheets split at a bare `;`
    return text.getvalue().encode()


def _as_text(name: str) -> str:
    return f"'{name}" if name.lstrip(" ").startswith(_FORMULA_STARTS) else name


@endpoint("GET", "/admin/budgets")
async def list_budgets(context: Context, query: Scoped) -> BudgetList:
    """Each tenant and agent that has a budget: its caps, and what is spent, held and left."""
    accounts = context.services.snapshot.budgeted(context.tenant(query.tenant))
    return BudgetList(await context.services.budgets.status(accounts, time.time()))


@endpoint("POST", "/admin/budgets/top-ups")
async def top_up(context: Context, body: TopUp) -> BudgetStatus:
    """Adds prepaid credit. Not for an admin who is confined to a tenant."""
    context.require_platform_admin()
    tenants, name = context.services.snapshot.tenants, body.tenant or DEFAULT_TENANT
    if name not in tenants:
        raise GatewayError(404, "unknown_tenant", unknown("tenant", name, tenants))
    tenant = tenants[name]
    agent = tenant.agents.get(body.agent) if body.agent else tenant.anyone
    if agent is None:
        raise GatewayError(404, "unknown_agent", unknown("agent", body.agent[:200], tenant.agents))
    amount, author = nano(body.amount_usd), context.admin.name
    return await context.services.budgets.top_up(agent.accounts[-1], amount, author, body.reason, body.id)
