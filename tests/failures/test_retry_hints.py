"""How long a provider asks to be left alone."""

import json
import math
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.failures.classify import classify

NOW = 1_800_000_000  # 2027-01-15 08:00:00 UTC


def hint(headers=None, message="No.", status=429, **more):
    body = json.dumps({"error": {"message": message, **more}}).encode()
    return classify("", status, headers or {}, body, NOW).retry_after


@pytest.mark.parametrize(
    ("name", "value", "seconds"),
    [
        ("retry-after-ms", "250", 0.25),
        ("x-ms-retry-after-ms", "1500.5", 1.5005),
        ("retry-after", "0", 0),
        ("retry-after", " 1.5 ", 1.5),
        ("retry-after", "86400", 86400),
        ("retry-after", "Fri, 15 Jan 2027 08:00:30 GMT", 30),
        ("retry-after", "Fri Jan 15 08:00:30 2027", 30),
        ("x-ratelimit-reset-requests", "6ms", 0.006),
        ("x-ratelimit-reset-tokens", "2m59.56s", 179.56),
        ("x-ratelimit-reset-tokens", "1h0m2s", 3602),
        ("x-ratelimit-reset-tokens-minute", "11.4", 11.4),
        ("x-ratelimit-reset", "1800000045", 45),
        ("x-ratelimit-reset", "1800000045000", 45),
        ("anthropic-ratelimit-input-tokens-reset", "2027-01-15T08:01:00Z", 60),
        ("anthropic-ratelimit-requests-reset", "2027-01-15T09:01:00+01:00", 60),
    ],
)
def test_a_header_says_how_long(name, value, seconds):
    assert hint({name: value}) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please try again in 644ms.", 0.644),
        ("Please try again in 1m26.4s. Need more?", 86.4),
        ("Please retry in 14.100401724s.", 14.100401724),
        ("Please retry after 86400 seconds.", 86400),
        ("Please wait 2 minutes before retrying.", 120),
        ("Your quota will reset after 1h2m3s.", 3723),
    ],
)
def test_prose_says_how_long(message, seconds):
    assert hint(message=message) == pytest.approx(seconds)


def test_the_body_says_how_long():
    assert hint(details=[{"@type": "google.rpc.RetryInfo", "retryDelay": "5.5s"}]) == 5.5
    assert hint(metadata={"headers": {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1800000600000"}}) == 600


@pytest.mark.parametrize(
    "value",
    ["", "-5", "NaN", "inf", "1e400", "soon", "9" * 400, "٣", "1700000000", "Mon, 01 Jan 2001 00:00:00 GMT",
     "2027-13-45T00:00:00Z", "0001-01-01T00:00:00+23:00", "Fri, 15 Jan 99999 08:00:30 GMT"],
)  # fmt: skip
def test_nonsense_is_no_hint_and_hides_no_other(value):
    headers = dict.fromkeys(("retry-after", "retry-after-ms", "x-ratelimit-reset-tokens"), value)
    headers["retry-after-ms"] = f"-{value}"
    assert hint(headers) is None
    assert hint(headers, "Try again in 3s") == 3


def test_the_most_exact_hint_wins():
    assert hint({"retry-after-ms": "300", "retry-after": "1", "x-ratelimit-reset-tokens": "9s"}) == pytest.approx(0.3)
    assert hint({"x-ratelimit-reset-tokens": "9s"}, "Try again in 2s") == 2


@pytest.mark.parametrize(
    ("requests_left", "tokens_left", "message", "seconds"),
    [
        ("0", "500", "No.", 179),
        ("99", "0", "No.", 7),
        ("0", "0", "No.", 179),
        ("99", "63", "Rate limit reached on tokens per min", 7),
        ("99", "63", "No.", 7),
    ],
)
def test_the_reset_of_the_exhausted_limit_counts(requests_left, tokens_left, message, seconds):
    headers = {
        "x-ratelimit-reset-requests": "2m59s",
        "x-ratelimit-remaining-requests": requests_left,
        "x-ratelimit-reset-tokens": "7s",
        "x-ratelimit-remaining-tokens": tokens_left,
    }
    assert hint(headers, message) == seconds


def test_reset_headers_mean_nothing_unless_a_limit_was_hit():
    assert hint({"x-ratelimit-reset-tokens": "40ms"}, status=500) is None
    assert hint({"retry-after": "4"}, status=503) == 4


PIECES = st.sampled_from([*"0159.-+:, TZsmhe", "ms", "2027-01-15", "Jan", "GMT", "Fri", "08:00:30", "9" * 15, "nan"])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(PIECES, max_size=12).map("".join) | st.text(max_size=30))
def test_any_text_gives_a_real_wait_or_none(text):
    for wait in (
        hint({"retry-after": text}),
        hint({"retry-after-ms": text}),
        hint({"x-ratelimit-reset": text}),
        hint(message=f"try again in {text}", retryDelay=text),
    ):
        assert wait is None or 0 <= wait < math.inf


UNITS = {
    86400: ["d", " day", " days"],
    3600: ["h", " hour", " hours"],
    60: ["m", "min", " mins", " minute", " minutes"],
    1: ["s", " sec", " secs", " second", " seconds"],
    0.001: ["ms", " millisecond", " milliseconds"],
    0.000001: ["us", "µs"],
}
PARTS = st.sampled_from([(unit, seconds) for seconds, units in UNITS.items() for unit in units])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.tuples(st.decimals(0, 9999, places=2), PARTS), min_size=1, max_size=4), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(parts, gap):
    text = gap.join(f"{count.normalize():f}{unit}" for count, (unit, _) in parts)
    expected = pytest.approx(sum(float(count) * seconds for count, (_, seconds) in parts))
    assert hint({"x-ratelimit-reset-tokens": text}) == expected
    assert hint(retryDelay=text) == expected
    assert hint(message=f"Try again in {text}. Or pay 5 dollars.") == expected


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(-(10**6), 10**8), st.integers(-12 * 60, 14 * 60))
def test_a_moment_is_the_same_in_every_spelling_and_zone(ahead, offset):
    moment = datetime.fromtimestamp(NOW + ahead, timezone(timedelta(minutes=offset)))
    for text in (moment.isoformat(), format_datetime(moment), str(NOW + ahead), str((NOW + ahead) * 1000)):
        assert hint({"retry-after": text}) == (ahead if ahead > 0 else None)
