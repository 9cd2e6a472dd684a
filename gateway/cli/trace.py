from typing import Any

import click

from gateway.cli._admin import AdminClient, admin_options, dollars, print_table, printable, segment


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
    contract = trace["contract"]
    lines = {
        "request": f"{trace['id']}  {trace['started']}  {trace['api']}{', streamed' * trace['streamed']}",
        "caller": "/".join(filter(None, (trace["tenant"], trace["agent"]))),
        "role": trace["role"] and f"{trace['role']} (source: {trace['source']})",
        "switches": ", ".join(f"{each['from']} -> {each['to']} ({each['reason']})" for each in trace["switches"]),
        "required": ", ".join(trace["required"]),
        "chain": ", ".join(trace["chain"]),
        "skipped": "; ".join(f"{each['model']}: {each['reason']} ({each['detail']})" for each in trace["skipped"]),
        "adjusted": ", ".join(trace["adjusted"]),
        "degraded": ", ".join(trace["degraded"]),
        "contract": contract and ("passed" if contract["passed"] else f"{contract['check']}: {contract['detail']}"),
        "result": f"{trace['status']} {trace['outcome']}{trace['model'] and ' from '}{trace['model']}, "
        f"{trace['duration_ms']:.0f} ms, {dollars(trace['cost_nano_usd'])}",
    }
    for name, text in lines.items():
        if text:
            click.echo(f"{name:<9} {printable(text)}")
    click.echo()
    print_table(
        ("model", "key", "why", "outcome", ">status", ">ms", ">in", ">out", ">cost", "basis"),
        (
            (
                *(each["model"], each["key"], each["reason"]),
                *(f"{each['outcome']} {each['detail']}", each["status"] or "-"),
                *(f"{each['duration_ms']:.0f}", each["input_tokens"], each["output_tokens"]),
                *(dollars(each["cost_nano_usd"]), each["basis"]),
            )
            for each in trace["attempts"]
        ),
        empty="No provider was called.",
    )
