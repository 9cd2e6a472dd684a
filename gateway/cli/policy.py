import json
from typing import Any, BinaryIO

import click

from gateway.cli._admin import AdminClient, admin_options, print_table, printable, segment
from gateway.cli._options import yaml_text

tenant_option = click.option("--tenant", help="A tenant's policy. By default, the platform's (or your own tenant's).")
reason_option = click.option("--reason", "-m", default="", help="Why, for the record.")
limit_option = click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
confirm_option = click.option("--confirm", is_flag=True, help="Accept that a role will reach a new provider.")
agent_option = click.option("--agent", help="The layer of this agent of the tenant.")
stage_option = click.option("--stage", help="The layer of this stage of the tenant.")

_CHOICES = ("chain", "fixed", "auto", "inherits")
_STATUSES = {
    "applied": "Version {version} is in force.",
    "pending": "Nothing has changed yet. Another admin must run: gateway policy approve {change}",
    "unchanged": "The policy is unchanged, at version {version}.",
}


@click.group("policy")
def command() -> None:
    """Change policy while running: versions, rollback and review."""


@command.command("export")
@click.argument("version", type=int, required=False)
@tenant_option
@admin_options
def export(admin: AdminClient, version: int | None, tenant: str | None) -> None:
    """Print the policy in force, or VERSION, as YAML."""
    if admin.as_json:
        admin.show(admin.call("GET", f"/versions/{'current' if version is None else version}", tenant=tenant), print)
    else:
        click.echo(admin.send("GET", "/versions/export", tenant=tenant, version=version), nl=False)


command.add_command(export, "show")


@command.command("versions")
@tenant_option
@limit_option
@admin_options
def versions(admin: AdminClient, **query: Any) -> None:
    """List the versions, newest first."""
    _list(admin, "/versions", query, ">number", "time", "author", "approver", "kind", "digest", "reason")


@command.command("diff")
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@tenant_option
@admin_options
def compare(admin: AdminClient, old: int | None, new: int | None, tenant: str | None) -> None:
    """Compare version OLD with NEW. By default, the last two."""
    comparison = admin.call("GET", "/versions/compare", **{"tenant": tenant, "from": old, "to": new})
    admin.show(comparison, lambda each: click.echo(printable(_lines(each["diff"])) or "They are the same."))


@command.command("set")
@click.argument("role")
@click.argument("settings", nargs=-1, required=True, metavar="[MODEL]... [NAME=VALUE]...")
@tenant_option
@agent_option
@stage_option
@reason_option
@admin_options
def set_role(admin: AdminClient, role: str, settings: tuple[str, ...], **body: Any) -> None:
    """Give ROLE a chain of models, or settings such as canary.percent=20. The others stay; NAME= removes one."""
    import yaml

    try:
        pairs = (each.split("=", 1) for each in settings if "=" in each)
        given = {name.strip().lower(): yaml.load(value, yaml.BaseLoader) for name, value in pairs}
    except (yaml.YAMLError, RecursionError):
        raise click.UsageError("A value is not valid YAML. Write it like regions='[eu, us]'.") from None
    if chain := [each for each in settings if "=" not in each]:
        given["chain"] = chain
    body["tenant"] = _tenant_of(admin, body)
    if body["tenant"]:
        current = admin.call("GET", f"/tenants/{segment(body['tenant'])}")
    else:
        current = admin.call("GET", "/versions/current")
    layer = current["policy"]
    for kind, name in (("agents", body["agent"]), ("stages", (body["stage"] or "").lower())):
        layer = layer.get(kind, {}).get(name, {}) if name else layer
    replaced = _CHOICES if any(given.get(name) for name in _CHOICES) else ()
    kept = {name: value for name, value in layer.get("roles", {}).get(role.lower(), {}).items() if name not in replaced}
    for name, value in given.items():
        kept = _with(kept, name, value)
    base = current.get("version", current.get("number"))
    _save(admin, "/versions/role", body | {"role": role, "settings": kept, "base": base})


