"""An issuer's signing keys.

They are downloaded every minute, and sooner when a token has a signature that none of them made. The last good ones
serve for as long as the issuer is away, and a copy on disk carries them over a restart.
"""

import asyncio
from contextlib import suppress
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import aiohttp
import structlog
from joserfc import jwk
from joserfc.errors import JoseError
from msgspec import Struct, json

from gateway.core.files import replace_file
from gateway.core.jsontext import MALFORMED
from gateway.identity.discovery import Discovery, insecure_address
from gateway.providers.proxies import ambient_proxy
from gateway.settings.addresses import is_secure

T = TypeVar("T")
log = structlog.get_logger()

REFRESH_EVERY = 60.0  # seconds
LEAST_PAUSE = 5.0  # between the downloads that tokens cause, and after one that failed
DOWNLOAD_WITHIN = 5.0
MOST_WAITING = 1000  # tokens, for the next download
_MOST_BYTES = 1024 * 1024


class _KeySet(Struct):
    keys: list[dict[str, Any]]


class _Published(Struct):
    """All that is downloaded from an issuer."""

    discovery: Discovery
    key_set: _KeySet


class _Unusable(Exception):
    """What is wrong with an issuer's answer, in our own words."""


class Issuer:
    """One identity provider, as it was last seen."""

    def __init__(self, url: str, copy: Path) -> None:
        self.url = url
        self.keys: tuple[jwk.Key, ...] = ()  # replaced only when they change
        self.problem = ""  # why the last download failed, if it did
        self._published: _Published | None = None
        self._copy = copy
        self._download: asyncio.Task[None] | None = None
        # These three are monotonic times.
        self._due = -inf  # of the next periodic download
        self._last_on_demand = -inf  # when a token last caused one
        self._current_as_of = -inf  # when the last download to end began
        self._waiting = 0
        with suppress(OSError, _Unusable, *MALFORMED):
            self._use(json.decode(copy.read_bytes(), type=_Published))

    @property
    def discovery(self) -> Discovery | None:
        return self._published.discovery if self._published else None

    async def keep_current(self) -> None:
        """Downloads the keys if that is due."""
        if monotonic() >= self._due:
            await self._join_download()

    async def catch_up(self) -> None:
        """Downloads the keys now, unless that was just asked for. Whoever asks meanwhile shares the download."""
        if self._download is None:
            if monotonic() < self._last_on_demand + LEAST_PAUSE:
                return
            self._last_on_demand = monotonic()
        await self._join_download()

    async def wait_for_download(self, since: float) -> bool:
        """Waits for the end of a download that began after a monotonic time. Returns False if too many wait already."""
        if self._current_as_of < since and self._waiting >= MOST_WAITING:
            return False
        self._waiting += 1
        try:
            while self._current_as_of < since:
                if self._download is None:
                    await asyncio.sleep(self._last_on_demand + LEAST_PAUSE - monotonic())
                await self.catch_up()
        finally:
            self._waiting -= 1
        return True

    async def _join_download(self) -> None:
        """Waits for the download that is under way, having started one if there is none."""
        if self._download is None:
            self._download = asyncio.create_task(self._refresh())
        await asyncio.shield(self._download)  # a caller may hang up

    async def _refresh(self) -> None:
        problem = ""
        began = monotonic()
        try:
            async with asyncio.timeout(DOWNLOAD_WITHIN):
                published = await self._fetch()
            if published != self._published:
                self._use(published)
                await self._save(published)
        except _Unusable as error:
            problem = str(error)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            problem = f"it cannot be reached ({type(error).__name__})"
        finally:
            self._download = None
            self._current_as_of = began
        self._due = monotonic() + (LEAST_PAUSE if problem else REFRESH_EVERY)
        if problem and problem != self.problem:
            log.warning("issuer_unavailable", issuer=self.url, problem=problem, keys_in_use=len(self.keys))
        elif self.problem and not problem:
            log.info("issuer_available", issuer=self.url)
        self.problem = problem

    async def _fetch(self) -> _Published:
        async with aiohttp.ClientSession() as session:
            address = f"{self.url.rstrip('/')}/.well-known/openid-configuration"
            discovery = await _get(session, address, Discovery, "discovery document")
            self._check(discovery)
            return _Published(discovery, await _get(session, discovery.jwks_uri, _KeySet, "key set"))

    def _check(self, discovery: Discovery) -> None:
        """Raises _Unusable for a document that is another issuer's, or that names an insecure address."""
        if discovery.issuer != self.url:
            raise _Unusable(f"it calls itself {discovery.issuer[:200]!r}, which `oidc.issuer` must equal")
        if name := insecure_address(discovery):
            raise _Unusable(f"its {name} is not an https URL")

    def _use(self, published: _Published) -> None:
        self._check(published.discovery)  # the copy on disk may be another issuer's
        keys = tuple(filter(None, map(_signing_key, published.key_set.keys)))
        if not keys:
            raise _Unusable("its key set has no public key for signatures")
        self.keys = keys
        self._published = published

    async def _save(self, published: _Published) -> None:
        try:
            await asyncio.to_thread(replace_file, self._copy, json.encode(published))
        except OSError as error:
            log.warning("issuer_keys_not_saved", error=type(error).__name__)


async def _get(session: aiohttp.ClientSession, url: str, shape: type[T], name: str) -> T:
    async with session.get(url, proxy=ambient_proxy(url)) as reply:
        if reply.status != 200:
            raise _Unusable(f"it answers {reply.status} for its {name}")
        if not all(is_secure(str(step.url)) for step in (*reply.history, reply)):
            raise _Unusable(f"it redirects its {name} away from https")
        content = bytearray()
        async for part in reply.content.iter_any():
            content += part
            if len(content) > _MOST_BYTES:
                raise _Unusable(f"its {name} is too large")
    try:
        return json.decode(content, type=shape)
    except MALFORMED:
        raise _Unusable(f"its {name} cannot be read") from None


def _signing_key(written: dict[str, Any]) -> jwk.Key | None:
    """A public key for signatures, or None. One of a kind that we do not know must not cost us the others."""
    if written.get("kty") in ("RSA", "EC", "OKP") and written.get("use", "sig") == "sig":
        with suppress(JoseError, ValueError, TypeError, KeyError):
            return jwk.import_key(written)
    return None
