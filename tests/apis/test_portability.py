"""Whatever `lost_in` lets through must arrive."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.apis.bodies import body_of
from tests.apis.translation.samples import APIS, SCHEMA, model, request, translate

MARK = "bWFyaw00"
PNG, PDF = f"data:image/png;base64,{MARK}", f"data:application/pdf;base64,{MARK}"
TEXT = "data:text/plain;base64," + base64.b64encode(MARK.encode()).decode()
URL = f"https://example.invalid/{MARK}"
FUNCTION = {"type": "function", "name": MARK, "parameters": SCHEMA}
MARKED_SCHEMA = {"type": "object", "properties": {MARK: {"type": "string"}}}
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": MARK}}
PDF_BLOCK = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": MARK}}
TEXT_BLOCK = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": MARK}}


def item(*items):
    return {"input": [{"role": "user", "content": "Hello"}, *items]}


def output(*parts):
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
    return item(call, {"type": "function_call_output", "call_id": "1", "output": list(parts)})


def result(*blocks):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}
    answer = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": list(blocks)}]}
    return {"messages": [{"role": "user", "content": "Hello"}, call, answer]}


# Fields of a request, or the parts of its one message; then what is lost, everywhere or by target.
CASES = {
    "chat": [
        ({"tools": [{"type": "function", "function": {"name": MARK}}], "n": 1, "logprobs": False}, None),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": MARKED_SCHEMA}}}, None),
        ({"messages": [{"role": "developer", "content": MARK}]}, None),
        ({"messages": [{"role": "user", "content": "?"}, {"role": "assistant", "refusal": MARK}]}, None),
        ([{"type": "image_url", "image_url": {"url": PNG}}], None),
        ([{"type": "image_url", "image_url": {"url": URL}}], None),
        ([{"type": "image_url", "image_url": {"url": URL + ".pdf"}}], None),
        (
            [{"type": "image_url", "image_url": {"url": URL.replace("s:", ":")}}],
            {"messages": "image URL without https"},
        ),
        ([{"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}}], None),
        ([{"type": "file", "file": {"filename": "a.txt", "file_data": TEXT}}], None),
        ([{"type": "file", "file": {"file_data": PNG}}], {"messages": "file that is neither PDF nor text"}),
        ([{"type": "file", "file": {"file_id": "file-1"}}], "file id"),
        ([{"type": "input_audio", "input_audio": {"data": MARK}}], "input_audio input"),
        ([{"type": "a\r\nb"}], "unknown input"),
        ({"tools": [{"type": "custom", "custom": {"name": MARK}}]}, "custom tool"),
        ({"tool_choice": {"type": "allowed_tools"}}, "allowed_tools tool choice"),
        ({"functions": [{"name": MARK}]}, "functions"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"modalities": ["text", "audio"]}, "audio"),
        ({"n": 2}, "n > 1"),
        ({"provider": {"zdr": True}}, "provider"),
        ({"guided_json": SCHEMA}, "guided_json"),
        ({"logprobs": True}, "logprobs"),
    ],
    "responses": [
        ({"input": MARK, "top_logprobs": 0, "background": False}, None),
        ({"tools": [FUNCTION]}, None),
        ({"tools": [{**FUNCTION, "defer_loading": True}]}, None),
        ({"tools": [{"type": "custom", "name": MARK}]}, None),
        ({"tools": [{"type": "namespace", "name": "n", "description": "", "tools": [FUNCTION]}]}, None),
        ({"tools": [{"type": "tool_search", "execution": "client", "description": MARK, "parameters": SCHEMA}]}, None),
        (item({"type": "additional_tools", "role": "developer", "tools": [FUNCTION]}), None),
        ({"text": {"format": {"type": "json_schema", "name": "s", "schema": MARKED_SCHEMA}}}, None),
        ([{"type": "input_image", "image_url": PNG}], None),
        ([{"type": "input_image", "image_url": URL}], None),
        ([{"type": "input_file", "filename": "a.pdf", "file_data": PDF}], None),
        (output({"type": "input_text", "text": MARK}), None),
        (output({"type": "input_image", "image_url": PNG}), None),
        (output({"type": "input_file", "filename": "a.pdf", "file_data": PDF}), None),
        (item({"role": "assistant", "content": [{"type": "refusal", "refusal": MARK}]}), None),
        (
            item(
                {
                    "type": "web_search_call",
                    "id": "ws_1",
                    "status": "completed",
                    "action": {"type": "search", "query": MARK},
                }
            ),
            None,
        ),
        ([{"type": "input_image", "file_id": "file-1"}], "file id"),
        ([{"type": "input_file", "file_url": URL}], "file URL"),
        (item({"type": "compaction", "encrypted_content": MARK}), "compaction input"),
        (item({"type": "computer_call_output", "call_id": "1"}), "computer_call_output input"),
        *(({"tools": [{"type": kind}]}, f"{kind} tool") for kind in ("web_search", "mcp", "shell", "tool_search")),
        ({"include": ["message.output_text.logprobs"]}, "logprobs"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"background": True}, "background"),
    ],
    "messages": [
        ({"system": [{"type": "text", "text": MARK}]}, None),
        ({"messages": [{"role": "user", "content": "?"}, {"role": "system", "content": MARK}]}, None),
        ({"tools": [{"name": MARK, "input_schema": SCHEMA, "defer_loading": True}]}, None),
        ({"output_config": {"format": {"type": "json_schema", "schema": MARKED_SCHEMA}}}, None),
        *(([block], None) for block in (IMAGE_BLOCK, PDF_BLOCK, TEXT_BLOCK)),
        *((result(block), None) for block in (IMAGE_BLOCK, PDF_BLOCK, TEXT_BLOCK)),
        (result({"type": "tool_reference", "tool_name": MARK}), None),
        ([{"type": "image", "source": {"type": "url", "url": URL}}], None),
        ([{"type": "image", "source": {"type": "file", "file_id": "file_1"}}], "file id"),
        ([{"type": "document", "source": {"type": "url", "url": URL}}], "file URL"),
        ([{**TEXT_BLOCK, "citations": {"enabled": True}}], "citations"),
        (result({"type": "search_result", "content": []}), "search_result input"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124 tool"),
        ({"inference_geo": "us"}, "inference_geo"),
        ({"mcp_servers": [{"name": "m"}]}, "mcp_servers"),
    ],
}


@pytest.mark.parametrize(
    ("source", "target", "case", "loss"),
    [(source, target, *case) for source in APIS for target in APIS if target != source for case in CASES[source]],
)
def test_it_arrives_or_is_named(source, target, case, loss):
    body = request(source, case) if isinstance(case, list) else request(source, **case)
    loss = loss.get(target) if isinstance(loss, dict) else loss
    assert body_of(source, body).lost_in(target) == loss
    assert body_of(source, body).lost_in(source) is None
    if loss is None:
        assert MARK in json.dumps(translate(source, target, body, model()).request)


WORDS = st.sampled_from(
    ["messages", "input", "tools", "content", "type", "role", "source", "n", "text", "file", "image", "tool_result"]
)
ANYTHING = st.recursive(
    st.none() | st.integers() | WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner)
)


@given(st.sampled_from(APIS), st.sampled_from(APIS), st.dictionaries(WORDS, ANYTHING))
def test_a_malformed_body_never_raises(source, target, body):
    assert isinstance(body_of(source, body).lost_in(target), str | None)
