"""The errors that the gateway answers with."""

from collections.abc import Mapping
from typing import Any


class GatewayError(Exception):
    """The gateway's own error. The message is shown to the caller and says what to do."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = dict(headers or {})
        self.details = dict(details or {})  # more members for the reply's `error` object


class StoreUnavailable(GatewayError):
    """The database or Redis cannot be reached. Work that can do without it catches this."""


class BudgetError(GatewayError):
    """A budget does not cover an attempt. A free model may still serve the call."""
