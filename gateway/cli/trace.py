"""`gateway trace`: shows what happened to a request."""

from typing import Any

import click

from gateway.cli._admin import AdminClient, admin_options, dollars, print_table, printable, segment, skip_text


@click.command("trace")
@click.argument("request_id", required=False)
@click.option("--list", "listing", is_flag=True, help="List the newest requests instead.")
@click.option("--tenant", help="Only this tenant's.")
@click.option("--role", help="Only this role's.")
@click.option("--failed", is_flag=True, default=None, help="Only those that failed.")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True, help="How many to list.")
@admin_options
def command(admin: AdminClient, request_id: str | None, listing: bool, limit: int, **filters: Any) -> None:
    """Show what happened to a request: the one with this id, or the newest."""
    if request_id is None:
        page = admin.call("GET", "/requests", limit=limit if listing else 1, **filters)
        if listing or not page["data"]:
            admin.show(page, _print_list)
            return
        request_id = page["data"][0]["id"]
    admin.show(admin.call("GET", f"/requests/{segment(request_id)}"), _print_trace)


def _print_list(page: dict[str, Any]) -> None:
    print_table(
        ("id", "time", "tenant", "role", "model", "outcome", ">attempts", ">cost"),
        (
            (
                *map(each.get, ("id", "started", "tenant", "role", "model", "outcome", "attempt_count")),
                dollars(each["cost_nano_usd"]),
            )
            for each in page["data"]
        ),
        empty="No request was found.",
    )


def _print_trace(trace: dict[str, Any]) -> None:
    for label, text in _summary(trace).items():
        if text:
            click.echo(f"{label:<9} {printable(text)}")
    click.echo()
    columns = ("model", "key", "why", "outcome", ">status", ">ms", ">in", ">out", ">cost", "basis")
    print_table(columns, map(_attempt_row, trace["attempts"]), empty="No provider was called.")


def _summary(trace: dict[str, Any]) -> dict[str, str]:
    """The lines above the table of attempts, by label. One with nothing to say is empty."""
    streamed = ", streamed" if trace["streamed"] else ""
    answered_by = f" from {trace['model']}" if trace["model"] else ""
    cost = dollars(trace["cost_nano_usd"])
    return {
        "request": f"{trace['id']}  {trace['started']}  {trace['api']}{streamed}",
        "caller": "/".join(filter(None, (trace["tenant"], trace["agent"]))),
        "role": f"{trace['role']} (source: {trace['source']})" if trace["role"] else "",
        "switches": ", ".join(f"{each['from']} -> {each['to']} ({each['reason']})" for each in trace["switches"]),
        "required": ", ".join(trace["required"]),
        "chain": ", ".join(trace["chain"]),
        "skipped": "; ".join(map(skip_text, trace["skipped"])),
        "adjusted": ", ".join(trace["adjusted"]),
        "degraded": ", ".join(trace["degraded"]),
        "contract": _contract_text(trace["contract"]),
        "result": f"{trace['status']} {trace['outcome']}{answered_by}, {trace['duration_ms']:.0f} ms, {cost}",
    }


def _contract_text(contract: dict[str, Any] | None) -> str:
    if contract is None:
        return ""
    if contract["passed"]:
        return "passed"
    return f"{contract['check']}: {contract['detail']}"


def _attempt_row(attempt: dict[str, Any]) -> list[Any]:
    return [
        attempt["model"],
        attempt["key"],
        attempt["reason"],
        f"{attempt['outcome']} {attempt['detail']}",
        attempt["status"] or "-",
        f"{attempt['duration_ms']:.0f}",
        attempt["input_tokens"],
        attempt["output_tokens"],
        dollars(attempt["cost_nano_usd"]),
        attempt["basis"],
    ]
