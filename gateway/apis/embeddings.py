"""OpenAI's embeddings."""

from typing import Any

import msgspec
from msgspec import Raw

from gateway.apis.base import Api, ReplyState, invalid
from gateway.apis.body import Body
from gateway.apis.usage import openai_usage
from gateway.core.jsontext import loads
from gateway.core.request import RequestFeatures

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode


class Embeddings(Api):
    name = api = "embeddings"
    generates = False
    max_reply = 256 * 1024 * 1024

    def read_rest(self, body: Body, features: RequestFeatures) -> None:
        if type(body.excerpt.get("input")) not in (str, Raw, list):
            raise invalid("`input` must be a string or a list")
        features.batched = type(body.excerpt["input"]) is list

    def parse_reply(self, reply: bytes) -> Any:
        """The vectors stay bytes."""
        return {name: _elements(raw) if name == "data" else loads(bytes(raw)) for name, raw in _members(reply).items()}

    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        seen.version = reply.get("model") or ""
        seen.usage = openai_usage(reply.get("usage"))
        seen.usage_final = seen.usage is not None
        return bool(reply.get("data")) and not reply.get("error")
