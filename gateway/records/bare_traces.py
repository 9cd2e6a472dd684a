"""Traces for the calls that a dead process never wrote one for, made from their attempts."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, select

from gateway.core.records import AttemptRecord, Trace, request_time
from gateway.records import schema
from gateway.records.codec import storable
from gateway.records.disk import Disk
from gateway.records.queries import attempts_of
from gateway.records.store import store_traces

_UNTRACED = "untraced"


def note_untraced(disk: Disk, directory: Path, ids: Collection[str]) -> None:
    """Notes the calls that are running, in a journal's directory, before it lets go of attempts that they have ended.

    Raises OSError.
    """
    if ids:
        draft = directory / f".{_UNTRACED}"
        draft.write_text(" ".join(ids))
        disk.spools.changed(draft.replace(directory / _UNTRACED), directory)
    else:
        (directory / _UNTRACED).unlink(missing_ok=True)


def read_untraced(directory: Path) -> set[str]:
    """The calls that a dead process last noted."""
    with suppress(FileNotFoundError):
        return set(map(storable, (directory / _UNTRACED).read_text(errors="replace").split()))
    return set()


def store_bare_traces(connection: Connection, ids: Sequence[str]) -> None:
    """Gives a trace to each of these calls that has none. All of its attempts must be stored."""
    column = schema.requests.c.id
    traced = set(connection.scalars(select(column).where(column.in_(ids))))
    calls = (attempts_of(connection, id) for id in ids if id not in traced)
    store_traces(connection, [_bare_trace(attempts) for attempts in calls if attempts], again=True)


def _bare_trace(attempts: list[AttemptRecord]) -> Trace:
    """What a call's attempts tell of it. They do not name its API or its route."""
    first = attempts[0]
    last = attempts[-1]
    started = request_time(first.request_id) or first.started
    answered = next((each.model for each in reversed(attempts) if each.outcome == "ok"), "")
    return Trace(
        id=first.request_id,
        started=started,
        api="",
        tenant=first.tenant,
        agent=first.agent,
        role=first.role,
        status=200 if answered else 0,
        outcome="ok" if answered else "interrupted",
        model=answered,
        attempt_count=len(attempts),
        fallbacks=sum(each.reason == "fallback" for each in attempts),
        cost=int(sum(each.cost for each in attempts)),
        duration_ms=round(max(last.started - started, 0.0) * 1000 + (last.duration_ms or 0), 1),
        user=first.user,
        tags=first.tags,
        caller_key=first.caller_key,
        provider_request_ids=tuple(each.provider_request_id for each in attempts if each.provider_request_id),
        reply_ids=tuple(each.reply_id for each in attempts if each.reply_id),
    )
