"""Changes to litellm's own calls: work that nothing reads is cut, answers are remembered, long work leaves the loop."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from functools import lru_cache
from typing import Any

from litellm import utils
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.litellm_core_utils.prompt_templates import mid_conversation_system
from litellm.litellm_core_utils.streaming_handler import CustomStreamWrapper
from litellm.llms.anthropic.chat import transformation as anthropic
from litellm.llms.anthropic.chat.transformation import AnthropicConfig
from litellm.llms.anthropic.common_utils import AnthropicModelInfo
from litellm.llms.anthropic.messages.native import utils as anthropic_native
from litellm.llms.bedrock import common_utils as bedrock
from litellm.llms.bedrock.chat import converse_transformation as converse
from litellm.llms.vertex_ai.gemini import vertex_and_google_ai_studio_gemini as gemini

from gateway.upstream.translated.exchange import current

_MODELS = 4096  # answers kept for each look-up


def _nothing(*_: Any, **__: Any) -> None:
    return None


async def _nothing_awaited(*_: Any, **__: Any) -> None:
    return None


def _as_mapping(value: Any) -> Any:
    """litellm's own goes straight to the abstract class, twenty times a message."""
    return value if type(value) is dict or isinstance(value, Mapping) else None


def _on_a_thread_if_large(rewrite: Callable[..., Coroutine[Any, Any, Any]]) -> Any:
    async def rewritten(*args: Any, **kwargs: Any) -> Any:
        rewriting = rewrite(*args, **kwargs)  # it would wait only for a download, and there are none
        return await (asyncio.to_thread(asyncio.run, rewriting) if current.get().is_large else rewriting)

    return rewritten


def _replaced_by(replacement: Any) -> Callable[[Any], Any]:
    return lambda _: replacement


# Each name's owner, and what makes its replacement from what is there.
_CHANGES: list[tuple[Any, str, Callable[[Any], Any]]] = [
    (utils, "update_response_metadata", _replaced_by(_nothing)),
    (utils, "dispatch_success_logging", _replaced_by(_nothing)),
    (Logging, "dispatch_success_handlers", _replaced_by(_nothing_awaited)),
    (CustomStreamWrapper, "_async_record_final_response_cost", _replaced_by(_nothing_awaited)),
    (CustomStreamWrapper, "_accumulate_streamed_delta", _replaced_by(_nothing)),  # for its router
    (CustomStreamWrapper, "raise_on_model_repetition", _replaced_by(_nothing)),  # as in a table of equal cells
    (AnthropicModelInfo, "_supports_model_capability", lambda look_up: staticmethod(lru_cache(_MODELS)(look_up))),
    (anthropic, "supports_mid_conversation_system", lru_cache(_MODELS)),
    (anthropic, "_own_max_output_tokens", lru_cache(_MODELS)),
    (anthropic_native, "renames_tool_use_ids_up_front", lru_cache(_MODELS)),
    (bedrock, "get_bedrock_base_model", lru_cache(_MODELS)),
    (bedrock, "_bedrock_converse_model_flag", lru_cache(_MODELS)),
    (mid_conversation_system, "_as_mapping", _replaced_by(_as_mapping)),
    (converse.AmazonConverseConfig, "_async_transform_request", _on_a_thread_if_large),
    (gemini, "async_transform_request_body", _on_a_thread_if_large),
    (AnthropicConfig, "async_transform_request", _on_a_thread_if_large),
]


def install() -> None:
    for owner, name, change in _CHANGES:
        setattr(owner, name, change(getattr(owner, name)))  # raises if a newer litellm has moved it
