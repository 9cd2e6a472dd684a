"""Reads a chat request into the neutral terms, and writes one from them."""

from typing import Any

from msgspec import Raw

from gateway.apis.body import Body
from gateway.apis.compat import GEMINI_SIGNATURE
from gateway.apis.content import CACHE_CONTROL
from gateway.apis.neutral import seals
from gateway.apis.neutral.notes import (
    DRAWN_IMAGES,
    IS_ERROR,
    REASONING,
    hints_in,
    note_names,
    note_others,
)
from gateway.apis.neutral.request import (
    Call,
    Content,
    Image,
    OutputFormat,
    Reasoning,
    Request,
    Result,
    Text,
    Tool,
    Turn,
    add_result,
    add_run,
    joined,
    media,
    read_parts,
    stop_sequences,
    words,
)
from gateway.apis.neutral.writing import Writing, marked
from gateway.apis.shapes import as_object, text_at
from gateway.core.jsontext import Json
from gateway.core.model import Model

_READ = frozenset(
    {
        *("model", "messages", "tools", "stream", "stream_options", "n", "modalities", "logprobs", "stop"),
        *("max_tokens", "max_completion_tokens", "tool_choice", "parallel_tool_calls"),
        *("response_format", "reasoning_effort", "reasoning"),
    }
)
_USUAL_MEMBERS = frozenset({"role", "content", "tool_calls", "tool_call_id"})
_READ_MEMBERS = _USUAL_MEMBERS | {
    *("refusal", "reasoning_content", "reasoning", "thinking_blocks", "images", CACHE_CONTROL),
    *("parsed", "index"),  # which SDKs add to what they were given
}
_DETAILS = ("auto", "low", "high")
_CARRIED_HINTS: tuple[str, ...] = ("temperature", "top_p", "service_tier")
_STORE_CHATS = ("openai", "azure")  # the types of provider that can keep a chat call, and ask whose it is


# Reading.


def read_request(body: Body, notes: list[str]) -> Request:
    if body.turns is None:
        raise TypeError("not a list of messages")
    turns: list[Turn] = []
    ends = []
    for run, noted in body.turns.readings(_read_messages):
        add_run(turns, run)
        ends.append(len(turns))
        note_names(noted, notes)
    features = body.features
    request = Request(turns, max_output=features.max_output, effort=features.effort)
    if body.turns.known:
        request.known = [(end, run.memo) for end, run in zip(ends, body.turns.known, strict=False)]
    names = body.names
    request.hints = hints_in(body, _READ)
    if "tool_choice" in names or "parallel_tool_calls" in names:
        _read_tool_choice(body, request)
    if "response_format" in names:
        request.output = _read_output_format(body.get("response_format") or {})
    if "stop" in names:
        request.stop = stop_sequences(body.get("stop"))
    if "reasoning" in names:
        note_others(as_object(body.get("reasoning")), ("effort",), notes)
    return request


def _read_messages(messages: list[Json]) -> tuple[list[Turn], list[str]]:
    """Some messages as turns, and the notes on them."""
    turns: list[Turn] = []
    notes: list[str] = []
    for message in messages:
        _read_message(message, turns, notes)
    return turns, list(dict.fromkeys(notes))


def _read_message(message: Json, turns: list[Turn], notes: list[str]) -> None:
    role = message["role"]
    content: Any = message.get("content")
    is_one_text = type(content) is Raw or (type(content) is str and content != "")
    parts: list[Any] = [Text(content)] if is_one_text else _read_content(content)
    if not _USUAL_MEMBERS.issuperset(message):
        parts = _with_unusual_members(message, parts, notes)
    if role == "tool":
        add_result(turns, Result(message["tool_call_id"], parts))
    elif role == "assistant":
        for call in message.get("tool_calls") or ():
            if "extra_content" in call:
                parts += _read_signature(call, notes)
            parts.append(_read_call(call))
        turns.append(Turn(role, parts))
    elif role in ("user", "system", "developer"):
        turns.append(Turn(role, parts))
    else:
        raise ValueError("not a role")


def _read_content(content: Any) -> list[Any]:
    if content is None or content == "":
        return []
    return read_parts(content, _read_part)


