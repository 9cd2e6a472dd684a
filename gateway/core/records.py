"""What is remembered: an AttemptRecord for each call to a provider, and a Trace for each request.

The ledger, health, metrics and quality all derive from these two. Neither holds a key, a prompt or a provider's words.
"""

import re
from random import getrandbits

from msgspec import Struct

from gateway.core.money import Item

SIGNED_IN = "oidc"  # stands for the key of a call that bore a person's token. No key has this id
NO_ERROR = ("ok", "cancelled")  # the outcomes of a request that has not failed: a caller's hang-up is no failure

# For each attempt that tells of its model: the tenant's id, the category, the model, and what the attempt came to.
CallResults = tuple[tuple[str, str, str, int], ...]


def new_request_id(now: float) -> str:
    """A unique id that sorts by time, so that records are listed newest first from their primary key alone.

    It has 14 hex digits of microseconds since the epoch, and then 14 random ones.
    """
    return "req_" + (int(now * 1e6) << 56 | getrandbits(56)).to_bytes(14).hex()


def request_time(id: str) -> float:
    """When the request with this id began, or 0 if it is not such an id."""
    return int(id[4:18], 16) / 1e6 if re.fullmatch("req_[0-9a-f]{28}", id) else 0


class AttemptRecord(Struct, gc=False):
    """One row of the ledger.

    It starts as what a crash would leave (interrupted, charged for its estimated input) and is filled in at the end.
    """

    id: str  # "{request_id}-{number, two digits}", and the Idempotency-Key that the provider sees
    request_id: str
    started: float  # seconds since the epoch; its UTC day is the one that pays
    tenant: str
    agent: str
    role: str
    model: str
    provider: str
    key: str  # the label
    reason: str  # first, next_key, retry, reconnect, fallback, hedge or escalation
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost: int = 0  # nano-dollars
    basis: str = "estimated"  # reported, partial, estimated, none or unpriced
    outcome: str = "interrupted"  # ok, cancelled, interrupted or a failure class
    detail: str = ""  # our own word on a failure, such as the timeout that ran out
    status: int = 0
    version: str = ""  # the model that the provider says answered
    first_token_ms: float | None = None
    duration_ms: float = 0.0
    user: str = ""  # the caller's end user
    tags: tuple[str, ...] = ()
    caller_key: str = ""  # an issued key's id, or "tenant/agent" for the one in the settings
    provider_request_id: str = ""  # what the provider's support asks for
    reply_id: str = ""  # in the reply, as the caller gets it
    items: tuple[Item, ...] = ()  # none where the token counts above, at the usual rates, are the whole bill
    tenant_id: str = ""  # if that is not its name; see core/tenancy.py


class Spender(Struct, frozen=True, gc=False):
    """Whom a call is charged to within its agent, in the caller's own words."""

    user: str = ""
    tags: tuple[str, ...] = ()


NOBODY = Spender()


class Skip(Struct, frozen=True, gc=False):
    """A model that was passed over without an attempt."""

    model: str
    reason: str
    detail: str = ""


class Fault(Struct, frozen=True, gc=False):
    """A model that failed a call, or that the call went round because it had been failing."""

    model: str
    provider: str
    cause: str  # the class of its last failure; or, if it was not `tried`, why it was out of use
    tried: bool
    own_keys: bool = False  # the tenant's, and not the platform's
    down_since: float = 0.0  # when the process took it out of use for this tenant, if it has
    extra_cost: int = 0  # nano-dollars: its failed attempts, and what the answer cost above its own price
    recovered: bool = False  # it then answered, on a retry or with another key


class Switch(Struct, frozen=True, gc=False, rename={"source": "from", "target": "to"}):
    """A change of role within one request."""

    source: str
    target: str
    reason: str


class ContractResult(Struct, frozen=True, gc=False):
    """The verdict on a reply."""

    mode: str  # observe or enforce
    passed: bool
    check: str = ""  # the one that failed
    detail: str = ""  # never quotes the reply


class GuardAction(Struct, frozen=True, gc=False):
    """What one guard did to a call. It never quotes the text."""

    guard: str
    action: str  # block, mask, observe or restrict; or `unavailable` for a guard that gave no verdict
    on: str = "request"  # or reply
    kinds: tuple[str, ...] = ()  # of what it found


class Trace(Struct, gc=False):
    """What became of one request, written when it has ended."""

    id: str
    started: float
    api: str
    tenant: str = ""
    agent: str = ""
    role: str = ""
    streamed: bool = False
    status: int = 0
    outcome: str = "ok"  # or the error's code, or "cancelled"
    model: str = ""  # the one that answered
    source: str = ""
    conversation: str = ""
    stage: str = ""
    category: str = ""
    attempt_count: int = 0
    fallbacks: int = 0
    cost: int = 0
    duration_ms: float = 0.0
    policy_digest: str = ""
    required: tuple[str, ...] = ()
    effort: str | None = None
    system_digest: str | None = None
    tools_digest: str | None = None
    chain: tuple[str, ...] = ()
    skipped: tuple[Skip, ...] = ()
    switches: tuple[Switch, ...] = ()
    adjusted: tuple[str, ...] = ()
    degraded: tuple[str, ...] = ()
    reason: str = ""  # why `auto` chose as it did
    contract: ContractResult | None = None
    replayed: bool = False
    replay_of: str = ""  # the request whose answer it repeats
    coverage: str = ""  # whether a second provider could have taken it, as `core/coverage.py` words it
    gaps: tuple[Skip, ...] = ()  # if none could: the models at other providers, and why not
    user: str = ""
    tags: tuple[str, ...] = ()
    caller_key: str = ""
    provider_request_ids: tuple[str, ...] = ()  # of its attempts
    reply_ids: tuple[str, ...] = ()  # of its attempts: the caller got one of them at most
    guards: tuple[GuardAction, ...] = ()
    cached_from: str = ""  # the request whose reply the reply cache gave it
    saved: int = 0  # nano-dollars: what that reply had cost
    tenant_id: str = ""  # of a hit or a call with faults, if that is not its tenant's name; see core/tenancy.py
    faults: tuple[Fault, ...] = ()
    own_keys: bool = False  # it was answered on one of the tenant's keys, and not the platform's
    results: CallResults = ()  # what it adds to measured quality; see records/results.py

    @property
    def person(self) -> str:
        """Who had signed in. A user that a key's caller merely names is not one."""
        return self.user if self.caller_key == SIGNED_IN else ""
