"""What each class of failure leads to. docs/failures.md is generated from this table."""

from typing import Literal

from msgspec import Struct

from gateway.core.failure import FailureClass

MAX_MODELS = 4  # tried in one call
MAX_RETRY_WAIT = 2.0  # a rate limit that clears sooner than this is waited out
MAX_COOLDOWN = 600.0


class Consequence(Struct, frozen=True):
    next_key: bool
    retry: bool
    next_model: Literal["yes", "if_listed", "no"]  # if_listed: in the role's `fallback_on`
    blame: Literal["model", "model_at_once", "key_and_model", "key", "nothing"]
    status: int | None  # when nothing answers; None passes on the provider's reply


CONSEQUENCES = {
    FailureClass.TIMEOUT: Consequence(False, False, "yes", "model", 504),
    FailureClass.SERVER_ERROR: Consequence(False, True, "yes", "model", 502),
    FailureClass.OVERLOADED: Consequence(False, True, "yes", "model", 503),
    FailureClass.RATE_LIMITED: Consequence(True, True, "yes", "key_and_model", 429),
    FailureClass.MODEL_UNAVAILABLE: Consequence(False, False, "yes", "model_at_once", 502),
    FailureClass.AUTH: Consequence(True, False, "if_listed", "key", 502),
    FailureClass.BILLING: Consequence(True, False, "if_listed", "key", 502),
    FailureClass.CONTEXT_OVERFLOW: Consequence(False, False, "if_listed", "nothing", None),
    FailureClass.BAD_REQUEST: Consequence(False, False, "no", "nothing", None),
    FailureClass.UNKNOWN: Consequence(False, False, "no", "nothing", None),
    FailureClass.CONTENT_REFUSAL: Consequence(False, False, "no", "nothing", None),
}


def falls_back(kind: FailureClass, fallback_on: frozenset[str]) -> bool:
    rule = CONSEQUENCES[kind].next_model
    return rule == "yes" or (rule == "if_listed" and kind in fallback_on)
