"""A caller's body as arguments for litellm. Only listed fields pass: any other could be one of litellm's own."""

from functools import lru_cache

import litellm

from gateway.core.jsontext import Json
from gateway.upstream.interface import UpstreamRequest
from gateway.upstream.translated.pivot import keep, strip

_REQUIRED = {"chat": ("messages",), "embeddings": ("input",), "decisions": ("input", "questions")}
# Without one of these the answer would be to a different question.
_ESSENTIAL = {
    "chat": ("tools", "response_format", "logprobs", "audio", "functions", "web_search_options"),
    "embeddings": ("dimensions",),
    "decisions": (),
}
_HINTS = {
    "chat": (
        *("max_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "seed", "n", "user", "modalities"),
        *("tool_choice", "parallel_tool_calls", "function_call", "reasoning_effort", "thinking", "verbosity"),
        *("frequency_penalty", "presence_penalty", "logit_bias", "top_logprobs", "service_tier", "prompt_cache_key"),
    ),
    "embeddings": ("user",),
    "decisions": ("safety_identifier", "audio", "videos"),
}
_SETTLED_HERE = ("model", "stream", "stream_options", "encoding_format")
_KEY_ARGUMENT = {"vertex_ai": "vertex_credentials"}  # a service account's JSON, or the path to it
_CACHES_APART = ("vertex_ai", "gemini")  # for Gemini, a cache mark makes litellm call the context-cache API first

_supported = lru_cache(4096)(litellm.get_supported_openai_params)


class Unservable(Exception):
    """The request cannot be put to this provider."""


def arguments(dispatch: UpstreamRequest, data: Json, dropped: list[str]) -> Json:
    api, model, provider = dispatch.api, dispatch.model, dispatch.model.provider
    name = provider.through_litellm[api]
    asked = {field: value for field, value in data.items() if field not in _SETTLED_HERE}
    fields = keep(asked, (*_REQUIRED[api], *_ESSENTIAL[api], *_HINTS[api]), dropped)
    if missing := [field for field in _REQUIRED[api] if field not in fields]:
        raise Unservable(f"The request has no `{missing[0]}`.")
    if api != "decisions":
        kind = "chat_completion" if api == "chat" else api
        supported = _supported(model.id, name, kind)
        for field in [] if supported is None else sorted(fields.keys() - {*supported, *_REQUIRED[api]}):
            value = fields.pop(field)
            if (field in _ESSENTIAL[api] and value not in (False, [])) or (field == "n" and value != 1):
                raise Unservable(f"{model.name} cannot be sent `{field}` through litellm.")
            dropped.append(field)
    if api == "chat":
        # litellm runs some other kinds itself, such as MCP tools.
        if any(tool["type"] != "function" for tool in fields.get("tools", ())):
            raise Unservable(f"{model.name} can be sent only function tools.")
        if name in _CACHES_APART and "claude" not in model.id:
            strip(fields, "cache_control", "cache_control", dropped)
        if dispatch.streamed:
            fields |= {"stream": True, "stream_options": {"include_usage": True}}
    access = {"api_base": provider.base_url, _KEY_ARGUMENT.get(name, "api_key"): dispatch.key.secret}
    return {
        **fields,
        "extra_headers": dict(provider.headers),
        **provider.options,
        **{argument: value for argument, value in access.items() if value},
        "model": f"{name}/{model.id}",
        "drop_params": api == "chat",  # values that the model has no place for; elsewhere it would drop inputs
        "max_retries": 0,
        "num_retries": 0,
    }
