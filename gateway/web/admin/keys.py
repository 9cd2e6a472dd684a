"""Agents' keys."""

from datetime import datetime
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import asdict

from gateway.control.policies import keys
from gateway.control.policies.file import FILE
from gateway.records import policies as records
from gateway.settings.names import DEFAULT_TENANT
from gateway.web.admin.common import Label, Scoped
from gateway.web.api import Context, endpoint


class KeyView(Struct, kw_only=True):
    """A key, without the key itself. One written in the settings file has no id."""

    id: str | None = None
    tenant: str
    agent: str
    label: str
    created: datetime | None = None
    author: str | None = None
    revoked: datetime | None = None


class NewKey(KeyView, kw_only=True):
    """A key that has just been issued. This is the only time that `key` is shown."""

    key: str


class KeyList(Struct):
    """Agents' keys."""

    data: list[KeyView]


class KeyRequest(Scoped, kw_only=True):
    """The agent to issue a key for, and what the key is for."""

    agent: Label
    label: Annotated[str, Meta(max_length=200)] = ""


@endpoint("GET", "/admin/keys")
async def list_keys(context: Context, query: Scoped) -> KeyList:
    """The keys in the settings file, and those issued here, revoked or not."""
    tenant = context.tenant(query.tenant)
    written = [
        KeyView(tenant=name, agent=agent, label=FILE.name)
        for name, settings in context.services.snapshot.settings.tenants.items()
        if tenant in (None, name)
        for agent, each in settings.agents.items()
        if each.key
    ]
    issued = await context.services.db.read(partial(records.find, records.agent_keys, KeyView, scope=tenant))
    return KeyList(sorted(written + issued, key=lambda key: (key.tenant, key.agent, str(key.created or ""))))


@endpoint("POST", "/admin/keys")
async def issue_key(context: Context, body: KeyRequest) -> NewKey:
    """Makes a key for an agent. The first one closes an open gateway."""
    tenant = context.tenant(body.tenant) or DEFAULT_TENANT
    key, secret = await keys.issue(context.policies, context.admin.name, tenant, body.agent, body.label)
    return convert(asdict(key) | {"key": secret}, NewKey)


@endpoint("DELETE", "/admin/keys/{id}")
async def revoke_key(context: Context, id: str) -> KeyView:
    """Revokes a key for good. Calls in flight finish."""
    key = await keys.revoke(context.policies, context.admin.name, context.admin.tenant, id)
    return convert(asdict(key), KeyView)
