"""What a provider's `type` stands for: its address, APIs, way of taking a key, and profile."""

import re

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.profile import ModelProfile, ToolIds
from gateway.providers import litellm_data

KeyHeader = tuple[str, str]  # the header for a key, and what goes before the key

_X_API_KEY_FOR_MESSAGES = {"messages": ("x-api-key", "")}


class Preset(Struct, frozen=True):
    """The settings that a provider need not write, and what its models are particular about."""

    base_url: str = ""  # may hold `{resource}` or `{account}`, filled from the provider's settings
    apis: tuple[str, ...] = ("chat", "embeddings")  # native, the best one to translate to first
    api_base_urls: dict[str, str] = {}  # APIs that live elsewhere, unless the settings give a `base_url`
    key_header: KeyHeader = ("Authorization", "Bearer ")
    api_key_headers: dict[str, KeyHeader] = {}  # APIs that take the key in another
    headers: dict[str, str] = {}
    needs_key: bool = False
    key_env: str = ""
    starter_model: str = ""
    through_litellm: dict[str, str] = {}  # by API: litellm's name for the provider, where litellm makes the call
    profile: ModelProfile = ModelProfile()


_OPEN = Preset()
_KEYED = replace(_OPEN, needs_key=True)
_THREE_APIS = ("chat", "responses", "messages")

# Hints that OpenAI's clients send by default, or nearly so. An answer is as good without them.
_CACHE_HINTS = ("prompt_cache_key", "prompt_cache_retention", "safety_identifier")
_CHAT_HINTS = ("store", "metadata", "verbosity", *_CACHE_HINTS)
_ENCRYPTED_REASONING = "include.reasoning.encrypted_content"

# What other providers put in a reply and clients send back, and the same for OpenAI's SDK.
_OTHERS_REASONING = frozenset({"reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"})
_OTHERS_FIELDS = _OTHERS_REASONING | {"reasoning_items", "provider_specific_fields", "extra_content"}
_SDK_FIELDS = frozenset({"annotations", "audio", "refusal", "parsed"})

_ANTHROPIC_IDS = ToolIds(re.compile(r"[A-Za-z0-9_-]{1,64}"))

_OPENAI = ModelProfile(
    prefers_responses=re.compile(r"gpt-(5\.([4-9]|\d\d)|[6-9])"),  # on chat, these take tools or reasoning but not both
    output_limit="max_completion_tokens",
    renamed={"max_tokens": "max_completion_tokens"},
    refused_by_model={
        ("gpt-3", "gpt-4", "ft:gpt-3", "ft:gpt-4"): ("verbosity", "text.verbosity", _ENCRYPTED_REASONING),
        ("o1", "o3", "o4"): ("verbosity", "text.verbosity"),
    },
    tool_ids=ToolIds(re.compile(r".{1,40}")),
    refused_in_history=_OTHERS_FIELDS,
    item_id_prefixes={"reasoning": "rs", "message": "msg", "function_call": "fc"},
)
# Servers that copied OpenAI's API before it had `max_completion_tokens` and the `developer` role.
_CLASSIC = ModelProfile(renamed={"max_completion_tokens": "max_tokens"}, developer_role=False)
_CLASSIC_NO_BLANKS = replace(_CLASSIC, empty_blocks=False)
_CLAUDE = ModelProfile(tool_ids=_ANTHROPIC_IDS, empty_blocks=False, signed_thinking=True)


def _local(port: int, profile: ModelProfile) -> Preset:
    apis = (*_THREE_APIS, "embeddings")
    return replace(
        _OPEN, base_url=f"http://127.0.0.1:{port}/v1", apis=apis, profile=replace(profile, stores_state=False)
    )


def _through_litellm(name: str, apis: tuple[str, ...] = ("chat", "embeddings")) -> Preset:
    """A provider that litellm calls. No key is needed, since litellm also finds credentials in the environment."""
    return replace(_OPEN, apis=apis, through_litellm=dict.fromkeys(apis, name))


