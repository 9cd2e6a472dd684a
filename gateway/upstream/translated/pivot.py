"""The middle of every translation, which is chat: each API has one side that leads to it and one that leads away."""

import re
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Collection, Hashable, Iterable
from secrets import token_hex
from typing import ClassVar, Literal

from msgspec import Struct

from gateway.apis.compat import GEMINI_SIGNATURE
from gateway.apis.usage import openai_usage
from gateway.core.history_profile import ToolIds
from gateway.core.jsontext import MALFORMED, Json, dumps, loads
from gateway.core.model import Model
from gateway.core.money import Usage
from gateway.core.surrogates import with_masks_bare

Kind = Literal["text", "refusal", "reasoning", "signature", "call", "arguments"]

_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{0,39}", re.ASCII)
_MAX_UNKNOWN_FIELDS = 24
_PLAIN_TEXT = "data:text/plain;base64,"
_MESSAGE_FIELDS = ("name", "tool_call_id", "reasoning_content", "thinking_blocks", "cache_control")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_FIELDS = {"text": "content", "refusal": "refusal", "reasoning": "reasoning_content"}


class Piece(Struct, gc=False):
    """One step of a streamed reply. A provider's chunk may hold several."""

    kind: Kind
    text: str = ""  # for a call, the tool's name
    call: int = -1  # which tool call, counted from 0
    id: str = ""
    block: Json | None = None  # for a signature: the signed or redacted thinking block, without its text

    def continues(self, previous: "Piece") -> bool:
        if self.kind == "arguments":
            return self.call == previous.call
        return self.kind == previous.kind and self.kind in ("text", "reasoning")

    def delta(self) -> Json:
        if self.kind == "call":
            function = {"name": self.text, "arguments": ""}
            return {"tool_calls": [{"index": self.call, "id": self.id, "type": "function", "function": function}]}
        if self.kind == "arguments":
            return {"tool_calls": [{"index": self.call, "function": {"arguments": self.text}}]}
        if self.kind == "signature":
            return {"thinking_blocks": [self.block]}
        return {_TEXT_FIELDS[self.kind]: self.text}


class Outcome(Struct):
    """What is known of a reply besides its content."""

    model: str
    usage: Usage
    finish: str = ""  # stop, tool_calls, length or content_filter

    @property
    def cut_short(self) -> bool:
        return self.finish in ("length", "content_filter")

    def note(self, chunk: Json) -> Json:
        """Takes down what a chat reply or chunk says of these, and returns its choice."""
        choice: Json = (chunk.get("choices") or [{}])[0]
        self.model = chunk.get("model") or self.model
        self.finish = choice.get("finish_reason") or self.finish
        if counts := chunk.get("usage") or choice.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self.usage = openai_usage(counts) or self.usage
        return choice


class CallerSide(ABC):
    """Reads the caller's request as chat, and writes the reply in the caller's API."""

    def __init__(self, data: Json, outcome: Outcome, dropped: list[str]) -> None:
        self.data = data
        self.outcome = outcome
        self.dropped = dropped
        self.token = f"gw{token_hex(12)}"  # makes this reply's ids unique, and tells fitting whose they are

    @abstractmethod
    def request(self) -> Json: ...

    @abstractmethod
    def reply(self, message: Json) -> Json: ...

    @abstractmethod
    def write(self, piece: Piece) -> bytes: ...

    @abstractmethod
    def finish(self) -> bytes: ...


class ProviderSide(ABC):
    """Writes a chat request in the provider's API, and reads the reply as chat."""

    carries: ClassVar[Collection[str]]  # the fields of a chat request that this API has a place for
    tool_ids: ClassVar[ToolIds | None] = None  # what every server of this API takes
    masked = False  # the request has half an emoji that was inside a string's JSON

    def __init__(self, model: Model, dropped: list[str]) -> None:
        self.model = model
        self.dropped = dropped
        self.headers: dict[str, str] = {}

    @abstractmethod
    def request(self, chat: Json) -> Json: ...

    @abstractmethod
    def reply(self, body: Json) -> Json: ...

    @abstractmethod
    def chunks(self, event: Json) -> Iterable[Json]: ...

    @abstractmethod
    def plain_delta(self, event: Json) -> tuple[Hashable, str] | None:
        """Where it belongs and its text, for an event that does nothing but add to a text."""

    @abstractmethod
    def with_text(self, delta: Json, text: str) -> Json: ...


