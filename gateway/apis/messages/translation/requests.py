"""Reads a Messages request into the neutral terms, and writes one from them."""

import re
from itertools import chain
from typing import Any

from msgspec import Struct

from gateway.apis import prompt_cache
from gateway.apis.body import Body
from gateway.apis.content import CACHE_CONTROL, SYSTEM_ROLES, THINKING_BLOCKS
from gateway.apis.loosening import STRICT
from gateway.apis.neutral import seals
from gateway.apis.neutral.notes import REASONING, hints_in, note_names, note_others, stays_strict
from gateway.apis.neutral.request import (
    Call,
    Content,
    File,
    Image,
    OutputFormat,
    Part,
    Reasoning,
    Request,
    Result,
    Text,
    Tool,
    Turn,
    inline_data,
    media,
    stop_sequences,
    words,
)
from gateway.apis.neutral.schema_tool import schema_tool
from gateway.apis.neutral.writing import NO_PARAMETERS, Writing, marked
from gateway.apis.schema_fitting import can_be_closed
from gateway.apis.shapes import as_text
from gateway.apis.turns import Turns
from gateway.core.jsontext import Json, decode

DEFAULT_MAX_TOKENS = 4096

_READ = frozenset(
    {
        *("model", "messages", "system", "tools", "stream", "max_tokens", "stop_sequences", "tool_choice"),
        *("thinking", "output_config", "output_format"),
    }
)
_NOT_THE_SAME_ELSEWHERE = ("metadata", "service_tier")  # although other APIs have fields of these names
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_CHOICE_TYPES = {neutral: own for own, neutral in _CHOICES.items()}
_LEAST_BUDGETS = ((4096, "high"), (2048, "medium"), (0, "low"))
_OPAQUE_ID = re.compile(r"(?![+\d ()-]{7,}$)[^@]{1,256}")  # Anthropic refuses an e-mail address or a phone number


# Reading.


def read_request(body: Body, notes: list[str]) -> Request:
    names = body.names
    turns = []
    if "system" in names and (system := _read_system(body.peek("system") or "", notes)):
        turns.append(Turn("system", system))
    if body.turns is None:
        raise TypeError("not a list of messages")
    for run, noted in body.turns.readings(_read_messages):
        turns += run
        note_names(noted, notes)
    request = Request(turns, max_output=body.features.max_output)
    if "stop_sequences" in names:
        request.stop = stop_sequences(body.get("stop_sequences"))
    request.hints = hints_in(body, _READ)
    notes += [name for name in _NOT_THE_SAME_ELSEWHERE if request.hints.pop(name, None)]
    if "tool_choice" in names:
        _read_tool_choice(body.get("tool_choice") or {}, request)
    if not names.isdisjoint(("thinking", "output_config", "output_format")):
        _read_output_config(body, request, notes)
    return request


def _read_messages(messages: list[Json]) -> tuple[list[Turn], list[str]]:
    """Some messages as turns, and the notes on them."""
    turns = []
    notes: list[str] = []
    for message in messages:
        if message["role"] not in ("user", "assistant", "system"):
            raise ValueError("not a role")
        if len(message) > 2:
            note_others(message, ("role", "content"), notes)
        turns.append(Turn(message["role"], _read_content(message["content"], notes)))
    return turns, list(dict.fromkeys(notes))


def _read_system(given: Any, notes: list[str]) -> list[Any]:
    system = prompt_cache.without_billing_line(given)  # which only Anthropic reads
    if system is not given:
        notes.append(prompt_cache.BILLING_LINE)
    return _read_content(system, notes)


def _read_content(content: Any, notes: list[str]) -> list[Any]:
    if type(content) is not list:
        return [Text(content)] if words(content) != "" else []
    parts: list[Part] = []
    for block in content:
        kind = block["type"]
        cache = block.get(CACHE_CONTROL)
        if kind == "text":
            if block["text"] != "":
                parts.append(Text(words(block["text"]), cache))
            if block.get("citations"):
                notes.append("citations")
        elif kind == "tool_use":
            parts.append(Call(block["id"], block["name"], block.get("input") or {}, cache))
        elif kind == "tool_result":
            returned = _read_content(block.get("content") or "", notes)
            parts.append(Result(block["tool_use_id"], returned, bool(block.get("is_error")), cache))
        elif kind in THINKING_BLOCKS:
            parts.append(seals.of_block(block))
        else:
            part = _read_other_block(block, notes)
            part.cache = cache
            parts.append(part)
    return parts


