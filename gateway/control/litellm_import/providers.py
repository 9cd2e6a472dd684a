"""The part of a deployment's `litellm_params` that says where it is and how to get in."""

import re
from urllib.parse import urlsplit

from gateway.control.litellm_import.source import FROM_ENVIRONMENT, Part, variable_in
from gateway.core.jsontext import Json
from gateway.providers import litellm_data
from gateway.providers.catalogue import describe
from gateway.providers.presets import PRESETS, find_preset

# LiteLLM's names for providers, where `type` differs.
_TYPES = {
    "together_ai": "together",
    "vertex_ai": "vertex",
    "vertex_ai_beta": "vertex",
    "hosted_vllm": "vllm",
    "ollama_chat": "ollama",
    "openai_like": "",
    "custom_openai": "",
    "litellm_proxy": "",
}
_FAMILIES = {"openai": ("gpt-", "chatgpt-", "ft:gpt-", "o1", "o3", "o4", "text-embedding-"), "anthropic": ("claude-",)}
# Variables that LiteLLM reads when the file is silent, where they are not the preset's.
_KEY_VARIABLES = {
    "azure": ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "together_ai": ("TOGETHERAI_API_KEY", "TOGETHER_API_KEY", "TOGETHER_AI_API_KEY"),
}
_ADDRESS_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    "ollama_chat": ("OLLAMA_API_BASE",),
}
_NEEDS_ADDRESS = ("azure", "hosted_vllm", "openai_like", "custom_openai", "litellm_proxy")
# By type: the end of LiteLLM's `api_base`, and what takes its place in `base_url`.
_ADDRESS_ENDS = {
    "azure": (r"(/openai(/.*)?)?$", "/openai/v1"),
    "anthropic": (r"(/v1(/messages)?)?$", "/v1"),
    "gemini": (r"(/openai)?$", "/openai"),
    "ollama": (r"(/v1|/api/\w+)?$", "/v1"),
}
_API_PATH = (r"/(chat/completions|embeddings)$", "")
_NO_KEY = ("none", "empty")  # what LiteLLM's and vLLM's docs have people write for a server that takes none
_OPTION = re.compile(r"(aws|vertex|watsonx|oci)_\w+|api_version|project_id|space_id")
_PUBLIC_OPTION = re.compile(r".*(region|region_name|project|location|version|profile_name|role_name|session_name)")
_PUBLIC_HEADERS = ("anthropic-beta", "anthropic-version", "http-referer", "x-title")


class Unusable(Exception):
    """Why a deployment is left out."""


def split_model(params: Part) -> tuple[str, str]:
    """LiteLLM's name for the provider, and the provider's for the model."""
    model, named = params.text("model"), params.text("custom_llm_provider")
    if not model:
        raise Unusable("its `model` is missing, or names a variable that is not set")
    prefix, _, rest = model.partition("/")
    if named or (rest and find_preset(type_of(prefix))):
        provider, model = named or prefix, model.removeprefix(f"{named or prefix}/")
    else:
        families = (name for name, starts in _FAMILIES.items() if model.startswith(starts))
        provider = next(families, "") or catalogue_provider(litellm_data.entry(model) or {})
    if not provider and "*" in model:
        raise Unusable("a wildcard needs its provider. Write one for each, such as `openai/*`, and import again")
    if not provider or find_preset(type_of(provider)) is None:
        raise Unusable("its `model` does not start with a provider that the gateway knows")
    return provider, model


def catalogue_provider(entry: Json) -> str:
    """The catalogue has variants, such as `bedrock_converse` and `vertex_ai-language-models`."""
    return re.sub(r"_converse$|(?<=vertex_ai)-.*", "", entry.get("litellm_provider", ""))


def type_of(provider: str) -> str:
    return _TYPES.get(provider, provider)


