"""The filter that runs a call's guards, and does what each says."""

from collections.abc import Iterable
from time import perf_counter

from msgspec import UNSET
from msgspec.structs import replace

from gateway.apis.body import Body, Part
from gateway.apis.litellm_fields import GUARD_HOLDERS, asked_guards, is_never_sent, no_such_guard
from gateway.context import RequestContext
from gateway.core.errors import NO_RETRY, GatewayError
from gateway.core.jsontext import dumps, loads
from gateway.core.offload import LARGE, offload
from gateway.core.records import GuardAction, Trace
from gateway.filters.base import Filter, ModelReply, Resources
from gateway.filters.guards.inspector import Document, Inspection
from gateway.filters.guards.names import Disguises, hides_names, recorded_names
from gateway.filters.guards.remote import NoVerdict
from gateway.filters.guards.replies import Reply
from gateway.filters.guards.restrictions import Restrictions, guards_in_reach, may_be_restricted
from gateway.filters.guards.strings import is_plain_key
from gateway.policy.guards import Guard
from gateway.sessions.references import References
from gateway.telemetry import log

MASKED = "masked"  # in X-Gateway-Adjusted
_WORDLESS_REPLIES = frozenset({"embeddings", "gemini_embed", "gemini_batch_embed", "speech", "moderations"})
_TOKEN_NUMBERS = "token_numbers"  # the kind that is reported of an input that no guard can read
_ODD_NAME = "\0name"  # the field of a part that is a top-level name, unlike any that an API has


