"""Reads a Gemini request into the neutral terms, and writes one from them."""

from collections import defaultdict, deque
from mimetypes import guess_type
from typing import Any

from msgspec import Raw

from gateway.apis.body import Body
from gateway.apis.compat import GEMINI_SIGNATURE, SIGNATURE_IN_ID, UNSIGNED_CALL
from gateway.apis.content import SYSTEM_ROLES
from gateway.apis.gemini import signatures, thinking
from gateway.apis.gemini.compat import CALL, RESULT, SIGNATURE
from gateway.apis.gemini.request import (
    AS_LIST,
    CONFIG,
    FUNCTIONS,
    JSON_TYPE,
    MODES,
    calling_of,
    enforces_calls,
    functions_of,
    settings_of,
    tool_choice,
)
from gateway.apis.gemini.schemas import json_schema
from gateway.apis.gemini.spelling import each_of, part_of
from gateway.apis.loosening import STRICT
from gateway.apis.neutral.notes import REASONING, hints_in, note_others, stays_strict
from gateway.apis.neutral.request import (
    Call,
    Content,
    File,
    Image,
    OutputFormat,
    Reasoning,
    Request,
    Result,
    Text,
    Tool,
    Turn,
    inline_data,
    joined,
    media,
    stop_sequences,
    words,
)
from gateway.apis.neutral.schema_tool import schema_tool
from gateway.apis.neutral.writing import Writing
from gateway.apis.schema_fitting import is_enforced_by_gemini
from gateway.apis.shapes import as_list, member
from gateway.core.jsontext import Json, decode, dumps

# Chat's name for each setting that both APIs have.
_HINTS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "seed": "seed",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
}
_READ = frozenset(
    {"model", "stream", AS_LIST, "contents", "systemInstruction", "tools", "toolConfig", CONFIG, "serviceTier"}
)
_READ_SETTINGS = frozenset(
    {
        *("maxOutputTokens", "stopSequences", "candidateCount", "thinkingConfig", "responseModalities"),
        *("responseMimeType", "responseSchema", "responseJsonSchema", *_HINTS),
    }
)
_ROLES = {"user": "user", "assistant": "model", **dict.fromkeys(SYSTEM_ROLES, "system")}
_SERVICE_TIERS = ("flex", "priority")
_URL_SAFE = str.maketrans("-_", "+/")


# Reading.


def read_request(body: Body, notes: list[str]) -> Request:
    turns = []
    calls = _CallIds()
    if system := _read_parts(member(body.get("systemInstruction"), "parts"), calls, notes):
        turns.append(Turn("system", system))
    for content in body.input:
        is_answer = content.get("role") == "model"
        parts = _read_parts(content.get("parts"), calls, notes)
        if is_answer and turns and turns[-1].role == "assistant":  # an SDK keeps each chunk of a stream as a content
            _continue_answer(turns[-1].parts, parts)
        else:
            turns.append(Turn("assistant" if is_answer else "user", parts))
    features = body.features
    config = settings_of(body)
    note_others(config, _READ_SETTINGS, notes)
    request = Request(turns, max_output=features.max_output, effort=features.effort)
    request.stop = stop_sequences(config.get("stopSequences"))
    request.hints = hints_in(body, _READ) | {hint: config[name] for name, hint in _HINTS.items() if name in config}
    if features.service_tier in _SERVICE_TIERS:
        request.hints["service_tier"] = features.service_tier
    schema = json_schema(config, "responseJsonSchema", "responseSchema")
    if schema is not None or config.get("responseMimeType") == JSON_TYPE:
        request.output = OutputFormat(schema, strict=stays_strict(schema, notes))
    calling = calling_of(body)
    _read_tool_choice(calling, request)
    if features.tools and enforces_calls(calling):
        notes.append(STRICT)
    return request


class _CallIds:
    """Pairs calls with their results. Gemini needs no ids, and goes by names and order."""

    def __init__(self) -> None:
        self._count = 0
        self._waiting: defaultdict[str, deque[str]] = defaultdict(deque)  # by name

    def of_call(self, call: Json) -> str:
        self._count += 1
        call_id: str = call.get("id") or f"call_{self._count}"
        self._waiting[call["name"]].append(call_id)
        return call_id

    def of_result(self, result: Json) -> str:
        waiting = self._waiting[result["name"]]
        given: str = result.get("id") or "call_0"
        if given in waiting:
            waiting.remove(given)
            return given
        return waiting.popleft() if waiting else given


