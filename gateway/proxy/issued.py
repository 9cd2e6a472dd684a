"""The ids that a provider's reply issues. Each becomes its tenant's before the caller has seen it."""

import asyncio
from contextlib import suppress
from time import perf_counter, time

from msgspec.structs import replace

from gateway.apis.issued_ids import FOUND_FILE, ITEM_MARKER, MARKERS, events_with, issued_ids
from gateway.apis.responses import items
from gateway.apis.shapes import as_object
from gateway.apis.sse import lf_only, parse_object
from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json, dumps_sized
from gateway.core.offload import LARGE, offload
from gateway.core.records import GuardAction
from gateway.filters.chain import FilterChain
from gateway.proxy.attempt import Attempt
from gateway.proxy.leaving import despite_hang_up
from gateway.proxy.outbound import stores
from gateway.proxy.result import Result
from gateway.proxy.route import RoutedRequest
from gateway.proxy.services import Services
from gateway.sessions.binding import Binding
from gateway.sessions.item_marks import item_mark

_STREAM_END = 8192  # bytes that are searched at each end of a stream that issues no ids midway


def watch_ids(services: Services, routed: RoutedRequest, attempt: Attempt, filters: FilterChain) -> None:
    """Has the ids in a live stream noted as they pass, so that one which never ends leaves none without an owner."""
    if routed.may_issue_ids or _is_marked(routed, b"".join(attempt.relay.held)):
        attempt.relay.watcher = _Issued(services, routed, attempt, filters.guarded())


async def keep_ids(services: Services, routed: RoutedRequest, result: Result) -> Result:
    """Notes the rest of a reply's ids, and returns once every node can know them. It raises nothing."""
    answer = result.rounds[-1].answer if result.rounds and result.error is None else None
    if answer is None:
        if result.stream_begun and isinstance(result.error, GatewayError):
            with suppress(asyncio.CancelledError):
                await services.provider_state.bindings.outbox.written()
        return result
    issued = answer.relay.watcher
    answer.relay.watcher = None  # the two refer to each other, and would wait for the collector
    if not isinstance(issued, _Issued):
        # A large reply is searched later, in a thread.
        if not (routed.names_reply or len(result.body) > LARGE or _is_marked(routed, result.body)):
            return result
        issued = _Issued(services, routed, answer, result.guards)
    waited = 0.0
    try:
        with suppress(asyncio.CancelledError):  # the call has been answered and paid for
            waited = await issued.end(result.body)
    except Exception as error:
        services.telemetry.crashed(error, routed.request.id)
    return replace(result, waited=result.waited + waited)


def _is_marked(routed: RoutedRequest, reply: bytes) -> bool:
    if routed.call.features.streamed and not routed.may_issue_ids and len(reply) > 2 * _STREAM_END:
        reply = reply[:_STREAM_END] + reply[-_STREAM_END:]
    for marker in MARKERS.get(routed.request.api.name, ()):  # noqa: SIM110 (every call comes through here)
        if marker.search(reply):
            return True
    return False


