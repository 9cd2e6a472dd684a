"""Reads a Gemini request: what it asks for, and what of that no other API can carry."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

from msgspec import UNSET

from gateway.apis import portability, values
from gateway.apis.attachments import Media
from gateway.apis.body import Body
from gateway.apis.draft import Draft
from gateway.apis.fields import checked_count, is_streamed
from gateway.apis.gemini import thinking
from gateway.apis.gemini.spelling import camel, each_of, in_camel_case, part_of
from gateway.apis.history import gist_of
from gateway.apis.litellm_fields import is_litellms
from gateway.apis.shapes import as_list, as_object, as_objects, as_text, member
from gateway.core.errors import invalid_request
from gateway.core.jsontext import Json, decode, dumps
from gateway.core.request import UNKNOWN_SIZE, RequestFeatures

CONFIG = "generationConfig"
FUNCTIONS = "functionDeclarations"
JSON_TYPE = "application/json"
MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}  # by chat's `tool_choice`
AS_LIST = ":list"  # a field of our own, for a call whose reply goes in a JSON list

# By the start of a MIME type: the kind of part that it counts as. Any other is a document.
_MEDIA = {"image": "image", "video": "video_url", "audio": "input_audio"}
_HELD_AT_GOOGLE = ("cachedContent", "continuationToken")  # each stands for input that is not in the body
_GEMINI_ONLY_FIELDS = (*_HELD_AT_GOOGLE, "modelArmorConfig")
_GEMINI_ONLY_SETTINGS = ("responseLogprobs", "speechConfig", "imageConfig", "responseFormat", "translationConfig")
_PORTABLE_PARTS = frozenset({"text", "thought", "thoughtSignature", "functionCall", "mediaResolution", "partMetadata"})
_CHOICES = {mode: choice for choice, mode in MODES.items()}
_CHOOSE_MODELS = ("routingConfig", "modelSelectionConfig", "modelConfig")


def respellings(body: Body) -> Json:
    """The changes that give a body's top level its usual names and lists. What is beneath stays as it was written."""
    changes: Json = {}
    if "_" in "".join(body.names):
        names = [name for name in body.names if not is_litellms(name)]  # which are known by their own spelling
        changes = {name: UNSET for name in names if camel(name[:100]) != name}
        usual = in_camel_case({name: None if name == "contents" else body.get(name) for name in names})
        changes |= {name: value for name, value in usual.items() if name not in body.names}
    if body.tools is None and type(tool := body.get("tools")) is dict:
        changes["tools"] = [tool]
    if body.turns is None and type(body.input) is dict:
        changes["contents"] = [body.get("contents")]
    return changes


def settings_of(request: Body | Draft) -> Json:
    """A request's `generationConfig`, with its members by their usual names."""
    return in_camel_case(as_object(request.get(CONFIG)))


def calling_of(request: Body | Draft) -> Json:
    """A request's `functionCallingConfig`, with its members by their usual names."""
    return part_of(in_camel_case(as_object(request.get("toolConfig"))), "functionCallingConfig")


def enforces_calls(calling: Json) -> bool:
    """Whether a `functionCallingConfig` holds every call to its function's schema."""
    return as_text(calling.get("mode")).upper() in ("ANY", "VALIDATED")


def tool_choice(calling: Json) -> Any:
    """What a `functionCallingConfig` asks for, in chat's words, or None."""
    return _CHOICES.get(as_text(calling.get("mode")).upper())


def read_features(body: Body) -> RequestFeatures:
    turns = body.turns
    if turns is None:
        raise invalid_request("`contents` must be a list")
    config = settings_of(body)
    for name in _CHOOSE_MODELS:
        if config.get(name):
            raise invalid_request(f"`{name}` lets the provider choose other models. Put them in the role's chain")
    media = Media.total(turns.summaries(_media_in))
    tools = tool_names(body)
    needs = {*media.needs, *(("tools",) if tools else ()), *(("json_schema",) if output_schema(config) else ())}
    system = body.get("systemInstruction")
    system_digest = values.digest(system) if system else None
    first = as_object(turns[0]).get("parts") if turns.count else None
    return RequestFeatures(
        model=as_text(body.get("model")),
        streamed=is_streamed(body),
        needs=frozenset(needs),
        tools=tools,
        effort=thinking.effort_of(part_of(config, "thinkingConfig")),
        service_tier=as_text(body.get("serviceTier")).lower(),
        text_bytes=body.size - media.other_bytes,
        media_tokens=media.tokens,
        media_margin=media.margin if body.names.isdisjoint(_HELD_AT_GOOGLE) else UNKNOWN_SIZE,
        max_output=_count(config, "maxOutputTokens"),
        choices=_count(config, "candidateCount") or 1,
        turns=turns.count,
        continued=turns.count > 1 and any(member(turns[index], "role") == "model" for index in range(turns.count)),
        opening=f"{system_digest}{blake2b(dumps(gist_of(first)), digest_size=12).hexdigest()}",
        system_digest=system_digest,
        tools_digest=body.tools.digest if body.tools and tools else None,
    )


