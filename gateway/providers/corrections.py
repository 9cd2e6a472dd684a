"""What litellm's catalogue lacks or has wrong. The prices are those that genai-prices 0.4.2 gives."""

import re
from datetime import UTC, date, datetime

from gateway.core.jsontext import Json

CHECKED = datetime(2027, 1, 2, tzinfo=UTC)  # when the starter models' prices were last compared with other sources

# By the names of entries: flags that are wrong. The first three kinds of call were recorded being answered.
_FLAGS = {
    re.compile(r"(deepseek/)?deepseek-reasoner"): {"supports_function_calling": True},
    re.compile(r"azure_ai/grok-4-(1-)?fast-.*"): {"supports_vision": True},
    re.compile(r"perplexity/sonar(-pro|-reasoning(-pro)?|-deep-research)?"): {"supports_response_schema": True},
    # A few entries grant a level that the same models' other entries deny.
    re.compile(r"azure(_ai)?/(.*/)?gpt-5\.[14](-[\d-]+)?|jp\.anthropic\.claude-opus-4-7"): {
        "supports_minimal_reasoning_effort": False
    },
}

# By the names of entries: the introductory input price, and with it every token's, that Google doubled.
_INTRODUCTORY = {
    re.compile(r"(gemini/|vertex_ai/)?gemini-(3\.[678]-flash|flash-latest)"): 7.5e-07,
    re.compile(r"(gemini/|vertex_ai/)?gemini-robotics-er-2(-streaming)?-preview"): 1e-06,
}
_DOUBLED_AT = "2027-01-01"

# China's public holidays, each from its first day to its last. The State Council names a year's in the November before.
_CHINAS_HOLIDAYS = (
    ("2027-01-01", "2027-01-03"),
    ("2027-02-05", "2027-02-13"),
    ("2027-04-03", "2027-04-05"),
    ("2027-05-01", "2027-05-05"),
    ("2027-06-09", "2027-06-09"),
    ("2027-09-15", "2027-09-15"),
    ("2027-10-01", "2027-10-07"),
)

# Retired names that the provider answers, and bills, as another model.
REROUTED = {"gemini/gemini-2.5-pro": "gemini/gemini-3.8-flash"}

# Entries for a tool's fee, or for a model that only other servers run behind this provider's API.
NOT_MODELS = frozenset({"openai/container", "azure/container", "openai/Qwen/Qwen3-ASR-1.7B"})


def _chat(provider: str, window: int, input: float, output: float, **more: float) -> Json:
    return {
        "litellm_provider": provider,
        "mode": "chat",
        "max_input_tokens": window,
        "input_cost_per_token": input,
        "output_cost_per_token": output,
        **more,
    }


# Models that are still served. Groq keeps its three for customers with a contract.
MISSING: dict[str, Json] = {
    "zai/glm-4.6v": _chat("zai", 128_000, 3e-07, 9e-07, cache_read_input_token_cost=5e-08),
    "groq/llama-3.3-70b-versatile": _chat("groq", 131_072, 5.9e-07, 7.9e-07),
    "groq/qwen/qwen3-32b": _chat("groq", 131_072, 2.9e-07, 5.9e-07),
    "groq/meta-llama/llama-4-scout-17b-16e-instruct": _chat("groq", 131_072, 1.1e-07, 3.4e-07),
    # xAI has answered and billed these as Grok 4.3 since 2026-05-15.
    **{
        f"xai/grok-{version}-fast-{kind}": {"alias_of": "xai/grok-4.3"}
        for version in ("4", "4-1")
        for kind in ("reasoning", "non-reasoning")
    },
}


def off_peak_days(entry: Json) -> list[date]:
    """The days that are off-peak from start to end. DeepSeek's peak hours fall on the same date in China and in UTC."""
    if entry.get("litellm_provider") != "deepseek":
        return []
    spans = ([date.fromisoformat(day).toordinal() for day in holiday] for holiday in _CHINAS_HOLIDAYS)
    return [date.fromordinal(day) for first, last in spans for day in range(first, last + 1)]


def corrected(name: str, entry: Json) -> Json:
    """An entry with its faults put right. One that has newer prices, or a schedule of its own, keeps them."""
    for names, flags in _FLAGS.items():
        if names.fullmatch(name):
            entry = entry | flags
    for names, introductory in _INTRODUCTORY.items():
        if names.fullmatch(name) and entry.get("input_cost_per_token") == introductory:
            doubled = {field: 2 * usd for field, usd in entry.items() if "cost" in field and "token" in field}
            entry = {"scheduled_pricing": [doubled | {"effective_at": _DOUBLED_AT}]} | entry
    return entry