def _read_part(part: Json) -> Content:
    kind = part["type"]
    if kind == "image_url":
        image = part["image_url"]
        return media(image) if type(image) is str else media(image["url"], detail=image.get("detail"))
    if kind == "input_audio":
        return media(f"data:audio/{part[kind]['format']};base64,{part[kind]['data']}", is_file=True)
    if kind == "file":
        return media(part["file"]["file_data"], name=part["file"].get("filename"), is_file=True)
    return Text(words(part["refusal" if kind == "refusal" else "text"]))


def _with_unusual_members(message: Json, parts: list[Any], notes: list[str]) -> list[Any]:
    # A tool's message may repeat the name of its call.
    note_others(message, _READ_MEMBERS | {"name"} if message["role"] == "tool" else _READ_MEMBERS, notes)
    if not parts and message.get("refusal"):
        parts = [Text(words(message["refusal"]))]
    if parts and message.get(CACHE_CONTROL):
        parts[-1].cache = message[CACHE_CONTROL]
    if message["role"] != "assistant":
        return parts
    thoughts = [seals.of_block(block) for block in message.get("thinking_blocks") or ()]
    if not thoughts and (text := message.get("reasoning_content") or message.get("reasoning")):
        thoughts = [Reasoning(words(text))]
    return thoughts + parts + list(map(_read_part, message.get("images") or ()))


def _read_signature(call: Json, notes: list[str]) -> list[Reasoning]:
    if signature := text_at(call, "extra_content", "google", "thought_signature"):
        return [Reasoning(seal=GEMINI_SIGNATURE + signature, redacted=True)]
    notes.append(REASONING)
    return []


def _read_call(call: Json) -> Call:
    function = call["function"]
    return Call(call["id"], function["name"], function.get("arguments") or "", call.get(CACHE_CONTROL))


def _read_tool_choice(body: Body, request: Request) -> None:
    choice = body.get("tool_choice")
    if type(choice) is dict:
        request.forced_tool = choice["function"]["name"]
    elif choice:
        request.tool_choice = "required" if choice == "any" else choice  # Mistral's word
    request.parallel_calls = body.get("parallel_tool_calls")


def _read_output_format(asked: Json) -> OutputFormat | None:
    if asked.get("type") not in ("json_object", "json_schema"):
        return None
    named = asked.get("json_schema") or {}
    return OutputFormat(
        named.get("schema"), named.get("name") or "output", named.get("description"), bool(named.get("strict"))
    )


def read_tools(written: list[Json], notes: list[str]) -> list[Tool]:
    tools = []
    for tool in written:
        function = tool["function"]
        note_others(tool, ("type", "function", CACHE_CONTROL), notes)
        note_others(function, ("name", "description", "parameters", "strict"), notes)
        strict = bool(function.get("strict"))
        cache = tool.get(CACHE_CONTROL)
        tools.append(Tool(function["name"], function.get("description"), function.get("parameters"), strict, cache))
    return tools


def asked_of_reply(body: Body) -> Json:
    if "stream_options" not in body.names:
        return {}
    return {"include_usage": as_object(body.get("stream_options")).get("include_usage")}


# Writing.


def keeps_marks(model: Model) -> bool:
    """Whether a request can have cache marks and signed thinking. litellm has a place for both."""
    return "chat" in model.provider.through_litellm


def write_request(request: Request, writing: Writing) -> Json:
    messages: list[Json] = []
    extended = keeps_marks(writing.model)
    for turn in request.turns:
        if turn.role == "assistant":
            _write_answer(turn, messages, writing, extended=extended)
        else:
            _write_turn(turn, messages, writing, extended=extended)
    fields: Json = {"messages": messages}
    if writing.tools is not None:
        _write_tool_choice(request, fields)
    if request.max_output:
        fields["max_tokens"] = request.max_output
    if request.effort:
        fields["reasoning_effort"] = request.effort
    if request.stop:
        fields["stop"] = request.stop
    if request.output is not None:
        fields["response_format"] = _output_format(request.output)
    carried = (*_CARRIED_HINTS, "prompt_cache_key") if writing.model.profile.cache_key else _CARRIED_HINTS
    if request.hints and writing.model.provider.type in _STORE_CHATS:
        carried += ("user", "safety_identifier")
        if request.hints.get("store") is False:  # true would ask for a reply to continue from, which chat's never is
            carried += ("store",)
    writing.carry_hints(request, fields, carried)
    return fields