@command.command("clear")
@click.argument("role", required=False)
@click.option("--all", "everything", is_flag=True, help="Every role of the scope, with its stages and agents.")
@tenant_option
@agent_option
@stage_option
@reason_option
@admin_options
def clear(admin: AdminClient, role: str | None, everything: bool, **body: Any) -> None:
    """Make ROLE inherit again. It keeps its constraints."""
    if bool(role) == everything or (everything and (body["agent"] or body["stage"])):
        raise click.UsageError("Name one ROLE, or pass --all without --agent and --stage.")
    if everything:
        _save(admin, "/versions/clear", {"tenant": body["tenant"], "reason": body["reason"]})
    else:
        _save(admin, "/versions/role", body | {"tenant": _tenant_of(admin, body), "role": role, "settings": None})


@command.command("import")
@click.argument("file", type=click.File("rb"))
@tenant_option
@reason_option
@confirm_option
@admin_options
def import_policy(admin: AdminClient, file: BinaryIO, **body: Any) -> None:
    """Replace the policy with FILE, as `export` wrote it."""
    _save(admin, "/versions/import", body | {"policy": yaml_text(file)})


@command.command("rollback")
@click.argument("version", type=int)
@tenant_option
@reason_option
@confirm_option
@admin_options
def rollback(admin: AdminClient, **body: Any) -> None:
    """Save VERSION again as the newest."""
    _save(admin, "/versions/rollback", body)


@command.command("changes")
@click.option("--all", "everything", is_flag=True, help="Also those already decided.")
@click.option("--tenant", help="Only this tenant's.")
@limit_option
@admin_options
def changes(admin: AdminClient, everything: bool, **query: Any) -> None:
    """List the requests that await approval."""
    query["status"] = None if everything else "pending"
    _list(admin, "/changes", query, ">id", "time", "tenant", "author", "status", "reason", "needs_eval", "diff")


@command.command("approve")
@click.argument("change", type=int)
@reason_option
@admin_options
def approve(admin: AdminClient, change: int, **body: Any) -> None:
    """Put another admin's request into force."""
    _save(admin, f"/changes/{change}/approve", body)


@command.command("reject")
@click.argument("change", type=int)
@reason_option
@admin_options
def reject(admin: AdminClient, change: int, **body: Any) -> None:
    """Close a request, or withdraw your own."""
    _save(admin, f"/changes/{change}/reject", body)


@command.command("audit")
@click.option("--tenant", help="Only this tenant's.")
@limit_option
@admin_options
def audit(admin: AdminClient, **query: Any) -> None:
    """Show who changed what."""
    _list(admin, "/audit", query, "time", "author", "tenant", "action", "subject", "reason", "diff")


def _with(section: Any, name: str, value: Any) -> dict[str, Any]:
    """`name` may reach into a setting, as `timeouts.reply` does. None removes it."""
    first, dot, rest = name.partition(".")
    section = section if isinstance(section, dict) else {}
    changed = section | {first: (_with(section.get(first), rest, value) or None) if dot else value}
    return {key: each for key, each in changed.items() if each is not None}


def _tenant_of(admin: AdminClient, layer: dict[str, Any]) -> Any:
    """The platform has no agents or stages, so naming one means the admin's own tenant, or `default`."""
    if layer["tenant"] or not (layer["agent"] or layer["stage"]):
        return layer["tenant"]
    return admin.call("GET", "/me")["tenant"] or "default"


def _save(admin: AdminClient, path: str, body: dict[str, Any]) -> None:
    def render(saved: dict[str, Any]) -> None:
        remarks = ["Merged with what others saved meanwhile."] * saved["merged"]
        remarks += [f"Not exact: {note}" for note in saved["notes"]]
        lines = (_lines(saved["diff"]), *remarks, _STATUSES[saved["status"]].format(**saved))
        click.echo(printable("\n".join(filter(None, lines))))

    admin.show(admin.call("POST", path, body), render)


def _list(admin: AdminClient, path: str, query: dict[str, Any], *columns: str) -> None:
    forms: dict[str, Any] = {"diff": _lines, "needs_eval": ", ".join, "time": lambda time: time[:19]}
    names = [column.removeprefix(">") for column in columns]

    def render(page: dict[str, Any]) -> None:
        rows = ([forms[name](row[name]) if name in forms else row[name] for name in names] for row in page["data"])
        print_table(columns, rows, empty="None.")

    admin.show(admin.call("GET", path, **query), render)


def _lines(diff: list[dict[str, Any]]) -> str:
    def text(value: Any) -> str:
        return "(unset)" if value is None else json.dumps(value)

    return "\n".join(f"{each['path'] or 'tenant'}: {text(each['before'])} -> {text(each['after'])}" for each in diff)
