"""The log, on stdout: JSON lines, or readable ones on a terminal.

Nothing is buffered here. A line is written when it is logged, and `log_batch` writes many together.
"""

import logging
import os
import sys
from contextlib import suppress
from time import time
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

_ATOMIC_WRITE = 4096  # workers share one pipe, and a longer write to it can be interleaved

_encode = msgspec.json.Encoder(enc_hook=repr).encode


def _write(text: bytes | bytearray) -> None:
    with suppress(OSError):  # a full disk or a closed pipe must not fail calls
        while text:
            written = os.write(1, text)
            text = text[written:]


class _Stdout:
    """The logger behind structlog: one write for each line."""

    def msg(self, line: bytes) -> None:
        _write(line + b"\n")

    info = warning = error = msg


_console = structlog.dev.ConsoleRenderer(pad_event_to=12, sort_keys=False)
_stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)


def _as_json(_: Any, level: str, event: EventDict) -> bytes:
    event["level"] = level
    event["time"] = time()
    return _encode(event)


def _as_text(logger: Any, level: str, event: EventDict) -> bytes:
    shown = {name: value for name, value in event.items() if value not in ("", [])}
    shown["level"] = level
    return _console(logger, level, _stamp(logger, level, shown)).encode()


_render = _as_text if sys.stdout.isatty() else _as_json
structlog.configure(
    processors=[_render],
    wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    logger_factory=lambda *_: _Stdout(),
    cache_logger_on_first_use=True,
)
log: FilteringBoundLogger = structlog.get_logger().bind()


def log_batch(events: list[EventDict]) -> None:
    """Logs events at level info, in as few writes as workers cannot interleave. Each has its name under `event`."""
    pending = bytearray()
    for event in events:
        line = _render(None, "info", event)
        if len(pending) + len(line) >= _ATOMIC_WRITE:
            _write(pending)
            pending.clear()
        pending += line
        pending += b"\n"
    _write(pending)


class _LibraryHandler(logging.Handler):
    """Passes on libraries' warnings, without their text.

    Libraries quote what they choke on, which can be a header with a key, so only the kind of trouble is logged.
    """

    def emit(self, record: logging.LogRecord) -> None:
        error = ""
        if record.exc_info and record.exc_info[0]:
            error = record.exc_info[0].__name__
        log.warning("library_warning", logger=record.name, at=f"{record.module}:{record.lineno}", error=error)


def capture_library_logs() -> None:
    """Sends the standard library's logging to this log."""
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
