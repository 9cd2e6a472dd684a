"""What providers and families of models are particular about in a request's turns and tools. Later rules win."""

import re

from gateway.core.history_profile import ToolIds
from gateway.providers.rules import rule

# What other providers put in a reply and clients send back, and the same for OpenAI's SDK.
_OTHERS_REASONING = frozenset({"reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"})
_OTHERS_FIELDS = _OTHERS_REASONING | {"reasoning_items", "provider_specific_fields", "extra_content"}
_SDK_FIELDS = frozenset({"annotations", "audio", "refusal", "parsed"})

_NO_DEVELOPER_ROLE = (
    *("gemini", "cloudflare", "groq", "deepseek", "moonshot", "minimax", "mistral", "together", "zai", "dashscope"),
    *("vllm", "llamacpp", "ollama"),
)
_CLAUDE_HOSTS = ("anthropic", "bedrock", "vertex")

RULES = (
    rule(*_NO_DEVELOPER_ROLE, developer_role=False),
    rule(*_CLAUDE_HOSTS, "gemini", "xai", "moonshot", "minimax", "mistral", "zai", empty_blocks=False),
    rule(
        "openai",
        "azure",
        tool_ids=ToolIds(re.compile(r".{1,40}")),
        refused_in_history=_OTHERS_FIELDS,
        item_id_prefixes={"reasoning": "rs", "message": "msg", "function_call": "fc"},
    ),
    rule(*_CLAUDE_HOSTS, signed_thinking=True),
    # Not Vertex: litellm carries Gemini's signatures inside tool-call ids, so those must stay as they are.
    rule("anthropic", "bedrock", tool_ids=ToolIds(re.compile(r"[A-Za-z0-9_-]{1,64}"))),
    rule("gemini", refused_in_history=_OTHERS_REASONING, thought_signatures=True),
    rule("groq", refused_in_history=(_OTHERS_FIELDS | _SDK_FIELDS) - {"reasoning"}),
    rule("deepseek", "moonshot", wants_reasoning=True),
    rule(
        "mistral",
        tool_ids=ToolIds(re.compile(r"[A-Za-z0-9]{9}"), prefix="", digits=9),
        refused_in_history=_OTHERS_FIELDS | _SDK_FIELDS,
    ),
)
