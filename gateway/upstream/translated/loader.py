"""Imports litellm once, off the event loop, and keeps it quiet and off the network."""

import asyncio
import gc
import logging
import os
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from itertools import permutations

from gateway.core.errors import GatewayError
from gateway.core.jsontext import Json
from gateway.core.model import Model, Provider
from gateway.core.profile import ModelProfile
from gateway.upstream.translated.pivot import CallerSide, ProviderSide
from gateway.upstream.translated.translation import Translation

_APIS = ("chat", "responses", "messages")
_ENVIRONMENT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it loads .env
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",  # or it fetches any URL that a caller names
}
_sides: dict[str, tuple[type[CallerSide], type[ProviderSide]]] = {}


async def load() -> None:
    loading = _loading()
    if not loading.done():
        await asyncio.shield(asyncio.wrap_future(loading))
    loading.result()


def translate(source: str, target: str, data: Json, model: Model) -> Translation:
    """Call after `load`. Leaves `data` as it is."""
    caller, provider = _sides[source][0], _sides[target][1]
    try:
        return Translation(caller, provider, data, model)
    except Exception:  # litellm raises every kind, and its messages quote the prompt
        raise GatewayError(
            400,
            "invalid_request",
            f"This is not a well-formed {source} request, so it cannot be translated for {model.name}, which speaks "
            f"{target}. Check its messages, content parts and tools.",
        ) from None


@cache
def _loading() -> Future[None]:
    with_own_thread = ThreadPoolExecutor(1, "load-litellm")
    loading = with_own_thread.submit(_import_for_good)
    with_own_thread.shutdown(wait=False)
    return loading


def _import_for_good() -> None:
    """Each pass of the collector over litellm's million objects would stall every call."""
    gc.disable()
    try:
        _import()
        gc.freeze()
    finally:
        gc.enable()


def _import() -> None:
    os.environ.update(_ENVIRONMENT)
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", "Pydantic serializer warnings")  # they quote the reply
    warnings.filterwarnings("ignore", ".* using the `ReadOnly` qualifier")

    from gateway.upstream.litellm import setup

    setup.install()
    for api in _APIS:
        module = import_module(f"{__package__}.{api}")
        _sides[api] = module.Caller, module.Provider
    _rehearse()


def _rehearse() -> None:
    """litellm imports modules and builds validators on first use, which would otherwise stall the event loop."""
    model = Model("", Provider("", "", (), {}, (), {}, {}, ModelProfile()), "rehearsal")
    turns = [{"role": "user", "content": "?"}]
    said = b'{"content":"!","tool_calls":[{"id":"1","function":{"name":"f","arguments":"{}"}}]}'
    for source, target in permutations(_APIS, 2):
        translation = translate(source, target, {"input": turns, "messages": turns}, model)
        if target == "chat":
            translation.reply(b'{"choices":[{"message":%s}]}' % said)
            translation.feed(b'data: {"choices":[{"delta":%s}]}\n\n' % said)
            translation.finish()
