"""A call's five time limits: the model's, else the role's, else the defaults."""

from math import inf

from msgspec import Struct

from gateway.core.model import Model
from gateway.core.request import RequestFeatures
from gateway.policy.plan import Options

CONNECT, FIRST_TOKEN, IDLE, REPLY, TOTAL = 5.0, 60.0, 120.0, 120.0, 600.0
_PATIENCE = dict.fromkeys(("high", "xhigh", "max"), 5)  # times the defaults, by reasoning effort


class TimeLimits(Struct, gc=False):
    connect: float
    first: float  # to first content, or to the whole of an unstreamed reply
    idle: float
    ends: float  # the call's `total`, on the loop's clock
    patient: bool  # high reasoning effort


def time_limits(
    features: RequestFeatures, options: Options, model: Model, began: float, *, last: bool = False
) -> TimeLimits:
    """With no model after the `last`, giving up on it early would gain nothing."""
    own, scale = model.timeouts, _PATIENCE.get(features.effort or options.effort or "", 1)
    if features.streamed:
        first, default = own.first_token or options.first_token, FIRST_TOKEN
    else:
        first, default = own.reply or options.reply, REPLY
    return TimeLimits(
        own.connect or options.connect or CONNECT,
        first or (inf if last else default * scale),
        own.idle or options.idle or IDLE * scale,
        began + (own.total or options.total or TOTAL * scale),
        scale > 1,
    )
