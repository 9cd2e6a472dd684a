"""The parameters and the paging that the endpoints about policy share."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from gateway.core.errors import GatewayError
from gateway.records import policies as records
from gateway.records.queries import MOST_ROWS, Page
from gateway.web.api import Context

Number = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
Label = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[ -~]+$")]
Reason = Annotated[str, Meta(max_length=2000)]


class Scoped(Struct, kw_only=True, forbid_unknown_fields=True):
    tenant: Label | None = None


class Why(Struct, kw_only=True, forbid_unknown_fields=True):
    reason: Reason = ""


class Paged(Scoped, kw_only=True):
    after: Number | None = None
    limit: Annotated[int, Meta(ge=1, le=MOST_ROWS)] = 100


async def page(context: Context, table: Any, shape: Any, query: Paged, **equal: Any) -> Page[Any]:
    find = partial(records.find, table, shape, after=query.after, limit=query.limit + 1, **equal)
    rows = await context.services.db.read(find)
    key = list(table.primary_key)[-1].name
    return Page(rows[: query.limit], str(getattr(rows[-2], key)) if len(rows) > query.limit else None)


def number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise GatewayError(400, "invalid_request", "The path needs a number here.")
    return int(text)
