"""The loads that turn a feature on: guards, capture, the reply cache, idempotency keys and sign-in."""

from dataclasses import replace
from functools import partial

from benchmarks.histories import STAMP, never_seen
from benchmarks.loads import CORE, WIDE, agent, prose, small

KINDS = ["secrets", "card", "iban", "email"]
_CAPTURE = {"defaults": {"capture": "1h"}}
_CACHE = {"defaults": {"reply_cache": "1h"}}


def _guarded(action, **more):
    """The settings under which one guard looks for every built-in kind in every call."""
    return {"guards": {"all": {"detect": KINDS, "action": action, **more}}, "defaults": {"guards": ["all"]}}


def _question(api):
    return small(api) | {"messages": [{"role": "user", "content": f"What is the capital of country {STAMP}?"}]}


def _with_addresses(length, seed):
    return f" Write to person{seed}@example.com. {prose(length, seed)}"[:length]


def _with(settings, load, about):
    return replace(load, about=about, settings=settings)


_BLOCK = _guarded("block")
_BLOCK_REPLY = _guarded("block", on=["reply"])
_RESTRICT = _guarded("restrict", to={"requires": ["tools"]})

_SMALL = replace(CORE["small"], body=_question, unique=True)
_BURST = replace(CORE["burst"], body=_question, unique=True)
_AGENT = CORE["agent"]
_SENSITIVE = replace(_AGENT, body=partial(agent, text=_with_addresses))

LOADS = {
    "guard-small": _with(_BLOCK, _SMALL, "small calls, each new, in which a guard finds nothing"),
    "guard-agent": _with(_BLOCK, _AGENT, "the agent call, in which a guard finds nothing"),
    "guard-never-seen": _with(_BLOCK, replace(_AGENT, history=never_seen), "the same, but each history is new"),
    "observe-agent": _with(_guarded("observe"), _SENSITIVE, "the agent call, with an address in each tool result"),
    "restrict-agent": _with(_RESTRICT, _SENSITIVE, "the same, restricted"),
    "mask-agent": _with(_guarded("mask"), _SENSITIVE, "the same, masked"),
    "reply-guard-small": _with(_BLOCK_REPLY, _SMALL, "a small call whose reply is checked"),
    "reply-guard-burst": _with(_BLOCK_REPLY, _BURST, "500 events that are checked"),
    "capture-small": _with(_CAPTURE, _SMALL, "small calls, each new, captured"),
    "capture-agent": _with(_CAPTURE, _AGENT, "the agent call, captured"),
    "capture-burst": _with(_CAPTURE, _BURST, "500 events, captured"),
    "cache-hit": _with(_CACHE, replace(CORE["small"], cached=True), "a small call, from the reply cache"),
    "cache-miss": _with(_CACHE, _SMALL, "small calls, each new, put in the reply cache"),
    "cache-miss-agent": _with(_CACHE, _AGENT, "the agent call, put in the reply cache"),
    "cache-miss-burst": _with(_CACHE, _BURST, "500 events, put in the reply cache"),
    "keyed-small": replace(CORE["small"], about="small calls, each with an Idempotency-Key", keyed=True),
    "keyed-agent": replace(_AGENT, about="the agent call, with an Idempotency-Key", keyed=True),
    "keyed-cluster": replace(WIDE["cluster"], about="small calls with keys, on Redis and PostgreSQL", keyed=True),
    "tokens": replace(CORE["small"], about="small calls from 1,000 people with sign-in tokens", people=1000),
}