def strip(chat: Json, field: str, reported_as: str, dropped: list[str]) -> None:
    """Takes a field out of every message, content part and tool."""
    parts = [part for turn in chat["messages"] if isinstance(turn.get("content"), list) for part in turn["content"]]
    for holder in (*chat["messages"], *parts, *chat.get("tools", ())):
        if holder.pop(field, None):
            dropped.append(reported_as)


def keep(fields: Json, known: Collection[str], dropped: list[str]) -> Json:
    """The known fields that are set. The others are reported, under names that are safe in a header."""
    lost = [name for name, value in fields.items() if name not in known and value not in (None, [], {})]
    dropped += (name if _FIELD_NAME.fullmatch(name) else "unknown_field" for name in lost[:_MAX_UNKNOWN_FIELDS])
    return {name: value for name, value in fields.items() if name in known and value is not None}


def tidy(turn: Json) -> Json:
    """A copy of a chat message that is ours to change, with the standard fields in their plainest form."""
    content = turn.get("content") or turn.get("refusal") or ""
    if turn["role"] not in _ROLES or not isinstance(content, str | list):
        raise ValueError("not a message")
    if isinstance(content, list):
        content = [part for part in map(_tidy_part, content) if part.get("text") != ""] or ""
    tidied = {"role": turn["role"], "content": content}
    for name in _MESSAGE_FIELDS:
        if turn.get(name):
            tidied[name] = turn[name]
    if calls := turn.get("tool_calls"):
        tidied["tool_calls"] = [tool_call(call) for call in calls]
    return tidied


def _tidy_part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": str()}:
            return {name: part[name] for name in ("type", "text", "cache_control") if name in part}
        case {"type": "refusal", "refusal": text} | {"type": "tool_reference", "tool_name": text}:
            return {"type": "text", "text": text}
        case {"image_url": {"url": url}} | {"file": {"file_data": url}} if url.startswith(_PLAIN_TEXT):
            return {"type": "text", "text": b64decode(url.removeprefix(_PLAIN_TEXT)).decode(errors="replace")}
        case {"image_url": {"url": url}} if url.startswith("data:application/pdf"):  # from a tool's result
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
        case {"type": "image_url" | "file"}:
            return dict(part)
    raise ValueError("not a content part")


def tool_call(call: Json) -> Json:
    function = {
        "name": call["function"]["name"],
        "arguments": with_masks_bare(arguments_text(call["function"])) or "{}",
    }
    return {"id": call.get("id") or f"call_{token_hex(12)}", "type": "function", "function": function}


def arguments_text(function: Json) -> str:
    arguments = function.get("arguments") or ""
    return arguments if isinstance(arguments, str) else dumps(arguments).decode()


def whole_arguments(arguments: str) -> str | None:
    """The arguments if they are a JSON object. litellm would repair anything else into one that was never said."""
    try:
        parsed = loads(arguments.encode())
    except MALFORMED:
        return None
    return dumps(parsed).decode() if isinstance(parsed, dict) else None


def chat_usage(usage: Usage) -> Json:
    details: Json = {"cached_tokens": usage.cached}
    if usage.cache_write_1h:
        details["cache_creation_token_details"] = {"ephemeral_1h_input_tokens": usage.cache_write_1h}
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        **({"cache_creation_input_tokens": usage.cache_write} if usage.cache_write else {}),
    }


def signatures(message: Json) -> list[Json]:
    """Gemini signs a turn's first tool call. The other APIs have no place for that but as redacted thinking."""
    match message:
        case {"tool_calls": [{"extra_content": {"google": {"thought_signature": str(signature)}}}, *_]}:
            return [{"type": "redacted_thinking", "data": GEMINI_SIGNATURE + signature}]
    return []


def texts(message: Json) -> tuple[str, str]:
    """The answer and the reasoning in a chat message or delta. Mistral gives both as parts of `content`."""
    content = message.get("content") or ""
    if isinstance(content, str):
        return content, message.get("reasoning_content") or message.get("reasoning") or ""
    thoughts = [thought for part in content for thought in part.get("thinking", ())]
    return "".join(part.get("text", "") for part in content), "".join(part.get("text", "") for part in thoughts)