def _read_parts(written: Any, calls: _CallIds, notes: list[str]) -> list[Any]:
    parts: list[Any] = []
    for part in each_of(written):
        if CALL in part:
            call = part[CALL]
            if part.get(SIGNATURE) not in (None, UNSIGNED_CALL):
                parts += signatures.held_in(part[SIGNATURE])
            parts.append(Call(calls.of_call(call), call["name"], call.get("args") or {}))
        elif RESULT in part:
            parts.append(_read_result(part_of(part, RESULT), calls, notes))
        elif file := part_of(part, "inlineData") or part_of(part, "fileData"):
            parts.append(_read_file(file))
        elif part.get("thought"):
            notes.append(REASONING)
        elif part.get("text"):
            parts.append(Text(words(part["text"])))
    return parts


def _continue_answer(answer: list[Any], parts: list[Any]) -> None:
    for part in parts:
        last = answer[-1] if answer else None
        if type(part) is Text and type(last) is Text:
            last.text = joined([last.text, part.text], between="")
        else:
            answer.append(part)


def _read_result(result: Json, calls: _CallIds, notes: list[str]) -> Result:
    """Google's clients put a text under `output`, `result` or `error`. Anything else goes as JSON."""
    response = result.get("response") or {}
    name = next(iter(response), None)
    is_text = len(response) == 1 and name in ("output", "result", "error") and type(response[name]) is str
    said = response[name] if is_text else dumps(response).decode()
    content: list[Content] = [Text(said), *_read_parts(result.get("parts"), calls, notes)]
    return Result(calls.of_result(result), content, is_error=is_text and name == "error")


def _read_file(file: Json) -> Content:
    if "fileUri" in file:
        return Image(file["fileUri"])
    kind = "text/plain" if file["mimeType"].startswith("text/") else file["mimeType"]
    data = file["data"].translate(_URL_SAFE)  # Google's Python SDK writes the other alphabet
    return media(f"data:{kind};base64,{data}{'=' * (-len(data) % 4)}", name=file.get("displayName"))


def _read_tool_choice(calling: Json, request: Request) -> None:
    request.tool_choice = tool_choice(calling)
    allowed = as_list(calling.get("allowedFunctionNames"))
    if request.tool_choice == "required" and len(allowed) == 1:
        request.forced_tool = allowed[0]


def read_tools(written: list[Json], notes: list[str]) -> list[Tool]:
    tools = []
    for function in functions_of(written):
        note_others(function, ("name", "description", "parameters", "parametersJsonSchema"), notes)
        schema = json_schema(function, "parametersJsonSchema", "parameters")
        tools.append(Tool(function["name"], function.get("description"), schema))
    return tools


def asked_of_reply(body: Body) -> Json:
    return {"includeThoughts": part_of(settings_of(body), "thinkingConfig").get("includeThoughts")}


# Writing.


def write_request(request: Request, writing: Writing) -> Json:
    fields: Json = {}
    system, fields["contents"] = _write_turns(request.turns, writing)
    if system:
        fields["systemInstruction"] = {"parts": system}
    output = request.output
    if writing.tools is not None:
        if output is not None and thinking.is_before_gemini_3(writing.model.profile):
            if tool := schema_tool(request, output, writing):
                functions = functions_of(decode(writing.tools)) + functions_of(write_tools([tool], writing))
                fields["tools"] = [{FUNCTIONS: functions}]
            output = None
        _write_tool_choice(request, fields, writing)
    hints = request.hints or {}
    if hints.get("service_tier") in _SERVICE_TIERS and writing.model.provider.type != "vertex":
        fields["serviceTier"] = hints.pop("service_tier")
    if config := _write_settings(request, output, hints, writing):
        fields[CONFIG] = config
    writing.carry_hints(request, fields, ())
    return fields


