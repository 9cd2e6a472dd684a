"""How long a provider asks to be left alone, in every spelling. Nonsense is no hint."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from gateway.failures.provider_error import ProviderError

_NUMBER = r"[0-9]{1,16}(?:\.[0-9]{1,16})?"
_UNIT = r"milliseconds?|ms|µs|us|seconds?|secs?|s|minutes?|mins?|m|hours?|h|days?|d"
_SECONDS_PER = {"ms": 1e-3, "mil": 1e-3, "µs": 1e-6, "us": 1e-6, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(rf"({_NUMBER}) ?({_UNIT})(?![a-z])")
_DURATION = rf"(?:{_PART.pattern} ?){{1,4}}"
_IN_PROSE = re.compile(rf"\b(?:(?:try again|retry|resets?) (?:in|after)|wait(?: for)?) (?:about |~)?({_DURATION})")

_EPOCH_SECONDS = 1e9  # a number past this is a moment and not a wait
_EPOCH_MILLISECONDS = 1e12

# For each limit: the word for it in an error message, the header with its reset, and that with what is left.
_LIMITS = (
    *(
        (word, f"x-ratelimit-reset-{word}s{period}", f"x-ratelimit-remaining-{word}s{period}")
        for word in ("token", "request")
        for period in ("", "-minute", "-day")
    ),
    *(
        (word, f"anthropic-ratelimit-{name}-reset", f"anthropic-ratelimit-{name}-remaining")
        for word in ("token", "request", "input token", "output token")
        for name in [word.replace(" ", "-") + "s"]
    ),
    *(
        ("limit", f"{prefix}-reset", f"{prefix}-remaining")
        for prefix in ("x-ratelimit", "ratelimit", "anthropic-ratelimit-unified")
    ),
)


def retry_after(headers: Mapping[str, str], error: ProviderError, now: float, *, rate_limited: bool) -> float | None:
    """Seconds from `now`. Reset headers come with every reply, so they count only when a limit was hit."""
    said = " ".join(error.messages).lower()
    for wait in _stated_waits(headers, error, said, now):
        if wait is not None:
            return wait
    if not rate_limited:
        return None
    wait = _reset(headers, said, now)
    return _reset(error.headers, said, now) if wait is None else wait


def _stated_waits(headers: Mapping[str, str], error: ProviderError, said: str, now: float) -> Iterator[float | None]:
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        yield _seconds(headers.get(name, "").strip() + "ms", now)
    for text in (headers.get("retry-after", ""), error.headers.get("retry-after", ""), *error.hints):
        yield _seconds(text, now)
    if found := _IN_PROSE.search(said):
        yield _seconds(found[1], now)


def _reset(headers: Mapping[str, str], said: str, now: float) -> float | None:
    """When the exhausted limit resets: one with nothing left, else one that the message names, else any in doubt."""
    empty, named, in_doubt = [], [], []
    for word, reset, remaining in _LIMITS:
        if (wait := _seconds(headers.get(reset, ""), now)) is None:
            continue
        left = headers.get(remaining)
        if left is None:
            in_doubt.append(wait)
        elif left.strip() == "0":
            empty.append(wait)
        # A call can need more tokens than are left, but never more than one request.
        if f"{word}s per" in said or (word == "token" and left is not None and "requests per" not in said):
            named.append(wait)
    return max(empty or named or in_doubt, default=None)


def _seconds(text: str, now: float) -> float | None:
    text = text[:100].strip()
    if re.fullmatch(_DURATION, text):
        parts = _PART.findall(text)
        return sum(float(count) * (_SECONDS_PER.get(unit[:3]) or _SECONDS_PER[unit[0]]) for count, unit in parts)
    moment: float | None
    if re.fullmatch(_NUMBER, text):
        number = float(text)
        if number < _EPOCH_SECONDS:
            return number
        moment = number / 1000 if number >= _EPOCH_MILLISECONDS else number
    else:
        moment = _moment(text) if text else None
    return moment - now if moment is not None and moment > now else None


def _moment(text: str) -> float | None:
    try:
        when = datetime.fromisoformat(text) if text[:4].isdigit() else parsedate_to_datetime(text)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