def _write_turn(turn: Turn, messages: list[Json], writing: Writing, *, extended: bool) -> None:
    """Writes a message for each tool's result, and one for the rest."""
    rest: list[Content] = []
    for part in turn.parts:
        if type(part) is not Result:
            rest.append(part)
            continue
        texts: list[Content] = [each for each in part.content if type(each) is Text]
        if len(texts) < len(part.content):  # a tool's message takes only text
            rest += [each for each in part.content if type(each) is not Text]
            writing.notes.append("tool_result_media")
        if part.is_error:
            writing.notes.append(IS_ERROR)
        message = {"role": "tool", "content": _content(texts, writing, extended), "tool_call_id": part.call_id}
        messages.append(_with_mark(message, part, writing, extended) if part.cache else message)
    if rest or not turn.parts:
        messages.append({"role": turn.role, "content": _content(rest, writing, extended)})


def _write_answer(turn: Turn, messages: list[Json], writing: Writing, *, extended: bool) -> None:
    said: list[Content] = []
    calls = []
    thoughts = []
    for part in turn.parts:
        if type(part) is Call:
            function = {"name": part.name, "arguments": part.arguments_text()}
            call = {"id": part.id, "type": "function", "function": function}
            calls.append(_with_mark(call, part, writing, extended) if part.cache else call)
        elif type(part) is Reasoning:
            thoughts.append(part)
        elif type(part) is Text:
            said.append(part)
        else:
            writing.notes.append(DRAWN_IMAGES)
    if not said and not calls:  # which servers refuse
        if thoughts:
            writing.notes.append(REASONING)
        return
    message = {"role": "assistant", "content": _content(said, writing, extended) if said else None}
    if calls:
        message["tool_calls"] = calls
    if thoughts:
        _write_reasoning(thoughts, message, writing, extended=extended)
    messages.append(message)


def _write_reasoning(thoughts: list[Reasoning], message: Json, writing: Writing, *, extended: bool) -> None:
    if texts := [thought.text for thought in thoughts if thought.text]:
        message["reasoning_content"] = joined(texts)
    takes_geminis = writing.model.profile.thought_signatures and "tool_calls" in message
    for thought in thoughts:
        if takes_geminis and thought.seal.startswith(GEMINI_SIGNATURE):
            signature = thought.seal.removeprefix(GEMINI_SIGNATURE)
            message["tool_calls"][0].setdefault("extra_content", {"google": {"thought_signature": signature}})
        elif extended and seals.is_anthropics(thought.seal):
            message.setdefault("thinking_blocks", []).append(seals.as_block(thought))
        elif thought.seal:
            writing.notes.append(REASONING)


def _content(parts: list[Content], writing: Writing, extended: bool) -> Any:
    """A message's content. It is one string where it can be, since many servers take no more from most roles."""
    if len(parts) == 1 and type(parts[0]) is Text and not parts[0].cache:
        return parts[0].text
    texts = [part.text for part in parts if type(part) is Text and not (extended and part.cache)]
    if len(texts) < len(parts):
        if any(type(part) is Image and part.detail not in (None, *_DETAILS) for part in parts):
            writing.notes.append("detail")
        return [_with_mark(_part(part), part, writing, extended) for part in parts]
    for part in parts:
        writing.drop_mark(part)
    return joined(texts)


def _part(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        detail = {"detail": part.detail} if part.detail in _DETAILS else {}
        return {"type": "image_url", "image_url": {"url": part.url, **detail}}
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": part.url}}


def _with_mark(written: Json, holder: Any, writing: Writing, extended: bool) -> Json:
    if extended:
        return marked(written, holder)
    writing.drop_mark(holder)
    return written


def _write_tool_choice(request: Request, fields: Json) -> None:
    if request.forced_tool:
        fields["tool_choice"] = {"type": "function", "function": {"name": request.forced_tool}}
    elif request.tool_choice:
        fields["tool_choice"] = request.tool_choice
    if request.parallel_calls is not None:
        fields["parallel_tool_calls"] = request.parallel_calls


def _output_format(output: OutputFormat) -> Json:
    if output.schema is None:
        return {"type": "json_object"}
    named = {"name": output.name, "schema": output.schema, "strict": output.strict}
    if output.description:
        named["description"] = output.description
    return {"type": "json_schema", "json_schema": named}


def write_tools(tools: list[Tool], writing: Writing) -> list[Json]:
    written = []
    for tool in tools:
        members = {"name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": tool.strict}
        function = {name: value for name, value in members.items() if value}
        written.append(
            _with_mark({"type": "function", "function": function}, tool, writing, keeps_marks(writing.model))
        )
    return written
