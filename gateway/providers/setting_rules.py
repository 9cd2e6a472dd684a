"""What providers and families of models are particular about in a request's settings. Later rules win."""

import re

from gateway.providers.rules import rule

# Hints that OpenAI's clients send by default, or nearly so. An answer is as good without them.
_CACHE_HINTS = ("prompt_cache_key", "prompt_cache_retention", "safety_identifier")
_CHAT_HINTS = ("store", "metadata", "verbosity", *_CACHE_HINTS)
_ENCRYPTED_REASONING = "include.reasoning.encrypted_content"

# Servers that copied OpenAI's API before it had `max_completion_tokens`.
_CLASSIC = ("cloudflare", "deepseek", "moonshot", "together", "zai", "dashscope", "llamacpp", "ollama")
_CLASSIC_LIMIT = {"max_completion_tokens": "max_tokens"}

RULES = (
    rule(*_CLASSIC, renamed=_CLASSIC_LIMIT),
    rule("openrouter", "groq", "deepseek", "vllm", "llamacpp", "ollama", stores_state=False),
    rule(
        "openai",
        "azure",
        # On chat, these take tools or reasoning but not both.
        prefers_responses=re.compile(r"gpt-(5\.([4-9]|\d\d)|[6-9])"),
        output_limit="max_completion_tokens",
        renamed={"max_tokens": "max_completion_tokens"},
        refused_by_model={
            ("gpt-3", "gpt-4", "ft:gpt-3", "ft:gpt-4"): ("verbosity", "text.verbosity", _ENCRYPTED_REASONING),
            ("o1", "o3", "o4"): ("verbosity", "text.verbosity"),
        },
    ),
    rule("gemini", refused={"chat": (*_CHAT_HINTS, "frequency_penalty")}),
    rule(
        "groq",
        output_limit="max_completion_tokens",
        refused={
            "chat": _CHAT_HINTS,
            "responses": ("store", "include", "text.verbosity", "client_metadata", *_CACHE_HINTS),
        },
    ),
    rule("xai", refused={"responses": ("metadata",)}),
    rule(
        "mistral",
        stream_usage=False,
        renamed=_CLASSIC_LIMIT | {"seed": "random_seed"},
        refused={"chat": (*_CHAT_HINTS, "user", "service_tier", "stream_options")},
    ),
    rule("bedrock", inline_media=re.compile("")),
    rule("vertex", inline_media=re.compile("claude")),
)
