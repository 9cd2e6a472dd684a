"""`gateway keys`: issues, lists and revokes agents' keys."""

from typing import Any

import click

from gateway.cli._admin import AdminClient, admin_options, print_table, segment, to_the_second


@click.group("keys")
def command() -> None:
    """Issue, list and revoke agents' keys."""


@command.command("list")
@click.option("--tenant", help="Only this tenant's.")
@admin_options
def list_keys(admin: AdminClient, tenant: str | None) -> None:
    """List the keys. The keys themselves are not kept."""
    admin.show(admin.call("GET", "/keys", tenant=tenant), _print_keys)


@command.command("create")
@click.argument("agent")
@click.option("--tenant", help="The agent's tenant. By default, your own or `default`.")
@click.option("--label", default="", help="What the key is for.")
@click.option("--new", is_flag=True, help="Create the agent, and its tenant if need be.")
@admin_options
def create(admin: AdminClient, agent: str, tenant: str | None, label: str, new: bool) -> None:
    """Make a key for AGENT and print it, once. The first key closes an open gateway."""
    if new:
        tenant = tenant or admin.default_tenant()
        _add_agent(admin, tenant, agent)
    key = admin.call("POST", "/keys", {"tenant": tenant, "agent": agent, "label": label})
    admin.show(key, lambda key: click.echo(key["key"]))
    click.echo(f"This is {key['id']}, of {key['tenant']}/{key['agent']}. It will not be shown again.", err=True)


@command.command("revoke")
@click.argument("key_id", metavar="ID")
@admin_options
def revoke(admin: AdminClient, key_id: str) -> None:
    """Revoke the key with this ID."""
    admin.show(admin.call("DELETE", f"/keys/{segment(key_id)}"), lambda key: click.echo(f"Revoked {key['id']}."))


def _add_agent(admin: AdminClient, tenant: str, agent: str) -> None:
    """Creates the agent, and its tenant if there is none. Fails if the change has to wait for approval."""
    known = {each["name"]: each for each in admin.call("GET", "/tenants")["data"]}
    if tenant in known:
        policy = known[tenant]["policy"]
        policy.setdefault("agents", {}).setdefault(agent, {})
        saved = admin.call("POST", "/versions", {"tenant": tenant, "policy": policy, "base": known[tenant]["version"]})
    else:
        saved = admin.call("POST", "/tenants", {"name": tenant, "policy": {"agents": {agent: {}}}})
    if saved["status"] == "pending":
        raise click.ClickException(f"The agent awaits approval as request {saved['change']}. Run this again then.")


def _print_keys(keys: dict[str, Any]) -> None:
    columns = ("id", "tenant", "agent", "label", "created", "author", "revoked")
    rows = []
    for key in keys["data"]:
        shown = key | {"created": to_the_second(key["created"]), "revoked": to_the_second(key["revoked"])}
        rows.append([shown[name] for name in columns])
    print_table(columns, rows, empty="No keys. `gateway keys create NAME --new` makes the first.")
