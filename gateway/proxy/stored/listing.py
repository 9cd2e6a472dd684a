"""A list of a tenant's files.

A provider lists a whole account, so its pages cannot be a tenant's. The gateway reads them, keeps the files that the
tenant may see, and cuts its own pages from those. Reading the provider's list, and not one of its own, keeps it right
about files that have expired or were deleted elsewhere. One key that the tenant has to itself needs none of this,
unless it may hold files of people who once signed in, or of a deleted tenant.
"""

from heapq import merge
from http import HTTPStatus

import msgspec
from msgspec import Raw

from gateway.apis.files.openai import ListFiles
from gateway.apis.files.pages import File, Page, read_page
from gateway.context import RequestContext
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.jsontext import Json, dumps
from gateway.core.offload import offload
from gateway.proxy.run import Call
from gateway.proxy.services import Services
from gateway.proxy.stored import places
from gateway.records.database import unavailable
from gateway.routing.route import Target
from gateway.sessions.binding import Binding, stored_as

MOST_PAGES = 500  # of one key's list
_NO_FILES_HERE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)


class Listing:
    """A call for a list that has been routed."""

    def __init__(self, services: Services, request: RequestContext, api: ListFiles) -> None:
        self._selection = api.selection(request.body)
        routed = places.anywhere(services, request, api)
        if routed is None:
            raise GatewayError(400, "no_eligible_model", f"No provider serves {api.name}.")
        self.routed = routed
        self._api = api
        self._agent = request.agent
        self._bindings = services.provider_state.bindings
        self._sharing = services.provider_state.sharing(request.snapshot, is_open=services.is_open)
        self._listed = self._sharing.listed(request.agent.tenant)
        self._owned: dict[str, Binding] = {}
        self._found: dict[str, Raw] = {}  # by id, as the provider wrote each
        self._lists: list[list[File]] = []  # the same files, in a list for each key

    async def answer(self, call: Call) -> bytes:
        """The page that the caller asks for."""
        targets = places.each_key(self.routed.route.targets)
        if len(targets) == 1 and self._sharing.is_private(targets[0].keys[0]) and await self._is_sole_owner():
            return await places.ask(call, targets)
        shown = await self._bindings.files_of(self._agent.owner)
        tenant = self._agent.tenant
        self._owned = {id: each for id, each in shown.items() if not self._sharing.is_withheld(tenant, id, each)}
        await self._gather(call, targets)
        return dumps(await self._page())

    async def _is_sole_owner(self) -> bool:
        """Whether nobody else can have left files on the tenant's key."""
        others = await self._bindings.file_owners(but=self._agent.owner)
        return not any(self._sharing.may_share_files(self._agent.tenant, owner) for owner in others)

    async def _not_anothers(self, page: Page) -> set[str]:
        """The ids, as stored, of the files that the tenant may see on a page of a key that it has to itself."""
        ids = {file.id for file in page.data if stored_as(file.id) not in self._owned} - self._listed
        sightings = await self._bindings.find(self._agent.owner, ids, ids)
        if len(sightings) < len(ids):
            raise unavailable()
        kept = {id for id in ids if self._sharing.is_anothers(sightings[id])}
        return {stored_as(file.id) for file in page.data if file.id not in kept}

    async def _gather(self, call: Call, targets: list[Target]) -> None:
        """Reads each key's list. A key that is refused or has no such API is passed over, if it holds no known file."""
        holding = {(binding.provider, binding.key) for binding in self._owned.values()}
        refusals = []
        for target in targets:
            try:
                await self._read(call, target)
            except GatewayError as error:
                holds_files = (target.model.provider.name, target.keys[0].fingerprint) in holding
                if holds_files or places.last_status(call) not in _NO_FILES_HERE:
                    raise
                refusals.append(error)
        if len(refusals) == len(targets):
            raise refusals[0]

    async def _read(self, call: Call, target: Target) -> None:
        """Reads one key's list: on a shared key, only until all that the tenant could have there has been found."""
        provider = target.model.provider.name
        is_private = self._sharing.is_private(target.keys[0])
        sought = {id for id, binding in self._owned.items() if binding.provider == provider}
        sought.update(map(stored_as, self._listed))
        if self._selection.ids is not None:
            sought.intersection_update(map(stored_as, self._selection.ids))
        sought.difference_update(map(stored_as, self._found))
        files: list[File] = []
        self._lists.append(files)
        page = None
        for _ in range(MOST_PAGES):
            if not (is_private or sought):
                return
            page, written = await self._next_page(call, target, page)
            visible = await self._not_anothers(page) if is_private else sought
            for file, raw in zip(page.data, written, strict=True):
                if stored_as(file.id) in visible and file.id not in self._found:
                    files.append(file)
                    self._found[file.id] = raw.copy()  # a copy lets the page go
                    sought.discard(stored_as(file.id))
            if not (page.next_page or (page.has_more and page.data)):
                return
        raise _unusable(provider, f"has more than {MOST_PAGES} pages")

    async def _next_page(self, call: Call, target: Target, previous: Page | None) -> tuple[Page, list[Raw]]:
        body = self._api.asking_for_all(self.routed.request.body, previous)
        provider = target.model.provider.name
        try:
            reply = await places.ask(call, [target], body)
        except GatewayError as error:
            if previous is None:
                raise
            # Its words may quote the cursor, which is another tenant's file.
            raise _unusable(provider, f"broke off ({error.code})") from None
        call.attempts[-1].relay.held.clear()
        try:
            page, written = await offload(len(reply), read_page, reply)
        except msgspec.DecodeError:
            raise _unusable(provider, "cannot be read") from None
        if page == previous:
            raise _unusable(provider, "repeats a page")
        return page, written

    async def _page(self) -> Json:
        selection = self._selection
        newest_first = merge(*self._lists, key=lambda file: (file.created, self._made_at(file)), reverse=True)
        files = [file for file in newest_first if selection.ids is None or file.id in selection.ids]
        backwards = bool(selection.before)
        if selection.oldest_first != backwards:
            files.reverse()
        if cursor := selection.before or selection.after:
            files = await self._past(cursor, files, oldest_first=selection.oldest_first != backwards)
        shown = files[: selection.limit]
        if backwards:
            shown.reverse()
        return self._api.page({file.id: self._found[file.id] for file in shown}, has_more=len(files) > len(shown))

    async def _past(self, cursor: str, files: list[File], *, oldest_first: bool) -> list[File]:
        """The files that follow one, which the tenant may have deleted since it was listed."""
        for index, file in enumerate(files):
            if file.id == cursor:
                return files[index + 1 :]
        sighting = (await self._bindings.find(self._agent.owner, [cursor], [cursor])).get(cursor)
        gone = sighting and (sighting.owned or sighting.deleted)
        if not gone:
            raise invalid_request(
                f"The list cannot go on from {cursor[:80]!r}, which is not one of this tenant's files"
            )
        return [file for file in files if (self._made_at(file) > gone.issued) == oldest_first]

    def _made_at(self, file: File) -> float:
        """When a file was made, to less than the second that a provider gives if the gateway saw it."""
        binding = self._owned.get(stored_as(file.id))
        return binding.issued if binding else file.created


def _unusable(provider: str, fault: str) -> GatewayError:
    return GatewayError(502, "server_error", f"The list of files at {provider} {fault}.")