class Guards(Filter):
    """Runs the guards of a call's role and layers, and those that it asks for by name."""

    needs_prompt = False

    def __init__(self, request: RequestContext, resources: Resources) -> None:
        super().__init__(request, resources)
        self._agent = request.agent
        self._id = request.id
        self._defined = request.snapshot.guards
        self._role = request.selection.plan.role if request.selection else ""
        self._restrictions = Restrictions(resources.bindings, request)
        self._guards: list[Guard] = []
        self._disguises = Disguises()

    @classmethod
    def applies(cls, request: RequestContext) -> bool:
        if request.options.guards or (request.snapshot.restricting and may_be_restricted(request)):
            return True
        return not GUARD_HOLDERS.isdisjoint(request.body.names) and bool(asked_guards(request.body))

    async def on_request(self, request: RequestContext) -> RequestContext:
        request = self._with_asked(request)
        self._choose(request)
        if request.snapshot.restricting and may_be_restricted(request):
            await self._recall_restrictions(request)
        request = await self._with_disguises(request)
        if _is_token_numbers(request.body):
            for guard in self._on("request"):
                await self._act_unread(guard)
        document: Document | None = None
        for guard in self._on("request"):
            if document is None:
                document = await _document_of(request.body)
            inspection = await self._apply(guard, document)
            if inspection.edited:
                body = await offload(request.body.size, _edited, request.body, document, inspection)
                request = replace(request, body=body)  # and the same plan, whose guards these are
                document = None
        return self._as_guarded(request)

    async def on_repeat(self, request: RequestContext) -> None:
        """Checks only the names of a call that has been given an earlier one's answer."""
        try:
            self._choose(self._with_asked(request))
            await self._with_disguises(request)
        except GatewayError:
            self._disguises.add(recorded_names(request))

    async def on_references(self, request: RequestContext, references: References) -> tuple[RequestContext, References]:
        for name in references.restricted_by:
            if name in request.snapshot.restricting:
                await self._restrict(self._defined[name], "request", ())
        if not references.copies:
            return self._as_guarded(request), references
        for guard in self._on("request"):
            field = request.api.input_field
            parts = [Part(field, index, dumps(copy)) for index, copy in references.copies.items()]
            inspection = await self._apply(guard, Document.of(parts, request.api.text_fields, masked=False))
            indexes = list(references.copies)
            edited = {indexes[at]: value for at, value in inspection.edited.items()}
            references = replace(references, copies=references.copies | edited)
        return self._as_guarded(request), references

    async def on_result(self, reply: ModelReply) -> None:
        if not self.holds_reply:
            return
        size = len(reply.content)
        streamed = reply.request.body.features.streamed
        whole = await offload(size, lambda: Reply(reply.content, streamed=streamed))
        is_masked = False
        for guard in self._on("reply"):
            inspection = await self._apply(guard, await offload(size, whole.document))
            if inspection.edited:
                await offload(size, whole.edit, inspection.edited)
                is_masked = True
        if is_masked:
            reply.replace(await offload(size, whole.written))
        if size > LARGE:
            await offload(size, whole.free)

    def on_trace(self, trace: Trace) -> None:
        trace.role = trace.role or self._role  # a call that was blocked has no route to say
        self._disguises.on_trace(trace)

    def _with_asked(self, request: RequestContext) -> RequestContext:
        """The request with the guards that its body asks for among its options."""
        asked = asked_guards(request.body)
        if unknown := [name for name in asked if name not in self._defined]:
            raise no_such_guard(unknown)
        if not asked:
            return request
        names = tuple(sorted({*asked, *request.options.guards}))
        return replace(request, options=replace(request.options, guards=names))

    def _choose(self, request: RequestContext) -> None:
        """Puts the call's guards in order, and holds its reply if one of them checks replies."""
        for name in request.options.guards:
            if name not in self._defined:  # a stored policy names it still
                self._note(name, "unavailable", "request")
                raise _unavailable(name, "is no longer in the settings file")
        self._guards = sorted((self._defined[name] for name in request.options.guards), key=_running_order)
        api = request.api
        has_words = api.billed and api.name not in _WORDLESS_REPLIES
        self.holds_reply = has_words and any("reply" in guard.settings.on for guard in self._guards)
        self.reads_reply = self.holds_reply

    def _on(self, phase: str) -> list[Guard]:
        return [guard for guard in self._guards if phase in guard.settings.on]

    async def _with_disguises(self, request: RequestContext) -> RequestContext:
        """The request with a digest for each name that it would record, and that a guard would mask or block.

        They are checked apart and first, since a blocked call is recorded too.
        """
        guards = list(filter(hides_names, self._guards))
        names = recorded_names(request) if guards else []
        for guard in guards:
            names = [name for name in names if name not in self._disguises.by_name]
            if not names:
                break
            parts = [Part("user", None, dumps(name)) for name in names]
            document = Document.of(parts, text_fields=(), masked=request.body.masked)
            try:
                found = (await self._inspect(guard, document)).found_in
            except GatewayError:
                self._disguises.add(names)
                raise
            self._disguises.add(names[index] for index in found)
        self.has_checked_names = request.selection is not None  # with no plan, its guards are not known
        return self._disguises.on_request(request)

    async def _recall_restrictions(self, request: RequestContext) -> None:
        """Applies the restrictions that earlier calls of this conversation were given."""
        began = perf_counter()
        marked = await self._restrictions.recall(request.snapshot.restricting)
        for name in request.snapshot.restricting:
            is_marked = marked.get(name)
            if is_marked is None:  # the database is away
                is_marked = self._defined[name].settings.on_error != "allow" and name in guards_in_reach(request)
            if is_marked:
                self._note(name, "restrict", "request")
        self.waited += perf_counter() - began

    async def _inspect(self, guard: Guard, document: Document) -> Inspection:
        """What one guard finds. Raises a GatewayError if it has no verdict, and the call cannot go on without."""
        began = perf_counter()
        try:
            inspection = await self.resources.guards.inspect(guard, document, self._agent.tenant, self._agent.tenant_id)
        except NoVerdict as error:
            self.waited += perf_counter() - began
            self._fail(guard, document.on, str(error))
            return Inspection()
        self.waited += inspection.waited
        return inspection

    async def _apply(self, guard: Guard, document: Document) -> Inspection:
        """Runs one guard, and notes what it does. Raises a GatewayError if the call must end."""
        inspection = await self._inspect(guard, document)
        if not inspection.kinds:
            return inspection
        action = guard.settings.action
        if action == "restrict":
            await self._restrict(guard, document.on, inspection.kinds)
        else:
            self._note(guard.name, action, document.on, inspection.kinds)
        if action == "block":
            raise _blocked(guard.name, document.on, inspection.kinds)
        return inspection

    async def _act_unread(self, guard: Guard) -> None:
        """Does the safe thing with an input of token numbers, which may spell anything."""
        action = guard.settings.action
        if action == "observe" or guard.settings.on_error == "allow":
            self._note(guard.name, "unavailable", "request")
        elif action == "restrict":
            await self._restrict(guard, "request", (_TOKEN_NUMBERS,))
        else:
            self._note(guard.name, "block", "request", (_TOKEN_NUMBERS,))
            raise _blocked(guard.name, "request", (_TOKEN_NUMBERS,))

    async def _restrict(self, guard: Guard, on: str, kinds: tuple[str, ...]) -> None:
        self._note(guard.name, "restrict", on, kinds)
        began = perf_counter()
        is_kept = await self._restrictions.add(guard.name)
        self.waited += perf_counter() - began
        if not is_kept:
            self._fail(guard, on, "the database is away")

    def _fail(self, guard: Guard, on: str, cause: str) -> None:
        """Records that a guard could not do its work, and ends the call unless its `on_error` is `allow`."""
        self._note(guard.name, "unavailable", on)
        log.warning("guard_unavailable", id=self._id, guard=guard.name, cause=cause)
        if guard.settings.on_error != "allow":
            raise _unavailable(guard.name, f"could not check the {on}. Try again shortly")

    def _note(self, guard: str, action: str, on: str, kinds: Iterable[str] = ()) -> None:
        """Records what a guard did, together with the same from earlier in the call."""
        same = [each for each in self.guarded if (each.guard, each.action, each.on) == (guard, action, on)]
        every_kind = {*kinds, *(kind for each in same for kind in each.kinds)}
        others = (each for each in self.guarded if each not in same)
        self.guarded = (*others, GuardAction(guard, action, on, tuple(sorted(every_kind))))

    def _as_guarded(self, request: RequestContext) -> RequestContext:
        """The request with the constraints and the note that follow from what guards have done so far."""
        for each in self.guarded:
            if each.action == "restrict":
                request = request.narrowed(self._defined[each.guard].to)
            elif each.action == "mask" and MASKED not in request.adjusted:
                request = replace(request, adjusted=(*request.adjusted, MASKED))
        return request