def provider_settings(provider: str, model_id: str, params: Part) -> Json:
    source, kind = params.source, type_of(provider)
    settings: Json = {"type": kind, "base_url": _address(provider, params)}
    settings["keys"] = _keys(provider, params, elsewhere=bool(settings["base_url"]) and provider != "azure")
    if kind == "openai" and settings["base_url"] and "//api.openai.com" not in settings["base_url"]:
        # `openai/` also stands for any compatible server, which has neither OpenAI's prices nor its newer APIs.
        settings["type"] = kind if settings["keys"] and describe(kind, model_id) else ""
    if settings["base_url"] and kind in PRESETS and (apart := PRESETS[kind].api_base_urls):
        settings["apis"] = [api for api in PRESETS[kind].apis if api not in apart]  # those are not at this address
    if kind == "cloudflare" and not settings["base_url"]:
        settings["account"] = source.variable("CLOUDFLARE_ACCOUNT_ID")
    settings["headers"] = _headers(provider, params)
    if kind not in PRESETS or "chat" in PRESETS[kind].through_litellm:
        settings["options"] = {
            name: _setting(params, name, name, public=bool(_PUBLIC_OPTION.fullmatch(name)))
            for name in filter(_OPTION.fullmatch, list(params.values))
        }
    settings["region"] = source.public(params.take("region_name") or "")
    return {name: value for name, value in settings.items() if value}


def _setting(part: Part, name: str, purpose: str, *, public: bool = False) -> str:
    value = part.take(name)
    return part.source.public(value) if public else part.source.secret(value, part.at(name), purpose)


def _keys(provider: str, params: Part, *, elsewhere: bool) -> list[str]:
    source, preset = params.source, PRESETS.get(type_of(provider), PRESETS[""])
    if elsewhere and str(params.values.get("api_key", "")).lower() in _NO_KEY:
        params.take("api_key")
        return ["none"] if preset.needs_key and provider != "openai" else []
    if "api_key" in params.values:
        return [_setting(params, "api_key", f"{provider}_key")]
    usual = _KEY_VARIABLES.get(provider, (preset.key_env or f"{provider.upper()}_API_KEY",))
    required = preset.needs_key and not (elsewhere and provider == "openai")
    name = next(filter(source.is_set, usual), usual[0] if required else "")
    return [source.variable(name)] if name else []


def _address(provider: str, params: Part) -> str:
    source, usual = params.source, _ADDRESS_VARIABLES.get(provider, (f"{provider.upper()}_API_BASE",))
    name = next(filter(source.is_set, usual), usual[0] if provider in _NEEDS_ADDRESS else "")
    written = params.take("api_base") or params.take("base_url") or (name and FROM_ENVIRONMENT + name)
    if not written:
        return ""
    known, variable = source.resolve(written).rstrip("/"), variable_in(written)
    end, replacement = _ADDRESS_ENDS.get(type_of(provider), _API_PATH)
    address = re.sub(end, replacement, known, count=1)
    if variable and address.startswith(known):
        return source.variable(variable) + address.removeprefix(known)
    if not re.match(r"https?://[^\s/\[\]]+(/\S*)?$|https?://\[[\da-f:]+\]", address):
        raise Unusable("its `api_base` is not an http or https address")
    parts = urlsplit(address)
    if "@" in parts.netloc or parts.query:
        place = f"{params.at('api_base')}, which may hold a key" + f", ending in {replacement}" * bool(replacement)
        return source.secret(address, place, f"{provider}_url")
    return source.public(address)


def _headers(provider: str, params: Part) -> dict[str, str]:
    headers = {}
    if "organization" in params.values and not isinstance(params.values["organization"], list):
        headers["OpenAI-Organization"] = _setting(params, "organization", "organization", public=True)
    for part in (params.part("headers"), params.part("extra_headers")):
        for name in [name for name in part.values if re.fullmatch(r"[\w-]+", name, re.ASCII)]:
            headers[name] = _setting(part, name, f"{provider}_{name}", public=name.lower() in _PUBLIC_HEADERS)
    return headers
