"""A conversation's features, read from its turns and tools, which are alike in chat, Responses and Messages."""

from hashlib import blake2b
from typing import Any
from zlib import crc32

from msgspec import Raw

from gateway.apis import values
from gateway.apis.attachments import Media, string_bytes
from gateway.apis.body import Body
from gateway.apis.content import SYSTEM_ROLES
from gateway.apis.fields import is_streamed
from gateway.apis.shapes import as_text
from gateway.apis.tools import TOOL_FIELDS, read_tools
from gateway.apis.turns import Turns
from gateway.core.errors import invalid_request
from gateway.core.jsontext import Json, decode, dumps
from gateway.core.request import RequestFeatures

_GIST_PARTS = 100
_LONGEST_GIST_TEXT = 16 * 1024  # bytes; a checksum stands for a longer one, which would be slow to parse
_Opening = tuple[str | None, str, bool]
_NO_MEDIA = Media()
_NO_TOOLS: tuple[tuple[str, ...], str | None] = ((), None)


def conversation_features(
    body: Body,
    turns: Turns | None,
    *,
    system: Any = None,
    more_tools: tuple[str, ...] = (),
    has_schema: bool = False,
    max_output: int | None = None,
    choices: int = 1,
    effort: str | None = None,
) -> RequestFeatures:
    """The features of a conversation, given those that each API keeps in a place of its own.

    `system` is a prompt that stands apart from the turns, and `more_tools` are offered by the turns.
    """
    if turns is None:
        raise invalid_request("The conversation (`messages`, or `input` on Responses) must be a list")
    tools, tools_digest = _NO_TOOLS if body.names.isdisjoint(TOOL_FIELDS) else _offered_tools(body)
    media = Media.total(turns.summaries(_media_in)) if turns.structured else _NO_MEDIA
    needs = frozenset(media.needs)
    if has_schema:
        needs |= {"json_schema"}
    if tools or more_tools:
        needs |= {"tools"}

    opening = _known_opening(turns.known[0]) if turns.known and system is None else None
    system_digest, gist, answered = opening or _opening(turns, system)
    return RequestFeatures(
        model=as_text(body.get("model")),
        streamed=is_streamed(body),
        needs=needs,
        tools=tools + more_tools,
        effort=effort,
        service_tier=as_text(body.get("service_tier")) if "service_tier" in body.names else "",
        text_bytes=body.size - media.other_bytes,
        media_tokens=media.tokens,
        media_margin=media.margin,
        max_output=max_output,
        choices=choices,
        turns=turns.count,
        continued=answered,
        opening=f"{system_digest}{gist}",
        system_digest=system_digest,
        tools_digest=tools_digest,
    )


def _media_in(turns: list[Any]) -> Media:
    media = Media()
    media.add(turns)
    return media


def _offered_tools(body: Body) -> tuple[tuple[str, ...], str | None]:
    """The names of the tools, and of the `functions` that came before them, and a digest."""
    names: tuple[str, ...] = ()
    digest = None
    if "tools" in body.names:
        if body.tools is None and body.get("tools"):
            raise invalid_request("`tools` must be a list")
        if body.tools is not None and body.tools.names:
            names = body.tools.names
            digest = body.tools.digest
    if "functions" in body.names and (functions := body.get("functions")):
        if type(functions) is not list:
            raise invalid_request("`functions` must be a list")
        summary = read_tools(functions)
        names += summary.names
        digest = digest or summary.digest
    return names, digest


def _opening(turns: Turns, system: Any) -> _Opening:
    """Digests of the system prompt and of the turn after it, and whether there has been an answer."""
    system_turns, gist = _first_turns(turns)
    system_digest = values.digest([system, values.parsed(system_turns)]) if system or system_turns else None
    answered = turns.count > len(system_turns) + 1 and any(_is_answer(turns[index]) for index in range(turns.count))
    return system_digest, blake2b(gist, digest_size=12).hexdigest(), answered


def _known_opening(first: Turns) -> _Opening | None:
    """The opening of every history that begins with these known turns, if they reach its first answer."""
    if _opening not in first.memo:
        first.memo[_opening] = _opening(first, None)
    opening: _Opening = first.memo[_opening]
    *_, answered = opening
    return opening if answered else None


def _first_turns(turns: Turns) -> tuple[list[Json], bytes]:
    """The system turns that a conversation opens with, and the gist of the turn after them."""
    system_turns: list[Json] = []
    for index in range(turns.count):
        turn = turns[index]
        if type(turn) is not dict or turn.get("role") not in SYSTEM_ROLES:
            return system_turns, dumps(gist_of(turn.get("content") if type(turn) is dict else turn))
        system_turns.append(turn)
    return system_turns, b""


def _is_answer(turn: Any) -> bool:
    return type(turn) is dict and turn.get("role", "assistant") == "assistant"


def gist_of(content: Any) -> list[Any]:
    """Enough to tell one first turn from another, without its cache mark, which clients move to the newest turn."""
    gist = []
    for part in content[:_GIST_PARTS] if type(content) is list else [content]:
        said = (part.get("text") or string_bytes(part)) if type(part) is dict else part
        if type(said) is Raw:
            said = (len(said), crc32(said)) if len(said) > _LONGEST_GIST_TEXT else decode(said)
        gist.append(said)
    return gist
