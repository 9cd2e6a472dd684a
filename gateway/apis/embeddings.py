"""OpenAI's embeddings."""

from typing import Any

import msgspec
from msgspec import Raw

from gateway.apis.base import Api, ReplyState
from gateway.apis.body import Body
from gateway.apis.fields import common_features
from gateway.apis.usage import openai_usage
from gateway.core.errors import invalid_request
from gateway.core.jsontext import Json, loads
from gateway.core.request import RequestFeatures

_split_members = msgspec.json.Decoder(dict[str, Raw]).decode
_split_elements = msgspec.json.Decoder(list[Raw]).decode


class Embeddings(Api):
    name = "embeddings"
    path = "/embeddings"
    max_reply = 256 * 1024 * 1024

    def read_features(self, body: Body) -> RequestFeatures:
        if body.turns is None and type(body.input) not in (str, Raw):
            raise invalid_request("`input` must be a string or a list")
        # Vectors of two models do not mix.
        return common_features(body, batched=body.turns is not None, same_model=True)

    def parse_reply(self, reply: bytes) -> Any:
        """The reply with its vectors left as bytes."""
        members = _split_members(reply)
        return {name: _split_elements(raw) if name == "data" else loads(bytes(raw)) for name, raw in members.items()}

    def observe_reply(self, reply: Json, state: ReplyState) -> bool:
        state.version = reply.get("model") or ""
        state.usage = openai_usage(reply.get("usage"))
        state.usage_final = state.usage is not None
        return bool(reply.get("data")) and not reply.get("error")
