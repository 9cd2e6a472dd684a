from math import inf

import pytest

from gateway.core.model import Model, Timeouts
from gateway.core.request import RequestFeatures
from gateway.policy.plan import Options
from gateway.proxy.timing import time_limits

CASES = {
    "defaults": (RequestFeatures(), Options(), Timeouts(), False, (5, 120, 120, 600, False)),
    "a stream": (RequestFeatures(streamed=True), Options(), Timeouts(), False, (5, 60, 120, 600, False)),
    "the last model": (RequestFeatures(streamed=True), Options(), Timeouts(), True, (5, inf, 120, 600, False)),
    "high effort": (RequestFeatures(effort="high"), Options(), Timeouts(), False, (5, 600, 600, 3000, True)),
    "what is written stands": (
        RequestFeatures(),
        Options(reply=9, effort="high"),
        Timeouts(),
        True,
        (5, 9, 600, 3000, True),
    ),
    "the model wins": (RequestFeatures(), Options(reply=9, total=20), Timeouts(reply=3), False, (5, 3, 120, 20, False)),
}


@pytest.mark.parametrize("case", CASES)
def test_limits(case):
    ask, options, timeouts, last, expected = CASES[case]
    limits = time_limits(ask, options, Model("m", None, "m", timeouts=timeouts), 0, last=last)
    assert (limits.connect, limits.first, limits.idle, limits.ends, limits.high_effort) == expected


@pytest.mark.parametrize(
    ("options", "last", "expected"),
    [
        (Options(), False, (300, 300)),
        (Options(), True, (inf, 300)),
        (Options(effort="high"), False, (600, 600)),
        (Options(first_token=5), False, (120, 300)),
        (Options(first_token=5, idle=10), True, (25, 10)),
    ],
)
def test_limits_once_thinking_has_begun(options, last, expected):
    limits = time_limits(RequestFeatures(streamed=True), options, Model("m", None, "m"), 0, last=last)
    assert (limits.first_thinking, limits.idle_thinking) == expected
