"""A call's time limits: the model's, else the role's, else the defaults."""

from math import inf

from msgspec import Struct

from gateway.core.model import Model
from gateway.core.request import RequestFeatures
from gateway.policy.plan import Options

CONNECT = 5.0
FIRST_TOKEN = 60.0
IDLE = 120.0
REPLY = 120.0
TOTAL = 600.0
_HIGH_EFFORTS = ("high", "xhigh", "max")
_HIGH_EFFORT_SCALE = 5  # times the defaults


class TimeLimits(Struct, frozen=True, gc=False):
    """The limits on one attempt, in seconds."""

    connect: float
    first: float  # to first content, or to the whole of an unstreamed reply
    idle: float
    first_thinking: float  # in place of those two, once a block of reasoning has opened
    idle_thinking: float
    ends: float  # the call's `total`, on the loop's clock
    high_effort: bool


def time_limits(
    features: RequestFeatures, options: Options, model: Model, began: float, *, last: bool = False
) -> TimeLimits:
    """The limits for a model. Giving up early on the `last` would gain nothing, so by default it has until `total`."""
    own = model.timeouts
    high_effort = (features.effort or options.effort) in _HIGH_EFFORTS
    scale = _HIGH_EFFORT_SCALE if high_effort else 1
    if features.streamed:
        first = own.first_token or options.first_token
        default = FIRST_TOKEN
    else:
        first = own.reply or options.reply
        default = REPLY
    first_thinking = (first or (inf if last else default)) * _HIGH_EFFORT_SCALE
    if not first:
        first = inf if last else default * scale
    set_idle = own.idle or options.idle
    idle = set_idle or IDLE * scale
    return TimeLimits(
        connect=own.connect or options.connect or CONNECT,
        first=first,
        idle=idle,
        first_thinking=max(first_thinking, idle),
        idle_thinking=set_idle or max(FIRST_TOKEN * _HIGH_EFFORT_SCALE, idle),
        ends=began + (own.total or options.total or TOTAL * scale),
        high_effort=high_effort,
    )
