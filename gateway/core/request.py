"""A call, in terms that hold for every API."""

from typing import Any, Protocol

from msgspec import Struct

from gateway.core.constraints import UNCONSTRAINED, Constraints

GENERATIVE_APIS = ("chat", "responses", "messages")


class RequestFeatures(Struct):
    """What a request's body asks for."""

    model: str = ""
    streamed: bool = False
    needs: frozenset[str] = frozenset()  # capabilities, from what it contains
    tools: tuple[str, ...] = ()
    text_bytes: int = 0  # as sent, less media and encrypted reasoning
    batched: bool = False  # holds many inputs, and a model's window bounds only each of them
    media_tokens: int = 0
    held_tokens: int = 0  # of history at the provider, which is billed as input again
    max_output: int | None = None
    choices: int = 1
    effort: str | None = None
    service_tier: str = ""
    turns: int = 0
    continued: bool = False  # has an assistant turn, or points at one
    opening: str = ""  # digest of everything up to the first user turn
    system_digest: str | None = None
    tools_digest: str | None = None
    previous: str | None = None  # a reply, held at a provider, that this call continues
    items: tuple[tuple[int, dict[str, Any]], ...] = ()  # input items that a provider may have issued, by index
    points_at_items: bool = False  # some of them are nothing but an id
    stores: bool = False  # the reply may be referred to later


class Content(Protocol):
    """Both read the whole body, so they are asked only when the answer decides something."""

    def lost_in(self, api: str) -> str | None:
        """What translation to that API would lose."""

    def padding(self) -> int:
        """The bytes that escapes and spacing add."""


class RoutingRequest(Struct):
    """All that routing knows of a request."""

    api: str
    tenant: str
    agent: str
    role: str
    features: RequestFeatures
    stage: str = ""
    pin: str = ""
    conversation: str = ""  # a digest, unique within tenant and agent
    category: str = ""
    requires: Constraints = UNCONSTRAINED
    content: Content | None = None  # a call that is only being explained has none
