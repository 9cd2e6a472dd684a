"""One call's content while the call runs. It only holds on to bytes: all work on them waits for `content`."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from gateway.apis.assembling import assembled
from gateway.apis.body import Body
from gateway.apis.forms import Form, Upload
from gateway.apis.splitting import UNOBSERVED
from gateway.core.json_steps import free_in_steps
from gateway.core.jsontext import MALFORMED, Pieces, dumps, dumps_sized, loads
from gateway.core.offload import LARGE
from gateway.core.records import AttemptRecord
from gateway.failures.redaction import redacted_text
from gateway.records.content import Capture, CapturedAttempt, Content

_ENTRY_BYTES = 1024  # what a recording is counted as besides its texts
_TEXTS = ("text/", "application/json", "application/x-subrip")


class _Sent(Struct):
    """One attempt."""

    record: AttemptRecord
    api: str
    body: Pieces
    secrets: list[str]
    error: bytes = b""


def written(body: Body, encoded: Pieces | None = None) -> Pieces:
    """A body as it is kept, given its `encoded` bytes if they are at hand. A form is kept without its files."""
    if isinstance(body, Form):
        return [dumps(_without_files(body.document()))]
    pieces = body.encode() if encoded is None else encoded
    if body.size > LARGE:
        return pieces
    # A copy, since msgspec leaves up to half as much again behind its bytes, which `len` would not count.
    return [bytes(memoryview(piece)) if type(piece) is bytes else piece for piece in pieces]


def _without_files(value: object) -> object:
    if isinstance(value, Upload):
        return {"filename": value.filename, "content_type": value.content_type, "bytes": len(value.content)}
    if isinstance(value, dict):
        return {name: _without_files(member) for name, member in value.items()}
    return list(map(_without_files, value)) if isinstance(value, list) else value


class Recording:
    """What a call asked, what each attempt was sent, and what the caller got."""

    def __init__(self, id: str, tenant: str, request: Pieces, on_change: Callable[["Recording"], None]) -> None:
        self.id = id
        self.tenant = tenant
        self.size = _ENTRY_BYTES + sum(map(len, request))
        self.capture: Capture | None = None  # once the call has ended
        self.streamed_so_far: Callable[[], list[bytes]] = list  # by a live stream, to the caller
        self._request = request
        self._attempts: dict[str, _Sent] = {}
        self._reply: list[bytes] = []
        self._content_type = ""
        self._is_file = False
        self._on_change = on_change
        self._dropped = False

    def sending(self, record: AttemptRecord, body: Body, encoded: Pieces, secrets: list[str]) -> None:
        """Notes an attempt, with the secrets that its provider might quote."""
        if not self._dropped:
            kept = list(written(body, encoded))
            self._attempts[record.id] = _Sent(record, body.api.name, kept, secrets)
            self._grow(sum(map(len, kept)))

    def failed(self, record: AttemptRecord, error: bytes) -> None:
        """Notes a provider's error."""
        if not self._dropped:
            self._attempts[record.id].error = error
            self._grow(len(error))

    def masked(self, request: Pieces) -> None:
        """Takes the request as a later guard has masked it. Attempts so far lose their bodies and errors."""
        if not self._dropped:
            self._request = request
            for sent in self._attempts.values():
                sent.body = [b"null"]
                sent.error = b""
            self.size = _ENTRY_BYTES
            self._grow(sum(map(len, request)))

    def end(self, capture: Capture, headers: Mapping[str, str], last: bytes, *, is_file: bool) -> None:
        """Notes how the call ended, with the last bytes that its caller got. Of audio or a file, only the type."""
        if not self._dropped:
            self.capture = capture
            self._content_type = headers.get("Content-Type", "text/event-stream")
            self._is_file = is_file or not self._content_type.startswith(_TEXTS)
            if not self._is_file:
                self._reply = [*self.streamed_so_far(), last]
            self.streamed_so_far = list
            self._grow(sum(map(len, self._reply)))

    def drop(self) -> None:
        """Lets go of all that it holds, and takes no more."""
        self._dropped = True
        self._request = []
        self._attempts = {}
        self._reply = []

    def content(self) -> Content | None:
        """What is to be stored of a call that has ended, unless it has been dropped. Meant for a thread."""
        assert self.capture is not None
        attempts = self._attempts.values()
        self.capture.attempts = list(map(_captured, attempts))
        sent = [b"".join(each.body) for each in attempts]
        content = Content(self.capture, b"".join(self._request), self._whole_reply(self.capture.api), sent)
        return None if self._dropped else content

    def _grow(self, more: int) -> None:
        self.size += more
        self._on_change(self)

    def _whole_reply(self, api: str) -> bytes:
        reply = b"".join(self._reply)
        if self._is_file:
            return dumps({"content_type": self._content_type})
        if not reply:
            return b""
        if self._content_type.startswith("text/event-stream"):
            return dumps_sized(assembled(api, reply), len(reply))
        try:
            free_in_steps(loads(reply, UNOBSERVED))
        except MALFORMED:
            return dumps(reply.decode(errors="replace"))
        return reply


def _captured(sent: _Sent) -> CapturedAttempt:
    record = sent.record
    error = redacted_text(sent.error, sent.secrets)
    return CapturedAttempt(record.id, record.model, sent.api, record.status, record.outcome, error)