def _running_order(guard: Guard) -> tuple[int, bool, str]:
    """A guard's place in the order, which no layer can change.

    The gateway's own come first, and of those the masks last, so that all of them see the text as it came. Of the
    others the masks come first, so that no service is sent what is to be masked.
    """
    masks = guard.settings.action == "mask"
    if guard.is_local:
        return 0, masks, guard.name
    return 1, not masks, guard.name


def _is_token_numbers(body: Body) -> bool:
    """Whether the input is text that the caller has already turned into tokens."""
    turns = body.turns
    return body.features.same_model and turns is not None and turns.count > 0 and type(turns[0]) in (int, list)


async def _document_of(body: Body) -> Document:
    """The fields of a body that may be sent, and the names of those that are not the protocol's."""
    sent = [name for name in body.names if not is_never_sent(name)]
    parts = await offload(body.size, body.parts, sent)
    parts += [Part(_ODD_NAME, None, dumps(name)) for name in sent if not is_plain_key(name)]
    return Document(parts, body.size, body.api.text_fields, body.masked)


def _edited(body: Body, document: Document, inspection: Inspection) -> Body:
    """A body with a guard's changes. A field whose own name is masked is left out."""
    edited = {document.parts[index]: value for index, value in inspection.edited.items()}
    left_out = {loads(part.written): UNSET for part in edited if part.field == _ODD_NAME}
    body = body.with_parts({part: value for part, value in edited.items() if part.field != _ODD_NAME})
    return body.edited(left_out) if left_out else body


def _blocked(guard: str, on: str, kinds: tuple[str, ...]) -> GatewayError:
    if on == "reply":
        outcome = "It was withheld."
    elif kinds == (_TOKEN_NUMBERS,):
        outcome = "It cannot read those, so send text. In LangChain, set `check_embedding_ctx_length=False`."
    else:
        outcome = "The call was not sent. Take that out, and send it again."
    message = f"The guard {guard!r} found {', '.join(kinds)} in the {on}. {outcome}"
    return GatewayError(400, "guard_blocked", message, headers=NO_RETRY, details={"guard": guard, "kinds": kinds})


def _unavailable(guard: str, problem: str) -> GatewayError:
    message = f"The guard {guard!r} {problem}."
    return GatewayError(503, "guard_unavailable", message, headers={"Retry-After": "1"}, details={"guard": guard})
