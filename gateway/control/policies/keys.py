"""Agent keys issued while running. Only their digests are kept."""

import asyncio
import secrets

from msgspec.structs import replace

from gateway.control.policies.live import POLL_SECONDS, Policies, existing, note
from gateway.core.errors import GatewayError
from gateway.policy.snapshot import key_digest
from gateway.records.policies import Batch, IssuedKey
from gateway.settings.problems import unknown

MOST_KEYS = 100  # in use, for one agent


async def issue(policies: Policies, author: str, tenant: str, agent: str, label: str) -> tuple[IssuedKey, str]:
    """Makes a key for an agent. Returns its record, and the secret, which is not kept."""
    secret = f"gw-{secrets.token_urlsafe(32)}"
    key_id = f"key_{secrets.token_hex(8)}"

    async def decide(batch: Batch) -> IssuedKey:
        agents = existing(batch.base, tenant).get("agents", {})
        if agent not in agents:
            raise GatewayError(404, "unknown_agent", f"In tenant {tenant!r}: {unknown('agent', agent, agents)}")
        in_use = [key for key in batch.base.keys.values() if key.tenant == tenant and key.agent == agent]
        if len(in_use) >= MOST_KEYS:
            raise GatewayError(409, "too_many_keys", f"This agent has {MOST_KEYS} keys. Revoke one first.")
        entry = note(batch, author, tenant, "key.issued", f"{key_id} of agent {agent}", reason=label)
        key = IssuedKey(
            id=key_id,
            tenant=tenant,
            agent=agent,
            label=label,
            digest=key_digest(secret),
            created=entry.time,
            author=author,
        )
        batch.keys.append(key)
        return key

    was_open = policies.services.is_open
    issued = await policies.transact(decide)
    if was_open and policies.file.settings.store.redis:
        await asyncio.sleep(3 * POLL_SECONDS)  # so that the other workers have closed too when the key is handed over
    return issued, secret


async def revoke(policies: Policies, author: str, tenant: str | None, key_id: str) -> IssuedKey:
    """Ends the use of an issued key. `tenant` is the one that the author is confined to."""

    async def decide(batch: Batch) -> IssuedKey:
        key = batch.base.keys.get(key_id)
        if key is None or tenant not in (None, key.tenant):
            message = "No key in use has this id. One written in the settings file is removed there."
            raise GatewayError(404, "unknown_key", message)
        return revoke_in(batch, key, author)

    return await policies.transact(decide)


def revoke_in(batch: Batch, key: IssuedKey, author: str, reason: str = "") -> IssuedKey:
    """Revokes a key as part of a larger change."""
    entry = note(batch, author, key.tenant, "key.revoked", f"{key.id} of agent {key.agent}", reason=reason)
    revoked = replace(key, revoked=entry.time)
    batch.keys.append(revoked)
    return revoked
