"""`gateway budgets`: lists budgets and tops up credit."""

from typing import Any

import click

from gateway.cli._admin import AdminClient, admin_options, dollars, print_table


@click.group("budgets")
def command() -> None:
    """See what is left of each budget, and top up prepaid credit."""


@command.command("list")
@click.option("--tenant", help="Only this tenant's.")
@admin_options
def list_budgets(admin: AdminClient, tenant: str | None) -> None:
    """List each cap, with what is spent and held."""
    admin.show(admin.call("GET", "/budgets", tenant=tenant), lambda listed: _print_budgets(listed["data"]))


@command.command("top-up")
@click.argument("amount_usd", metavar="USD", type=float)
@click.option("--tenant", help="Whose credit it is. By default, `default`.")
@click.option("--agent", help="For this agent's own credit, not the tenant's.")
@click.option("--id", help="Names the payment, so that a second run with the same name adds nothing.")
@click.option("--reason", help="For the audit trail.")
@admin_options
def top_up(admin: AdminClient, **given: Any) -> None:
    """Add USD to the prepaid credit of a tenant or an agent."""
    body = {name: value for name, value in given.items() if value is not None}
    admin.show(admin.call("POST", "/budgets/top-ups", body), lambda status: _print_budgets([status]))


def _print_budgets(statuses: list[dict[str, Any]]) -> None:
    rows = []
    for status in statuses:
        for period in ("daily", "monthly", "credit"):
            if status[period] and status[period]["cap_nano_usd"] is not None:
                rows.append(_row(status, period))
    columns = ("tenant", "agent", "budget", ">cap", ">spent", ">held", ">left", "note")
    print_table(columns, rows, empty="No budgets. Give a tenant or an agent a `budget` to cap what it spends.")


def _row(status: dict[str, Any], period: str) -> list[str]:
    cap = status[period]["cap_nano_usd"]
    spent = status[period]["spent_nano_usd"]
    held = status[period]["held_nano_usd"]
    left = max(cap - spent - held, 0)
    notes = []
    if period != "credit":
        if not status["hard"]:
            notes.append("advisory")
        if status["tight"]:
            notes.append("cheapest first")
    return [status["tenant"], status["agent"], period, *map(dollars, (cap, spent, held, left)), ", ".join(notes)]
