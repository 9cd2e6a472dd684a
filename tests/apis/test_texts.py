"""A body's texts: all that a model reads, and nothing else, at every size."""

import json

import pytest

from tests.apis.bodies import body_of, sent

TEXT, OTHER = "say cat", "cat"  # each stands where its name says
PROPERTY = {"type": OTHER, "format": OTHER, "description": TEXT, "enum": [TEXT], "default": {"name": TEXT}}
SCHEMA = {"type": "object", "properties": {OTHER: PROPERTY, "input": PROPERTY}, "required": [OTHER]}
ARGUMENTS = json.dumps({OTHER: [TEXT]}, separators=(",", ":"))
REQUESTS = {
    "chat": {
        "model": OTHER,
        "user": OTHER,
        "tools": [{"type": "function", "function": {"name": OTHER, "description": TEXT, "parameters": SCHEMA}}],
        "documents": [{"title": TEXT}],
        "prediction": {"type": "content", "content": TEXT},
        "messages": [
            {"role": "system", "content": TEXT},
            {"role": "user", "name": OTHER, "content": [{"type": "text", "text": TEXT}, {"image_url": {"url": OTHER}}]},
            {
                "role": "assistant",
                "reasoning_content": TEXT,
                "tool_calls": [{"id": OTHER, "function": {"name": OTHER, "arguments": ARGUMENTS}}],
            },
            {"role": "tool", "tool_call_id": OTHER, "content": TEXT},
        ],
    },
    "responses": {
        "instructions": TEXT,
        "prompt": {"id": OTHER, "variables": {OTHER: TEXT}},
        "text": {"format": {"type": "json_schema", "name": OTHER, "schema": SCHEMA}},
        "tools": [{"type": "function", "name": OTHER, "description": TEXT, "parameters": SCHEMA}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": TEXT}, {"image_url": OTHER}]},
            {"type": "reasoning", "id": OTHER, "summary": [{"text": TEXT}], "encrypted_content": OTHER},
            {"type": "function_call", "call_id": OTHER, "name": OTHER, "arguments": ARGUMENTS},
            {"type": "custom_tool_call", "call_id": OTHER, "name": OTHER, "input": TEXT},
            {"type": "function_call_output", "call_id": OTHER, "output": TEXT},
            {"type": "apply_patch_call", "status": OTHER, "operation": {"path": TEXT, "diff": TEXT}},
            {"type": "local_shell_call", "action": {"env": {"name": TEXT}, "working_directory": TEXT}},
            {"type": "mcp_call", "server_label": OTHER, "error": TEXT},
            {"type": "not_invented_yet", "remark": TEXT, "file_id": OTHER},
        ],
    },
    "messages": {
        "system": [{"type": "text", "text": TEXT}],
        "tools": [{"name": OTHER, "description": TEXT, "input_schema": SCHEMA, "input_examples": [{"id": TEXT}]}],
        "context_management": {"edits": [{"type": OTHER, "instructions": TEXT}]},
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": TEXT}}]},
            {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": OTHER}}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": TEXT, "signature": OTHER}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": OTHER, "input": {OTHER: {"name": TEXT}}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": TEXT}]}]},
        ],
    },
    "embeddings": {"input": [TEXT, TEXT], "user": OTHER},
    "decisions": {"input": TEXT, "questions": [{"type": "predicate", "name": OTHER, "instructions": TEXT}]},
}


@pytest.mark.parametrize("api", REQUESTS)
@pytest.mark.parametrize("padding", [0, 300, 20_000, 400_000])
def test_every_text_is_seen_and_edited_and_nothing_else(api, padding):
    text = TEXT + "!" * padding
    written = json.dumps(REQUESTS[api]).replace(TEXT, text)
    body = body_of(api, json.loads(written))
    assert body.texts() == [text] * written.count(text)
    edited = body.with_texts(lambda said: said.replace("cat", "dog"))
    assert sent(edited) == json.loads(written.replace(TEXT, "say dog"))
    assert sent(body) == json.loads(written)


def test_an_edit_that_changes_nothing_gives_the_same_body():
    body = body_of("chat", REQUESTS["chat"])
    assert body.with_texts(str.strip) is body


def calling(arguments):
    return {"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}]}


@pytest.mark.parametrize(
    ("arguments", "edited"),
    [
        (r'{"cat": "\u0063at"}', r'{"cat":"\"dog\""}'),
        ('["cat", 1.10, 1e3]', r'["\"dog\"",1.10,1e3]'),
        ('{"a": "cat', '{"a": ""dog"'),
        (r'{"a": "cat \ud83d"}', r'{"a":"\"dog\" \ud83d"}'),
    ],
    ids=["escaped", "numbers", "malformed", "half an emoji"],
)
def test_arguments_are_edited_inside_their_json(arguments, edited):
    body = body_of("chat", calling(arguments)).with_texts(lambda said: said.replace("cat", '"dog"'))
    assert sent(body) == calling(edited)


def test_an_edit_sees_half_an_emoji_as_it_was_sent():
    body = body_of("responses", {"input": "add 8 \ud83d \ufdd0d83d"})
    assert body.texts() == ["add 8 \ud83d \ufdd0d83d"]
    assert sent(body.with_texts(lambda said: said.replace("8", "9"))) == {"input": "add 9 \ud83d \ufdd0d93d"}
