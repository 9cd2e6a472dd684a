"""Traces and attempts as the API shows them: with times as dates, and costs in dollars too."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import asdict

from gateway.core.money import NANO, Item
from gateway.core.records import AttemptRecord, CallResults, Trace


class ItemView(Struct, kw_only=True):
    """One line of an attempt's bill. For a multiplier, such as `speed:fast`, the quantity is its factor."""

    kind: str
    quantity: int | float
    cost_usd: float
    cost_nano_usd: int
    model: str = ""  # if it is not the attempt's own
    unpriced: bool = False


class AttemptView(AttemptRecord, kw_only=True):
    """One call to a provider. Its items add up to its cost."""

    started: datetime  # type: ignore[assignment]
    cost: int = field(name="cost_nano_usd")
    cost_usd: float
    items: list[ItemView]  # type: ignore[assignment]
    tenant_id: str | UnsetType = UNSET  # type: ignore[assignment]


class RequestView(Trace, kw_only=True):
    """How one request was routed, and how it ended."""

    started: datetime  # type: ignore[assignment]
    cost: int = field(name="cost_nano_usd")
    cost_usd: float
    saved: int = field(name="saved_nano_usd")
    saved_usd: float
    results: CallResults | UnsetType = UNSET  # type: ignore[assignment]


class RequestDetail(RequestView, kw_only=True):
    """A request with its attempts, in the order in which they were made."""

    attempts: list[AttemptView]


def request_view(trace: Trace) -> RequestView:
    return RequestView(**_trace_fields(trace))


def request_detail(trace: Trace, attempts: Iterable[AttemptRecord]) -> RequestDetail:
    return RequestDetail(**_trace_fields(trace), attempts=list(map(attempt_view, attempts)))


def attempt_view(attempt: AttemptRecord) -> AttemptView:
    """An attempt with the items of its bill. One that was billed for tokens alone is stored without any."""
    items = attempt.items
    if not items and attempt.basis != "none":
        tokens = attempt.input_tokens + attempt.output_tokens
        items = (Item("tokens", tokens, attempt.cost, unpriced=attempt.basis == "unpriced"),)
    fields = _fields(attempt)
    fields.update(items=list(map(_item_view, items)), tenant_id=UNSET)
    return AttemptView(**fields)


def _item_view(item: Item) -> ItemView:
    return ItemView(
        kind=item.kind,
        quantity=int(item.quantity) if item.quantity % 1 == 0 else item.quantity,
        cost_usd=item.cost / NANO,
        cost_nano_usd=item.cost,
        model=item.model,
        unpriced=item.unpriced,
    )


def _trace_fields(trace: Trace) -> dict[str, Any]:
    return _fields(trace) | {"saved_usd": trace.saved / NANO, "results": UNSET}


def _fields(record: AttemptRecord | Trace) -> dict[str, Any]:
    """A record's fields as its view has them."""
    return asdict(record) | {"started": datetime.fromtimestamp(record.started, UTC), "cost_usd": record.cost / NANO}