def _read_other_block(block: Json, notes: list[str]) -> Content:
    if block["type"] == "tool_reference":
        notes.append("tool_reference")
        return Text(words(block["tool_name"]))
    source = block["source"]
    is_text = source["type"] == "text"
    note_others(block, ("type", "source", "citations", CACHE_CONTROL, "" if is_text else "title"), notes)
    if is_text:
        return Text(words(source["data"]))
    url = source["url"] if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"
    return media(url, name=block.get("title"), is_file=block["type"] == "document")


def _read_tool_choice(choice: Json, request: Request) -> None:
    if choice.get("type") == "tool":
        request.forced_tool = choice["name"]
    elif choice:
        request.tool_choice = _CHOICES[choice["type"]]  # type: ignore[assignment]
    if choice.get("disable_parallel_tool_use"):
        request.parallel_calls = False


def _read_output_config(body: Body, request: Request, notes: list[str]) -> None:
    config = body.get("output_config") or {}
    note_others(config, ("effort", "format"), notes)
    if asked := config.get("format") or body.get("output_format"):
        schema = asked.get("schema")
        request.output = OutputFormat(schema, strict=stays_strict(schema, notes))
    thinking = body.get("thinking") or {}
    if thinking.get("type") == "disabled":  # few models have a level for that
        notes.append(REASONING)
    elif config.get("effort") or not thinking:
        request.effort = config.get("effort")
    elif thinking["type"] == "enabled":
        request.effort = next(effort for least, effort in _LEAST_BUDGETS if thinking["budget_tokens"] >= least)
    else:
        request.effort = "high"  # which is what adaptive thinking has by default


def read_tools(written: list[Json], notes: list[str]) -> list[Tool]:
    tools = []
    for tool in written:
        note_others(tool, ("type", "name", "description", "input_schema", "strict", CACHE_CONTROL), notes)
        schema = tool.get("input_schema")
        strict = bool(tool.get("strict")) and stays_strict(schema, notes)
        tools.append(Tool(tool["name"], tool.get("description"), schema, strict, tool.get(CACHE_CONTROL)))
    return tools


def asked_of_reply(body: Body) -> Json:
    return {}


# Writing.


def write_request(request: Request, writing: Writing) -> Json:
    fields: Json = {}
    system, messages = _write_history(request, writing) if request.known else _write_turns(request.turns, writing)
    if system:
        fields["system"] = system
    fields["messages"] = messages
    fields["max_tokens"] = request.max_output or writing.model.max_output or DEFAULT_MAX_TOKENS
    if not request.max_output and not writing.model.max_output:
        writing.notes.append(f"max_tokens={DEFAULT_MAX_TOKENS}")
    if request.stop:
        fields["stop_sequences"] = request.stop
    if request.effort and request.effort != "none":
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        fields["output_config"] = {"effort": request.effort}
    if request.output is not None:
        _write_output_format(request, request.output, fields, writing)
    if writing.tools is not None or writing.schema_tool:
        _write_tool_choice(request, fields)
    if request.hints and _OPAQUE_ID.fullmatch(as_text(request.hints.get("user"))):
        fields["metadata"] = {"user_id": request.hints.pop("user")}
    writing.carry_hints(request, fields, ("temperature", "top_p", "top_k", CACHE_CONTROL))
    return fields


class _Written(Struct, frozen=True, gc=False):
    """What some turns were written as. Calls share it, and never change it."""

    turns: list[Turn]
    system: list[Json]
    messages: Turns
    notes: list[str]


def _write_history(request: Request, writing: Writing) -> tuple[list[Json], list[Json]]:
    """Like `_write_turns`, but what has come before is not written again."""
    runs: list[_Written] = []
    start = 0
    for end, memo in request.known:
        end = _last_answer(request.turns, start, end)
        if end == start:
            continue
        turns = request.turns[start:end]
        run: _Written | None = memo.get((_Written, writing.masked))
        if run is None or run.turns != turns:
            apart = Writing(writing.model, [], writing.masked)
            system, messages = _write_turns(turns, apart)
            run = memo[_Written, writing.masked] = _Written(turns, system, Turns(messages, split=False), apart.notes)
        runs.append(run)
        writing.notes += run.notes
        start = end
    system, later = _write_turns(request.turns[start:], writing)
    writing.known = [run.messages for run in runs]
    messages = list(chain(*map(Turns.as_list, writing.known), later))
    return list(runs[0].system if runs else system), messages


