"""OpenAI's decisions: questions about an input, answered with probabilities."""

from typing import Any

from gateway.apis.base import Api, ReplyState
from gateway.apis.body import Body
from gateway.apis.history import read_parts
from gateway.apis.usage import openai_usage
from gateway.core.request import RequestFeatures


class Decisions(Api):
    name = api = "decisions"
    generates = False

    def read_rest(self, body: Body, features: RequestFeatures) -> None:
        if type(turns := body.excerpt.get("input")) is list:
            needs: set[str] = set()
            read_parts(turns, features, needs)
            features.needs = frozenset(needs)

    def observe_reply(self, reply: dict[str, Any], seen: ReplyState) -> bool:
        seen.version = reply.get("model") or ""
        seen.usage = openai_usage(reply.get("usage"), "decisions")  # a chat model has rates of its own for these
        seen.usage_final = seen.usage is not None
        return bool(reply.get("answers")) and not reply.get("error")
