"""Reads what decides a request's cost besides its length. Only calls under a hard budget are read for this."""

from random import random
from typing import Any

from gateway.apis.body import Body
from gateway.apis.content import CACHE_CONTROL
from gateway.apis.gemini.request import settings_of
from gateway.apis.shapes import as_list, as_text, member
from gateway.apis.unseen import hosted_tools
from gateway.core.jsontext import decode
from gateway.core.offload import LARGE
from gateway.core.request import CacheWrite, CostFactors

_SHORT_TEXT = 2048  # bytes, whose cost is too small to be worth a closer look
_LEAST_SAMPLES = 256  # bytes
_STRIDES = (1657, 419, 103, 23)  # between samples: primes, so that a text that repeats is not sampled in step
_PHASE = random()  # of the samples, so that a caller cannot lay dense text between them
# Text made of these alone has at most half a token a byte. Words are poor in j, q and z, and random letters are not.
_SPARSE = b" abcdefghiklmnoprstuvwxy"
_SPARSE_DENSITY = 0.5
_MINI_MEDIA_SCALE = 6  # gpt-4o-mini counts up to 48,000 tokens for an image
_SHORT_LIVES = (None, "5m", "30m")
_OPTIONS = frozenset({"speed", "inference_geo", "modalities", "generationConfig"})
_BREAKPOINT = "prompt_cache_breakpoint"
_NESTING = ("source", "function", "tools", "tool_calls", "output")  # where a mark may be, besides in `content`
_RARE_MEMBERS = frozenset({CACHE_CONTROL, _BREAKPOINT, *_NESTING})


def read_cost_factors(body: Body, model_id: str, *, caching: bool) -> CostFactors:
    """What a request can trigger on a model. Its cache marks are looked for only with `caching`."""
    factors = CostFactors(hosted_tools(body, model_id))
    if factors.hosted:
        factors.side_models = body.side_models()
    if "4o-mini" in model_id:
        factors.media_scale = _MINI_MEDIA_SCALE
    if caching:
        factors.cache_write = _cache_write(body)
    if not body.names.isdisjoint(_OPTIONS):
        factors.speed = as_text(body.get("speed"))
        factors.region = as_text(body.get("inference_geo"))
        modalities = body.get("modalities") or settings_of(body).get("responseModalities")
        factors.speaks = any(as_text(modality).lower() == "audio" for modality in as_list(modalities))
    return factors


def density(body: Body, text_bytes: int) -> float:
    """The most tokens that a byte of a body's text may make, judged from samples spread evenly over the body.

    No tokenizer makes more than one, and digits, base64 and CJK come near that. Prose makes a quarter.
    """
    if text_bytes < _SHORT_TEXT or body.size > LARGE:
        return 1.0
    written = body.text or b"".join(body.encode())
    stride = next((each for each in _STRIDES if each * _LEAST_SAMPLES <= len(written)), 1)
    sample = written[int(_PHASE * stride) :: stride]
    dense_bytes = len(written) * len(sample.translate(None, _SPARSE)) / len(sample)
    return min(_SPARSE_DENSITY + dense_bytes / text_bytes, 1.0)


def _cache_write(body: Body) -> CacheWrite:
    """The longest-lived cache entry that a request asks for."""
    top = {CACHE_CONTROL: body.get(CACHE_CONTROL), "content": body.peek("system")}
    found = _marked([top])
    if body.turns is not None:
        found = max((found, *body.turns.summaries(_marked)))
    if (tools := body.tools) is not None:
        found = max(found, tools.remembered("cache_write", lambda: _marked(decode(tools.written))))
    if member(body.get("prompt_cache_options"), "ttl") not in _SHORT_LIVES:
        return CacheWrite.LONG
    return found


def _marked(parts: list[Any]) -> CacheWrite:
    """The longest-lived mark on these turns, parts or tools, or inside them."""
    found = CacheWrite.NONE
    parts = list(parts)
    while parts:
        part = parts.pop()
        if type(part) is list:
            parts += part
        elif type(part) is dict:
            if "content" in part:
                parts.append(part["content"])
            if _RARE_MEMBERS.isdisjoint(part):
                continue
            parts += map(part.get, _NESTING)
            if mark := part.get(CACHE_CONTROL) or part.get(_BREAKPOINT):
                if member(mark, "ttl") not in _SHORT_LIVES:
                    return CacheWrite.LONG
                found = CacheWrite.SHORT
    return found
