"""A time limit that is cheap to start and to push back. On Python 3.11, `asyncio.timeout` makes system calls."""

import asyncio
from types import TracebackType


class Deadline:
    """Raises TimeoutError out of its `with` block at `when`, on the loop's clock."""

    def __init__(self, loop: asyncio.AbstractEventLoop, when: float) -> None:
        self.when = when
        self._loop = loop
        self._task = asyncio.current_task(loop)
        self._expired = False

    def __enter__(self) -> "Deadline":
        self._timer = self._loop.call_at(self.when, self._ring, self.when)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._timer.cancel()
        task, self._task = self._task, None  # its result may lead back here
        # If someone else has cancelled the task too, that outranks the limit.
        if self._expired and task and not task.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def move(self, when: float) -> None:
        sooner, self.when = when < self.when, when
        if sooner:
            self._timer.cancel()
            self.__enter__()

    def _ring(self, set_for: float) -> None:
        if self.when > set_for:
            self.__enter__()
        elif self._task is not None:
            self._expired = True
            self._task.cancel()
