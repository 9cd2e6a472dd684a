"""Every provider's way of reporting tokens, read into one Usage."""

from typing import Any

from gateway.apis.shapes import member
from gateway.core.money import Usage

_MAX_TOKENS = 1 << 31
_CHAT = ("prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details")
_RESPONSES = ("input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details")
# Each count's spellings, beside the totals or in their details. A provider that gives two gives the same in both.
_PARTS = {
    **dict.fromkeys(
        ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"), "cached"
    ),
    **dict.fromkeys(("cache_write_tokens", "cache_creation_input_tokens"), "cache_write"),
    "reasoning_tokens": "reasoning",
}


def _count(counts: Any, name: str) -> int:
    value = counts.get(name) if type(counts) is dict else None
    if (type(value) is int or type(value) is float) and 0 < value < _MAX_TOKENS:
        return int(value)
    return 0


def openai_usage(counts: Any, service_tier: Any = None) -> Usage | None:
    """The usage in chat's or Responses' counts. The cache counts are inside the input in both."""
    if type(counts) is not dict:
        return None
    sent, got, sent_details, got_details = _CHAT if "prompt_tokens" in counts else _RESPONSES
    usage = Usage(_count(counts, sent), _count(counts, got))
    _read_parts(usage, counts, counts.get(sent_details) or counts.get("prompt_token_details"), counts.get(got_details))
    if usage.cache_write:  # Claude's, as litellm gives it
        written = member(counts, sent_details, "cache_creation_token_details")
        usage.cache_write_1h = _count(written, "ephemeral_1h_input_tokens")
    unlisted = _count(counts, "total_tokens") - usage.input - usage.output
    if not usage.input and not usage.output:
        usage.input = unlisted
    elif unlisted > 0 and unlisted == _count(counts.get(sent_details), "audio_tokens") and not usage.reasoning:
        usage.input += unlisted  # Mistral leaves audio out of the prompt's count
    elif unlisted > 0:
        # xAI and Gemini bill reasoning as output, but count it only in the total.
        usage.output += unlisted
        usage.reasoning = usage.reasoning or unlisted
    if type(service_tier) is str:
        usage.service_tier = service_tier
    return usage if usage.input or usage.output else None


def _read_parts(usage: Usage, *holders: Any) -> None:
    """Fills in the counts that are parts of the input or the output."""
    for holder in holders:
        if type(holder) is dict:
            for name in holder:
                if name in _PARTS and holder[name] and (count := _count(holder, name)):
                    setattr(usage, _PARTS[name], count)


def chat_usage(usage: Usage) -> dict[str, Any]:
    """Usage as chat's counts, with cache writes as `openai_usage` reads them."""
    details: dict[str, Any] = {"cached_tokens": usage.cached}
    counts = {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
    if usage.cache_write:
        counts["cache_creation_input_tokens"] = usage.cache_write
    if usage.cache_write_1h:
        details["cache_creation_token_details"] = {"ephemeral_1h_input_tokens": usage.cache_write_1h}
    return counts


def anthropic_usage(counts: Any, earlier: Usage | None) -> Usage | None:
    """The usage in Anthropic's counts, over what an earlier event reported.

    They are cumulative, a later report may leave some out, and the cache counts are outside `input_tokens`.
    """
    if type(counts) is not dict:
        return earlier
    before = earlier or Usage()
    cached = _count(counts, "cache_read_input_tokens") or before.cached
    written = _count(counts, "cache_creation_input_tokens") or before.cache_write
    fresh = _count(counts, "input_tokens") or before.input - before.cached - before.cache_write
    tier = counts.get("service_tier")
    usage = Usage(
        input=fresh + cached + written,
        output=_count(counts, "output_tokens") or before.output,
        cached=cached,
        cache_write=written,
        cache_write_1h=_count(counts.get("cache_creation"), "ephemeral_1h_input_tokens") or before.cache_write_1h,
        reasoning=_count(counts.get("output_tokens_details"), "thinking_tokens") or before.reasoning,
        service_tier=tier if type(tier) is str else before.service_tier,
    )
    return usage if usage.input or usage.output else None
