"""The words by which a request is found that have no column of their own, such as `skipped:gpt-5`."""

from gateway.core.coverage import COVERED, EXEMPT, UNAVAILABLE
from gateway.core.records import Trace
from gateway.records.codec import storable
from gateway.records.lists import listed

CACHED = "cached"
UNCOVERED = "uncovered"
OWN_KEYS = "own_keys"
# Each of these comes with a name.
FAILED = "failed"
SKIPPED = "skipped"
GUARD = "guard"

_NOT_UNCOVERED = frozenset(("", COVERED, EXEMPT, UNAVAILABLE))
_ONLY_UNCOVERED = listed((UNCOVERED,))
_NONE = listed(())


def mark(kind: str, name: str) -> str:
    return f"{kind}:{storable(name)}"


def marks_of(trace: Trace) -> str:
    """A trace's marks, as their column holds them. Every call comes here, so the usual ones return early."""
    is_uncovered = trace.coverage not in _NOT_UNCOVERED
    if not (trace.skipped or trace.faults or trace.guards or trace.cached_from or trace.own_keys):
        return _ONLY_UNCOVERED if is_uncovered else _NONE
    found = [mark(FAILED, fault.model) for fault in trace.faults if fault.tried]
    found += [mark(SKIPPED, skip.model) for skip in trace.skipped]
    found += [mark(GUARD, action.guard) for action in trace.guards]
    if trace.cached_from:
        found.append(CACHED)
    if trace.own_keys:
        found.append(OWN_KEYS)
    if is_uncovered:
        found.append(UNCOVERED)
    return listed(tuple(found))
