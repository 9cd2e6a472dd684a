"""Chooses how each request reaches its provider: as it is, in a cloud's envelope, or through litellm."""

from collections.abc import Coroutine, Iterable
from typing import Any

from gateway.core.model import Model
from gateway.providers.clouds import has_envelope
from gateway.upstream.clouds.upstream import CloudUpstream
from gateway.upstream.http.client import HttpClient
from gateway.upstream.interface import Reply, UpstreamRequest
from gateway.upstream.translated import LitellmUpstream, load


class Upstreams:
    """The Upstream for every provider."""

    def __init__(self) -> None:
        self._http = HttpClient()
        self._clouds = CloudUpstream(self._http)
        self._litellm = LitellmUpstream()

    async def prepare(self, models: Iterable[Model]) -> None:
        """Loads the libraries that these models need, and no others, so that no call has to wait for them."""
        served = {(model.provider, api) for model in models if model.enabled for api in model.apis}
        for provider, api in served:
            if api in provider.through_litellm:
                await load()
            elif has_envelope(provider.type, api):
                await self._clouds.load(provider.type)

    def send(self, request: UpstreamRequest) -> Coroutine[Any, Any, Reply]:
        provider = request.model.provider
        if request.api in provider.through_litellm:
            return self._litellm.send(request)
        if has_envelope(provider.type, request.api):
            return self._clouds.send(request)
        return self._http.send(request)

    async def close(self) -> None:
        await self._http.close()
        await self._litellm.close()