def _write_settings(request: Request, output: OutputFormat | None, hints: Json, writing: Writing) -> Json:
    config = {name: hints.pop(hint) for name, hint in _HINTS.items() if hint in hints}
    if request.max_output:
        config["maxOutputTokens"] = request.max_output
    if request.stop:
        config["stopSequences"] = request.stop
    if request.effort:
        config["thinkingConfig"] = thinking.with_effort(
            {"includeThoughts": True}, request.effort, writing.model.profile
        )
    if output is not None:
        config["responseMimeType"] = JSON_TYPE
        if output.schema is not None:
            described = {"description": output.description} if output.description else {}
            config["responseJsonSchema"] = described | output.schema
            if output.strict and not is_enforced_by_gemini(output.schema):
                writing.notes.append(STRICT)
    return config


def _write_turns(turns: list[Turn], writing: Writing) -> tuple[list[Json], list[Json]]:
    """The system prompt's parts, and the contents. A later system turn keeps its role, for fitting to change."""
    system: list[Json] = []
    contents: list[Json] = []
    names: dict[str, str] = {}  # of the calls so far, by id
    for turn in turns:
        role = _ROLES[turn.role]
        parts = _write_parts(turn.parts, names, writing)
        if role == "system" and not contents:
            system += parts
        elif role == "model" and contents and contents[-1]["role"] == role:
            contents[-1]["parts"] += parts
        elif parts or role == "user":
            contents.append({"role": role, "parts": parts})
    return system, contents


def _write_parts(parts: list[Any], names: dict[str, str], writing: Writing) -> list[Json]:
    written: list[Json] = []
    attached: list[Json] = []  # files that tools returned, which only some models take inside a result
    signed: Json = {}  # for the next call
    for part in parts:
        if type(part) is Reasoning:
            if part.seal.startswith(GEMINI_SIGNATURE):
                signed = {SIGNATURE: part.seal.removeprefix(GEMINI_SIGNATURE)}
            elif part.seal:
                writing.notes.append(REASONING)
            continue
        writing.drop_mark(part)
        if type(part) is Call:
            names[part.id] = part.name
            written.append(_write_call(part, writing) | signed)
            signed = {}
        elif type(part) is Result:
            written.append(_write_result(part, names))
            attached += [_write_content(each, writing) for each in part.content if type(each) is not Text]
        else:
            written.append(_write_content(part, writing))
    if attached:
        writing.notes.append("tool_result_media")
    return written + attached


def _write_call(call: Call, writing: Writing) -> Json:
    call_id, _, signature = call.id.partition(SIGNATURE_IN_ID)
    written: Json = {CALL: {"id": call_id, "name": call.name, "args": writing.input_of(call)}}
    return written | {SIGNATURE: signature} if signature else written


def _write_result(result: Result, names: dict[str, str]) -> Json:
    said: str | Raw = joined([each.text for each in result.content if type(each) is Text])
    response = {"error" if result.is_error else "output": said}
    call_id = result.call_id.partition(SIGNATURE_IN_ID)[0]
    return {RESULT: {"id": call_id, "name": names.get(result.call_id, ""), "response": response}}


def _write_content(part: Content, writing: Writing) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    if not isinstance(part, File) and part.detail not in (None, "auto"):
        writing.notes.append("detail")
    return file_part(part.url)


def file_part(url: str) -> Json:
    """The part for a data URL or an address."""
    if inline := inline_data(url):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    return {"fileData": {"fileUri": url, "mimeType": guess_type(url.partition("?")[0])[0] or "image/jpeg"}}


def _write_tool_choice(request: Request, fields: Json, writing: Writing) -> None:
    if request.forced_tool:
        calling = {"mode": "ANY", "allowedFunctionNames": [request.forced_tool]}
        fields["toolConfig"] = {"functionCallingConfig": calling}
    elif request.tool_choice:
        fields["toolConfig"] = {"functionCallingConfig": {"mode": MODES[request.tool_choice]}}
    if request.parallel_calls is False:
        writing.notes.append("parallel_tool_calls")


def write_tools(tools: list[Tool], writing: Writing) -> list[Json]:
    functions = []
    for tool in tools:
        members = {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
        functions.append({name: value for name, value in members.items() if value})
        writing.drop_mark(tool)
        if tool.strict:
            writing.notes.append(STRICT)
    return [{FUNCTIONS: functions}]
