"""Reads a JSON reply for an API whose servers differ in shape, and gives the caller the one that it expects."""

from collections.abc import Callable

from gateway.apis.base import Api, ReplyState
from gateway.apis.scanner import Scanner
from gateway.core.jsontext import Json, dumps_sized
from gateway.core.surrogates import unmask_surrogates


class Reshaper(Scanner):
    """Passes an answer through `reshape`, and on as the provider's own bytes if that changes nothing.

    The API's `observe_reply` leaves the parsed reply in `usage_report`. `reshape` returns a new document, or raises a
    ValueError if the reply does not answer this request.
    """

    def __init__(self, api: Api, state: ReplyState, reshape: Callable[[Json], Json]) -> None:
        super().__init__(api, state)
        self._reshape = reshape

    def finish(self) -> bytes:
        written = super().finish()
        reply = self.state.usage_report
        if not self._answered or reply is None:
            return written
        try:
            reshaped = self._reshape(reply)
        except ValueError:
            self._answered = False
            return b""
        return written if reshaped == reply else unmask_surrogates(dumps_sized(reshaped, len(written)))
