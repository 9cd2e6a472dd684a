"""The mark on a copy of an output item, by which it is found when its user or its conversation is forgotten.

A mark is the start of each name's digest. It follows the item's JSON, and its bits are written as spaces and tabs, so
that the copy is still that JSON to a node that knows nothing of marks.
"""

from collections.abc import Callable, Iterable

from gateway.records.erasures import Kind, digest_of

_BITS = 64  # of each digest
_AS_BLANKS = bytes.maketrans(b"01", b" \t")

MARK_BYTES = 2 * _BITS


def item_mark(user: str, conversation: str) -> bytes:
    """The mark for a call's items, or nothing if the call names nobody."""
    if not user and not conversation:
        return b""
    return _blanks(digest_of(user)) + _blanks(digest_of(conversation))


def mark_test(kind: Kind, digests: Iterable[str]) -> Callable[[bytes], bool]:
    """A test of a copy's last MARK_BYTES: whether it is of the name with these digests. A tenant's all pass."""
    forms = tuple(map(_blanks, digests))
    if kind == "user":
        return lambda mark: mark.startswith(forms)
    if kind == "conversation":
        return lambda mark: mark.endswith(forms)
    return lambda mark: True


def _blanks(digest: str) -> bytes:
    start = int(digest[: _BITS // 4], 16)
    return f"{start:0{_BITS}b}".encode().translate(_AS_BLANKS)