def _count(config: Json, name: str) -> int | None:
    """A setting that counts something. Google also takes a number written as a string."""
    value = config.get(name)
    if type(value) is str and value.isascii() and value.isdigit():
        value = int(value[:12])
    return None if value is None else checked_count(value, f"{CONFIG}.{name}")


def _media_in(turns: list[Any]) -> Media:
    media = Media()
    for turn in as_objects(turns):
        add_media(turn.get("parts"), media)
    return media


def add_media(parts: Any, media: Media) -> None:
    """Counts what some parts hold besides text."""
    for part in each_of(parts):
        if len(part) == 1 and "text" in part:
            continue
        media.add_sealed(len(as_text(part.get("thoughtSignature"))))
        if file := part_of(part, "inlineData") or part_of(part, "fileData"):
            kind = as_text(file.get("mimeType")).partition("/")[0]
            if kind != "text" or "data" not in file:
                media.add_file(_MEDIA.get(kind, "document"), file)
        elif "functionResponse" in part:
            add_media(part_of(part, "functionResponse").get("parts"), media)


def output_schema(config: Json) -> Any:
    """The schema that the answer must fit, as it is written, or None."""
    return config.get("responseJsonSchema") or config.get("responseSchema")


def functions_of(tools: Any) -> list[Json]:
    """The declarations of the caller's own functions."""
    return [function for tool in each_of(tools) for function in each_of(tool.get(FUNCTIONS))]


def tool_names(body: Body) -> tuple[str, ...]:
    """The names of the functions, and the kinds of the hosted tools."""
    summary = body.tools
    if summary is None:
        return ()

    def names() -> tuple[str, ...]:
        tools = decode(summary.written)
        return (*(as_text(function.get("name")) for function in functions_of(tools)), *_hosted_tools(tools))

    return summary.remembered(tool_names, names)


def _hosted_tools(tools: list[Json]) -> Iterator[str]:
    return (
        kind for tool in each_of(tools) for kind, settings in tool.items() if kind != FUNCTIONS and settings is not None
    )


def losses(body: Body, target: str) -> Iterator[str]:
    """All that translation to another API would lose."""
    yield from portability.field_losses(body, _GEMINI_ONLY_FIELDS)
    config = settings_of(body)
    yield from filter(config.get, _GEMINI_ONLY_SETTINGS)
    if body.features.choices > 1:
        yield "candidateCount"
    if any(str(modality).upper() != "TEXT" for modality in as_list(config.get("responseModalities"))):
        yield "responseModalities"
    if config.get("responseMimeType") not in (None, "text/plain", JSON_TYPE):
        yield "responseMimeType"
    allowed = as_list(calling_of(body).get("allowedFunctionNames"))
    if len(allowed) > 1 and set(allowed) != set(body.features.tools):
        yield "allowedFunctionNames"
    yield from portability.tool_losses(body, _tool_losses)
    yield from portability.turn_losses(body, _turn_losses, target)


def _tool_losses(tools: list[Json]) -> Iterator[str]:
    return (portability.named("tool", kind.lower()) for kind in _hosted_tools(tools))


def _turn_losses(turn: Json, target: str) -> Iterator[str]:
    return _part_losses(turn.get("parts"), target)


def _part_losses(parts: Any, target: str) -> Iterator[str]:
    for part in each_of(parts):
        for kind in part.keys() - _PORTABLE_PARTS:
            if kind == "functionResponse":
                yield from _part_losses(part_of(part, kind).get("parts"), target)
            elif kind in ("inlineData", "fileData"):
                yield from _file_losses(part_of(part, kind), target)
            elif part[kind] is not None:
                yield portability.named("input", kind.lower())


def _file_losses(file: Json, target: str) -> Iterator[str]:
    kind = as_text(file.get("mimeType"))
    address = as_text(file.get("fileUri"))
    if address and (not kind.startswith("image/") or not address.startswith("http") or ".googleapis.com/" in address):
        yield "file URL"
    elif address:
        yield from portability.image_losses(address, target)
    elif not kind.startswith(("image/", "text/", "application/pdf")):
        yield "file that is neither an image, PDF nor text"
