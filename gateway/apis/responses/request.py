"""Reads a Responses request: what it asks for, and what of that no other API can carry."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.apis import portability
from gateway.apis.attachments import Media
from gateway.apis.body import Body
from gateway.apis.history import conversation_features
from gateway.apis.responses import items
from gateway.apis.responses.order import CALLS, RESULTS
from gateway.apis.responses.resource import is_ours
from gateway.apis.shapes import as_list, text_at
from gateway.apis.tools import tool_name
from gateway.apis.turns import Turns
from gateway.core.errors import invalid_request
from gateway.core.jsontext import Json, dumps
from gateway.core.request import UNKNOWN_SIZE, RequestFeatures

MAX_IDS = 20_000  # in one call

_REFERENCE_MEMBERS = 2  # `id` and `type`
_RESPONSES_ONLY_FIELDS = ("background", "conversation", "prompt", "top_logprobs")
_CALLS_AND_RESULTS = (*CALLS, *RESULTS)
_PORTABLE_ITEMS = (None, "message", "reasoning", "item_reference", "web_search_call", *_CALLS_AND_RESULTS)


def read_features(body: Body, max_output: int | None) -> RequestFeatures:
    if body.get("conversation"):
        raise invalid_request(
            "`conversation` is shared by all who use a provider key. Use `previous_response_id` instead"
        )
    if body.get("background"):
        raise invalid_request("A `background` response could not be metered or fetched here. Use `stream` instead")
    turns = body.input if "input" in body.names else []
    if isinstance(turns, str | Raw):
        turns = [turns]
    listed = body.turns or (Turns(turns, split=False) if type(turns) is list else None)
    runs = list(listed.summaries(_census)) if listed else []
    issued = sum(run.issued for run in runs)
    if issued > MAX_IDS:
        raise invalid_request(f"A call may have at most {MAX_IDS:,} items with ids")
    points_at_items = any(run.points_at_items for run in runs)
    references = sum(run.references for run in runs) if points_at_items else 0
    previous_id = body.get("previous_response_id")
    previous = None if previous_id is None else str(previous_id)
    features = conversation_features(
        body,
        listed,
        system=body.get("instructions"),
        has_schema=text_at(body.get("text"), "format", "type") == "json_schema",
        more_tools=tuple(name for run in runs for name in run.tools),
        max_output=max_output,
        effort=text_at(body.get("reasoning"), "effort"),
    )
    return replace(
        features,
        continued=features.continued or bool(previous) or points_at_items,
        media_margin=features.media_margin + references * UNKNOWN_SIZE,  # until `with_items` has their copies
        previous=previous,
        has_items=bool(issued),
        points_at_items=points_at_items,
        stores=body.get("store") is not False,
    )


class _Census(Struct, frozen=True, gc=False):
    """What a run of items holds."""

    issued: int
    references: int
    points_at_items: bool
    tools: list[str]  # that they offer


def _census(turns: list[Any]) -> _Census:
    issued = items.issued(turns)
    references = [item for _, item in issued if items.reference_id(item)]
    points_at_items = any(len(item) <= _REFERENCE_MEMBERS for item in references)
    tools = [tool_name(tool) for item in items.tool_carriers(turns) for tool in item["tools"]]
    return _Census(len(issued), len(references), points_at_items, tools)


def with_items(body: Body, copies: dict[int, Json]) -> tuple[Body, RequestFeatures]:
    """A request with copies in place of its references, so that models are judged on its whole history."""
    features = body.features
    media = Media()
    media.add(copies.values())
    added = len(dumps(list(copies.values())))
    whole = body.edited({"input": items.expanded(body.input, copies)}, size=body.size + added)
    return whole, replace(
        features,
        needs=features.needs | media.needs,
        text_bytes=features.text_bytes + added - media.other_bytes,
        media_tokens=features.media_tokens + media.tokens,
        media_margin=max(features.media_margin - len(copies) * UNKNOWN_SIZE, 0) + media.margin,
    )


def losses(body: Body, target: str) -> Iterator[str]:
    """All that translation to `target` would lose."""
    yield from portability.field_losses(body, _RESPONSES_ONLY_FIELDS)
    if "message.output_text.logprobs" in (body.get("include") or ()):
        yield "logprobs"
    yield from portability.format_losses((body.get("text") or {}).get("format"))
    yield from portability.tool_losses(body, _tool_losses)
    yield from portability.tool_choice_losses(body, ("function", "custom"))
    yield from portability.turn_losses(body, _item_losses, target)


def _tool_losses(tools: Any) -> Iterator[str]:
    for tool in tools or ():
        if tool["type"] == "namespace":
            yield from _tool_losses(tool["tools"])
        elif tool["type"] not in ("function", "custom") and not _is_client_search(tool):
            yield portability.named("tool", tool["type"])


def _is_client_search(item: Json) -> bool:
    return item.get("execution") == "client" and item["type"].startswith("tool_search")


def _item_losses(item: Json, target: str) -> Iterator[str]:
    kind = item.get("type")
    if kind in _CALLS_AND_RESULTS and type(item.get("output")) is not list:
        return
    if kind == "additional_tools" or _is_client_search(item):
        yield from _tool_losses(item.get("tools"))
    elif kind not in _PORTABLE_ITEMS and not is_ours(item):
        yield portability.named("input", kind)
    elif kind != "reasoning":
        for part in as_list(item.get("content") or item.get("output")):
            yield from _part_losses(part, target, takes_media=item.get("role", "user") == "user")


def _part_losses(part: Json, target: str, *, takes_media: bool) -> Iterator[str]:
    if part["type"] == "input_image" and takes_media:
        if part.get("image_url"):
            yield from portability.image_losses(part["image_url"], target)
        else:
            yield "file id"
    elif part["type"] == "input_file" and takes_media:
        yield from portability.file_losses(part, target)
    elif part["type"] not in portability.PLAIN_PARTS:
        yield portability.named("input", part["type"])
