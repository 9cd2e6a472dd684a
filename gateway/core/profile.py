"""What a provider is particular about in a request. The defaults describe a server that accepts everything."""

import re

from msgspec import Struct

from gateway.core.history_profile import HistoryProfile


class ModelProfile(HistoryProfile, Struct, frozen=True):
    """The rules that a request is fitted to before a provider's model gets it."""

    stream_usage: bool = True  # accepts `stream_options.include_usage` on chat streams
    stores_state: bool = True  # resolves `previous_response_id` and `item_reference`
    inline_media: re.Pattern[str] | None = None  # ids of the models that take images and files only as data
    prefers_responses: re.Pattern[str] | None = None  # ids of the models to translate to Responses rather than chat

    # The top level of a request.
    native_schema: bool = False  # takes `output_config.format` on Messages; translation otherwise sends a tool
    output_limit: str = "max_tokens"  # the name that it prefers in a chat request
    renamed: dict[str, str] = {}  # chat fields that it knows by another name
    refused: dict[str, tuple[str, ...]] = {}  # by API: hints that it rejects, as `field` or `field.member`
    refused_by_model: dict[tuple[str, ...], tuple[str, ...]] = {}  # more of them, by how a model's id starts
