"""`gateway forget`: erases a user, a conversation or a tenant from the records."""

from typing import Any

import click

from gateway.cli._admin import AdminClient, admin_options
from gateway.cli._output import counted


@click.command("forget")
@click.option("--user", help="An end user, as calls named it.")
@click.option("--conversation", help="A conversation, as calls named it.")
@click.option("--tenant", help="Only within this tenant. By itself, all of the tenant's users and content.")
@click.option("--reason", default="", help="For the audit log.")
@admin_options
def command(admin: AdminClient, reason: str, **whom: str | None) -> None:
    """Erase captured content, stored replies and names from the records. The sums stay.

    This cannot be undone.
    """
    given = {name for name, value in whom.items() if value is not None}
    if not given or given >= {"user", "conversation"}:
        raise click.UsageError("Give one of --user and --conversation, or --tenant by itself.")
    admin.show(admin.call("POST", "/forget", {**whom, "reason": reason}), _print_counts)


def _print_counts(counts: dict[str, Any]) -> None:
    click.echo(
        f"Erased {counted(counts['captures'], 'captured call')}, "
        f"and the names in {counted(counts['traces'], 'trace')}, "
        f"{counted(counts['attempts'], 'attempt')} and {counted(counts['spend_rows'], 'row')} of spend."
    )
    if counts.get("digest_key_missing"):
        click.echo(
            "Warning: the gateway lacks an earlier digest.key, so it could not find the names masked with it. "
            "Add that file's lines to the gateway's own, and run this again.",
            err=True,
        )