def _last_answer(turns: list[Turn], start: int, end: int) -> int:
    """The last turn in a range that is sure to open a message of its own, or else the range's start."""
    for index in range(end - 1, start, -1):
        parts = turns[index].parts
        is_answer = turns[index].role == "assistant" and turns[index - 1].role == "user"
        if is_answer and parts and type(parts[-1]) is not Reasoning:  # which may be left out
            return index
    return start


def _write_turns(turns: list[Turn], writing: Writing) -> tuple[list[Json], list[Json]]:
    """The system prompt, and the messages."""
    system: list[Json] = []
    messages: list[Json] = []
    previous = None
    for turn in turns:
        role = "system" if turn.role in SYSTEM_ROLES else turn.role
        blocks = _blocks(turn.parts, writing)
        if role == previous:
            messages[-1]["content"] += blocks
        elif role == "system" and not messages:
            system += blocks
        elif blocks or role == "user":
            messages.append({"role": role, "content": blocks})
            previous = role
    return system, messages


def _blocks(parts: list[Any], writing: Writing) -> list[Json]:
    blocks = []
    for part in parts:
        kind = type(part)
        if kind is Text:
            block = {"type": "text", "text": part.text}
        elif kind is Call:
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": writing.input_of(part)}
        elif kind is Result:
            block = {"type": "tool_result", "tool_use_id": part.call_id, "content": _returned(part.content, writing)}
            if part.is_error:
                block["is_error"] = True
        elif kind is Reasoning:
            if seals.is_anthropics(part.seal):
                blocks.append(seals.as_block(part))
            else:
                writing.notes.append(REASONING)
            continue
        else:
            block = _media_block(part, writing)
        blocks.append(marked(block, part) if part.cache else block)
    return blocks


def _returned(content: list[Content], writing: Writing) -> Any:
    if len(content) == 1 and type(content[0]) is Text and not content[0].cache:
        return content[0].text
    return _blocks(content, writing) or ""


def source_of(url: str) -> Json:
    """The `source` of an image or a document."""
    if inline := inline_data(url):
        return {"type": "base64", "media_type": inline[0], "data": inline[1]}
    return {"type": "url", "url": url}


def _media_block(part: Image | File, writing: Writing) -> Json:
    source = source_of(part.url)
    if isinstance(part, File):
        return {"type": "document", "source": source, **({"title": part.name} if part.name else {})}
    if part.detail not in (None, "auto"):
        writing.notes.append("detail")
    return {"type": "image", "source": source}


def _write_output_format(request: Request, output: OutputFormat, fields: Json, writing: Writing) -> None:
    # The native format closes every object, which would leave a caller that asked for any JSON, or a map, with `{}`.
    if output.schema is not None and writing.model.profile.native_schema and can_be_closed(output.schema):
        schema = {"description": output.description, **output.schema} if output.description else output.schema
        fields.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    elif tool := schema_tool(request, output, writing):
        offered = [] if writing.tools is None else decode(writing.tools)
        fields["tools"] = offered + write_tools([tool], writing)


def _write_tool_choice(request: Request, fields: Json) -> None:
    choice: Json = {"type": _CHOICE_TYPES[request.tool_choice or "auto"]}
    if request.forced_tool:
        choice = {"type": "tool", "name": request.forced_tool}
    if request.parallel_calls is False and choice["type"] != "none":
        choice["disable_parallel_tool_use"] = True
    if request.tool_choice or len(choice) > 1:
        fields["tool_choice"] = choice


def write_tools(tools: list[Tool], writing: Writing) -> list[Json]:
    written = []
    for tool in tools:
        described = {"description": tool.description} if tool.description else {}
        schema = {"type": "object", **tool.schema} if tool.schema else NO_PARAMETERS
        written.append(marked({"name": tool.name, **described, "input_schema": schema}, tool))
        if tool.strict:
            writing.notes.append(STRICT)
    return written
