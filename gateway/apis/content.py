"""The questions about a request that take reading all of it, each answered once and only when asked."""

from gateway.apis.body import Body
from gateway.apis.portability import lost
from gateway.core.jsontext import windows


class BodyContent:
    def __init__(self, api: str, body: Body) -> None:
        self._api = api
        self._body = body
        self._losses: dict[str, str | None] = {}
        self._padding: int | None = None

    def lost_in(self, api: str) -> str | None:
        if api not in self._losses:
            self._losses[api] = lost(self._api, api, self._body.data)
        return self._losses[api]

    def padding(self) -> int:
        if self._padding is None:
            compact = (window for piece in self._body.encode_other(self._body.data) for window in windows(bytes(piece)))
            # Each `\u` escape is six bytes for a character of two or so.
            self._padding = self._body.size - sum(len(window) - 4 * window.count(b"\\u") for window in compact)
        return self._padding