PRESETS: dict[str, Preset] = {
    "": _OPEN,
    "openai": replace(
        _KEYED,
        base_url="https://api.openai.com/v1",
        apis=("chat", "responses", "embeddings", "decisions"),
        key_env="OPENAI_API_KEY",
        starter_model="gpt-5.5",
        profile=_OPENAI,
    ),
    "anthropic": replace(
        _KEYED,
        base_url="https://api.anthropic.com/v1",
        apis=("messages",),
        api_key_headers=_X_API_KEY_FOR_MESSAGES,
        headers={"anthropic-version": "2023-06-01"},
        key_env="ANTHROPIC_API_KEY",
        starter_model="claude-sonnet-5-5",
        profile=_CLAUDE,
    ),
    "azure": replace(
        _KEYED,
        base_url="https://{resource}.openai.azure.com/openai/v1",
        apis=("chat", "responses", "embeddings"),
        key_header=("api-key", ""),
        key_env="AZURE_OPENAI_API_KEY",
        starter_model="gpt-5.5",
        profile=_OPENAI,
    ),
    "gemini": replace(
        _KEYED,
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_env="GEMINI_API_KEY",
        starter_model="gemini-3.8-flash",
        profile=ModelProfile(
            refused={"chat": (*_CHAT_HINTS, "frequency_penalty")},
            developer_role=False,
            empty_blocks=False,
            refused_in_history=_OTHERS_REASONING,
            thought_signatures=True,
        ),
    ),
    "cloudflare": replace(
        _KEYED,
        base_url="https://api.cloudflare.com/client/v4/accounts/{account}/ai/v1",
        apis=("chat", "embeddings", "decisions"),
        key_env="CLOUDFLARE_API_KEY",
        starter_model="@cf/openai/gpt-oss-120b",
        through_litellm={"decisions": "cloudflare"},
        profile=_CLASSIC,
    ),
    "openrouter": replace(
        _KEYED,
        base_url="https://openrouter.ai/api/v1",
        apis=(*_THREE_APIS, "embeddings"),
        key_env="OPENROUTER_API_KEY",
        starter_model="deepseek/deepseek-v4-pro",
        profile=ModelProfile(stores_state=False),
    ),
    "groq": replace(
        _KEYED,
        base_url="https://api.groq.com/openai/v1",
        apis=("chat", "responses"),
        key_env="GROQ_API_KEY",
        starter_model="openai/gpt-oss-120b",
        profile=ModelProfile(
            stores_state=False,
            output_limit="max_completion_tokens",
            refused={
                "chat": _CHAT_HINTS,
                "responses": ("store", "include", "text.verbosity", "client_metadata", *_CACHE_HINTS),
            },
            developer_role=False,
            refused_in_history=(_OTHERS_FIELDS | _SDK_FIELDS) - {"reasoning"},
        ),
    ),
    "xai": replace(
        _KEYED,
        base_url="https://api.x.ai/v1",
        apis=("chat", "responses"),
        key_env="XAI_API_KEY",
        starter_model="grok-4.7",
        profile=ModelProfile(refused={"responses": ("metadata",)}, empty_blocks=False),
    ),
    "deepseek": replace(
        _KEYED,
        base_url="https://api.deepseek.com",
        apis=_THREE_APIS,
        api_base_urls={"messages": "https://api.deepseek.com/anthropic/v1"},
        api_key_headers=_X_API_KEY_FOR_MESSAGES,
        key_env="DEEPSEEK_API_KEY",
        starter_model="deepseek-v4-pro",
        profile=replace(_CLASSIC, wants_reasoning=True, stores_state=False),
    ),
    "moonshot": replace(
        _KEYED,
        base_url="https://api.moonshot.ai/v1",
        apis=_THREE_APIS,
        api_base_urls={"messages": "https://api.moonshot.ai/anthropic/v1"},
        key_env="MOONSHOT_API_KEY",
        starter_model="kimi-k3",
        profile=replace(_CLASSIC_NO_BLANKS, wants_reasoning=True),
    ),
    "minimax": replace(
        _KEYED,
        base_url="https://api.minimax.io/v1",
        apis=_THREE_APIS,
        api_base_urls={"messages": "https://api.minimax.io/anthropic/v1"},
        api_key_headers=_X_API_KEY_FOR_MESSAGES,
        key_env="MINIMAX_API_KEY",
        starter_model="MiniMax-M3",
        profile=ModelProfile(developer_role=False, empty_blocks=False),
    ),
    "mistral": replace(
        _KEYED,
        base_url="https://api.mistral.ai/v1",
        key_env="MISTRAL_API_KEY",
        starter_model="mistral-large-latest",
        profile=replace(
            _CLASSIC_NO_BLANKS,
            stream_usage=False,
            renamed=_CLASSIC.renamed | {"seed": "random_seed"},
            refused={"chat": (*_CHAT_HINTS, "user", "service_tier", "stream_options")},
            tool_ids=ToolIds(re.compile(r"[A-Za-z0-9]{9}"), prefix="", digits=9),
            refused_in_history=_OTHERS_FIELDS | _SDK_FIELDS,
        ),
    ),
    "together": replace(
        _KEYED,
        base_url="https://api.together.ai/v1",
        key_env="TOGETHER_API_KEY",
        starter_model="zai-org/GLM-5.3",
        profile=_CLASSIC,
    ),
    "zai": replace(
        _KEYED,
        base_url="https://api.z.ai/api/paas/v4",
        apis=("chat",),
        key_env="ZAI_API_KEY",
        starter_model="glm-5.3",
        profile=_CLASSIC_NO_BLANKS,
    ),
    "dashscope": replace(
        _KEYED,
        base_url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        key_env="DASHSCOPE_API_KEY",
        starter_model="qwen3.8-max",
        profile=_CLASSIC,
    ),
    "vllm": _local(8000, ModelProfile(developer_role=False)),
    "llamacpp": _local(8080, _CLASSIC),
    "ollama": _local(11434, _CLASSIC),
    "bedrock": replace(
        _through_litellm("bedrock"),
        key_env="AWS_BEARER_TOKEN_BEDROCK",
        starter_model="global.anthropic.claude-sonnet-5-5",
        profile=replace(_CLAUDE, inline_media=re.compile("")),
    ),
    # litellm carries Gemini's signatures inside tool-call ids, so those must stay as they are.
    "vertex": replace(
        _through_litellm("vertex_ai"),
        starter_model="gemini-3.8-flash",
        profile=replace(_CLAUDE, tool_ids=None, inline_media=re.compile("claude")),
    ),
}


def find_preset(type: str) -> Preset | None:
    """One of `PRESETS`, or else the way to any other provider that litellm knows by this name."""
    if type in PRESETS:
        return PRESETS[type]
    if type in litellm_data.provider_names():
        return _through_litellm(type, ("chat", "embeddings", "decisions"))
    return None


def preset_names() -> list[str]:
    """Everything that a provider's `type` may be, the gateway's own presets first."""
    return [*filter(None, PRESETS), *sorted(litellm_data.provider_names() - PRESETS.keys())]
