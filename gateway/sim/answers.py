"""The plausible model: fills in whatever a scripted answer leaves open."""

import base64
import json
import secrets
from dataclasses import dataclass
from typing import Any

from gateway.sim.prompts import Prompt
from gateway.sim.steps import Answer, Json, Seen, ToolCall, Usage

TEXT = "Hello from the simulated provider."
BYTES_PER_TOKEN = 4

_STRINGS = {
    "date": "2030-01-15",
    "date-time": "2030-01-15T09:00:00Z",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Turn:
    """Everything that the model says, in no API's shape."""

    model: str
    text: str
    calls: list[Call]
    reasoning: str
    finish: str
    usage: Usage
    events: int | None
    signs_calls: bool
    filter_word: str | None

    def pieces(self, text: str) -> list[str]:
        """The text in the parts that a stream carries."""
        count = min(len(text), self.events or max(2, len(text.split())))
        return [text[len(text) * i // count : len(text) * (i + 1) // count] for i in range(count)]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def signature(model: str) -> str:
    """Stands for a signature or for encrypted reasoning: only the model that made it accepts it."""
    return base64.b64encode(f"signed by {model}".encode()).decode()


def tokens(text: str | bytes) -> int:
    return -(-len(text) // BYTES_PER_TOKEN)


def compose(answer: Answer, seen: Seen, prompt: Prompt, strict: str | None) -> Turn:
    text, wanted, finish = answer.text or "", answer.tools, str(answer.finish)
    if answer.text is None and not wanted:
        if tool := _tool_to_call(prompt):
            wanted = [ToolCall(tool)]
        else:
            text = json.dumps(example(prompt.schema, prompt.schema)) if prompt.schema else TEXT
        if prompt.limit and tokens(text) > prompt.limit:
            text, finish = text[: prompt.limit * BYTES_PER_TOKEN], "length"
    calls = [_call(call, seen, prompt, strict) for call in wanted]
    reasoning = answer.reasoning
    if reasoning is None:
        reasoning = "Let me think." if prompt.wants_reasoning or strict == "deepseek" else ""
    output = tokens(text) + tokens(reasoning) + sum(tokens(call.name + call.arguments) for call in calls)
    output = min(output, prompt.limit or output)
    return Turn(
        model=seen.model,
        text=text,
        calls=calls,
        reasoning=reasoning,
        finish="tools" if calls and finish == "stop" else finish,
        usage=answer.usage or Usage(tokens(seen.raw), output, reasoning=min(output, tokens(reasoning))),
        events=answer.events,
        filter_word=answer.filter_word,
        signs_calls=strict == "gemini",
    )


def _tool_to_call(prompt: Prompt) -> str | None:
    names = list(prompt.tools)
    if prompt.tool_choice in names:
        return prompt.tool_choice
    if not names or prompt.tool_choice == "none":
        return None
    if not prompt.after_tool_result:
        return names[0]
    # SDKs that take their result through a tool require a call, and list that tool last.
    return names[-1] if prompt.tool_choice == "required" else None


def _call(call: ToolCall, seen: Seen, prompt: Prompt, strict: str | None) -> Call:
    name = call.name or next(iter(prompt.tools), "lookup")
    schema = {"type": "object", **prompt.tools.get(name, {})}
    arguments = example(schema, schema) if call.arguments is None else call.arguments
    usual_id = new_id("")[:9] if strict == "mistral" else new_id("toolu_" if seen.api == "messages" else "call_")
    return Call(call.id or usual_id, name, arguments if isinstance(arguments, str) else json.dumps(arguments))


def example(schema: Json | bool, root: Json, depth: int = 0) -> Any:
    """A value that fits the common keywords of a JSON schema."""
    if isinstance(schema, bool) or depth > 12:
        return None
    if "$ref" in schema:
        target = root
        for name in schema["$ref"].split("/")[1:]:
            target = target[name]
        return example(target, root, depth + 1)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return example(options[0], root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: example(part, root, depth + 1) for name, part in schema.get("properties", {}).items()}
        case "array":
            return [example(schema.get("items", {}), root, depth + 1)] * schema.get("minItems", int(depth < 4))
        case "string":
            word = "example".ljust(schema.get("minLength", 0), "e")[: schema.get("maxLength")]
            return _STRINGS.get(schema.get("format", ""), word)
        case "integer" | "number":
            return schema.get("minimum", min(schema.get("exclusiveMinimum", 0) + 1, schema.get("maximum", 2**53)))
        case "boolean":
            return True
    return None
