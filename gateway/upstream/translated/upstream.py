"""The Upstream for providers that only litellm knows how to address: Bedrock, Vertex, Cloudflare's Clef and others."""

from gateway.upstream.http.client import HttpClient
from gateway.upstream.interface import Reply, UpstreamRequest
from gateway.upstream.translated.loader import load


class LitellmUpstream:
    def __init__(self) -> None:
        self._http: HttpClient | None = None

    async def send(self, request: UpstreamRequest) -> Reply:
        await load()
        from gateway.upstream.translated.calls import LitellmReply

        self._http = self._http or HttpClient()
        return await LitellmReply(request, self._http).opened()

    async def close(self) -> None:
        if self._http:
            await self._http.close()