class _Issued:
    """Reads one reply, as the caller gets it, for its ids."""

    def __init__(
        self, services: Services, routed: RoutedRequest, attempt: Attempt, guarded: tuple[GuardAction, ...]
    ) -> None:
        self._restricted_by = tuple({each.guard for each in guarded if each.action == "restrict"})
        self._provider_state = services.provider_state
        self.kept = services.ledger.disk.synced
        self._routed = routed
        self._attempt = attempt
        self._api = routed.request.api
        self._held = routed.call.features.stores and stores(attempt.target, self._api)  # the reply and its items
        self._markers = MARKERS.get(self._api.name, ())
        if self._api.issues_items:
            self._markers += (ITEM_MARKER,)
        self._named = routed.references.ids if routed.references else ()
        self._seen: set[str] = set()
        self._new: dict[str, str] = {}  # the kind of each id that has yet to be noted
        self._items: dict[str, Json] = {}  # those that are done, by id
        self._read_already: bytes | None = None
        self._opens_something = False  # some id does

    def see(self, events: bytes) -> bool:
        """Takes a stream's events, and returns whether they may go out before the disk has synced."""
        if events is not self._read_already:
            self.read_ahead(events)
        # What the provider does not hold is of no use to another tenant, and can wait for the end.
        if self._new and self._opens_something:
            self._note()
            return False
        self._read_already = None
        return True

    def read_ahead(self, events: bytes) -> None:
        """Finds the ids in a stream's events, which are noted once those are seen. It may run in a thread."""
        if self._held and not self._seen:
            self._read_reply_id()
        for marker in self._markers:
            if marker.search(events):
                self._read_events(events)
                break
        self._read_already = events

    async def end(self, last: bytes) -> float:
        """Takes a whole reply, or the last bytes of a stream. Returns the seconds that it waited for the stores."""
        routed = self._routed
        features = routed.call.features
        size = max(len(last), self._attempt.relay.received_bytes)
        if size > LARGE:
            copies = await despite_hang_up(offload(size, self._read_last, last, size))
        else:
            copies = self._read_last(last, size)
        if routed.names_reply:
            self._read_reply_id()  # again, since only now are its tokens known
        if self._new:
            self._note()

        began = perf_counter()
        if copies:
            request = routed.request
            mark = item_mark(request.spender.user, request.conversation_name)
            await self._provider_state.keep_copies(request.agent, copies, mark)
        # An unstored response is not worth a wait: its ids only say which model wrote what.
        if self._seen and (self._opens_something or features.stores or not self._api.issues_items):
            await self._provider_state.bindings.outbox.written()
        return perf_counter() - began

    def _read_last(self, last: bytes, size: int) -> dict[str, bytes]:
        """Finds the last ids of a reply of this size, and returns the copies to keep of its items."""
        routed = self._routed
        streamed = routed.call.features.streamed
        if streamed:
            self._read_events(last)
        elif _is_marked(routed, last):
            self._read_document(parse_object(last))
        if self._api.issues_items and not self._items:
            reply = lf_only(last) if streamed else last
            for item in self._api.output_items(reply, streamed=streamed):
                self._read_item(item, done=True)
        if not (routed.call.features.stores and routed.route.plan.options.keep_items):
            return {}
        return {id: dumps_sized(item, size) for id, item in self._items.items()}

    def _read_events(self, events: bytes) -> None:
        for event in events_with(self._markers, events):
            kind = event.get("type")
            if kind in ("response.output_item.added", "response.output_item.done"):
                self._read_item(as_object(event.get("item")), done=kind == "response.output_item.done")
            self._read_document(event)

    def _read_document(self, document: Json) -> None:
        for kind, id in issued_ids(document):
            self._add(kind, id, opens_something=True)

    def _read_item(self, item: Json, *, done: bool) -> None:
        is_compaction = items.is_compaction(item)
        if is_compaction and not done:  # it is also known by its content, which is still to come
            return
        for id in items.names_of(item):
            self._add("compaction" if is_compaction else "item", id, opens_something=self._held or is_compaction)
        if done and (item_id := items.item_id(item)):
            self._items[item_id] = item

    def _read_reply_id(self) -> None:
        rewriter = self._attempt.relay.translation
        id = (rewriter and rewriter.response_id) or self._attempt.state.id
        if id and type(id) is str:
            self._add("reply", id, opens_something=self._held)

    def _add(self, kind: str, id: str, *, opens_something: bool) -> None:
        # A reply may repeat what its request names. That an id was let through does not make it the tenant's.
        if kind == "reply" or not (id in self._seen or id in self._named):
            self._seen.add(id)
            self._new[id] = kind
            self._opens_something |= opens_something

    def _note(self) -> None:
        by_kind = {kind: self._binding(kind) for kind in set(self._new.values())}
        self._provider_state.bindings.add({id: by_kind[kind] for id, kind in self._new.items()})
        self._new.clear()

    def _binding(self, kind: str) -> Binding:
        request = self._routed.request
        attempt = self._attempt
        model = attempt.target.model
        return Binding(
            kind="file" if kind == FOUND_FILE else kind,
            tenant=request.agent.owner,
            issued=time(),
            provider=model.provider.name,
            model=model.name,
            key=attempt.key.fingerprint,
            conversation=self._routed.call.conversation,
            held=self._held or kind not in ("reply", "item", "compaction"),
            tokens=attempt.record.input_tokens + attempt.record.output_tokens,
            agent=request.agent.name,
            found=kind == FOUND_FILE,
            restricted_by=self._restricted_by,
        )
