import json

import pytest

from gateway.sim.cache import prompt_blocks
from tests.apis.histories import fit, history

CLAUDE = ("anthropic", "claude-sonnet-5-5")
MARK = {"cache_control": {"type": "ephemeral"}}
STEPS = ["user:A", "assistant:B", "user:C", "calls:a", "result:a:D"]
LINE = "x-anthropic-billing-header: cc_version=2.1.9.abc; cc_entrypoint=cli; cch=1a2b3;"


def text(said, **fields):
    return {"type": "text", "text": said, **fields}


def marked(model, api, request):
    request, draft = fit(*model, api, request, translated=True, cache_marks=True)
    marks = [block.get("text") or block.get("content") for block in prompt_blocks(request) if "cache_control" in block]
    return marks, draft.notes


def test_marks_go_after_the_system_prompt_where_the_last_call_ended_and_at_the_end():
    wanted = (["S", "C", "D"], ["prompt_cache"])
    assert marked(CLAUDE, "messages", history("messages", STEPS) | {"system": "S"}) == wanted
    assert marked(("openrouter", "anthropic/claude-opus-5"), "chat", history("chat", ["system:S", *STEPS])) == wanted


@pytest.mark.parametrize(
    ("model", "api"),
    [(("openrouter", "openai/gpt-5.5"), "chat"), (("", "claude-opus-5"), "chat"), (("", "m"), "messages")],
)
def test_a_model_that_needs_no_marks_gets_none(model, api):
    assert marked(model, api, history(api, STEPS)) == ([], [])


@pytest.mark.parametrize("where", ["request", "tool", "system", "block", "result"])
def test_a_caller_that_marks_its_own_prompt_is_left_to_it(where):
    request = history("messages", STEPS) | {"system": [text("S")]}
    result = request["messages"][-1]["content"][0]
    result["content"] = [text("D")]
    holders = {"tool": request["tools"][0], "system": request["system"][0], "result": result["content"][0]}
    (holders | {"request": request, "block": result})[where].update(MARK)
    assert marked(CLAUDE, "messages", request)[1] == []


def test_marks_for_claude_leave_a_chat_request_only_where_they_are_refused():
    plain = history("chat", []) | {"messages": [{"role": "user", "content": [text("A")]}]}
    given = {
        "messages": [{"role": "user", "content": [text("A", **MARK)], **MARK}],
        "tools": [plain["tools"][0] | MARK],
    }
    request, draft = fit("mistral", "m", "chat", given)
    assert (request, draft.notes) == (plain, ["cache_control"])
    assert fit("openrouter", "m", "chat", given)[0] == given


def test_the_word_in_a_tools_schema_is_no_mark():
    request = json.loads(json.dumps(history("messages", STEPS)).replace("city", "cache_control"))
    assert marked(CLAUDE, "messages", request)[1] == ["prompt_cache"]


@pytest.mark.parametrize(
    ("system", "left"),
    [
        ([text(LINE), text("S", **MARK)], [text("S", **MARK)]),
        ([text(f"{LINE}\n{'S' * 300}")], [text("S" * 300)]),
        (f"{LINE}\n\nS", "S"),
        (LINE, None),
    ],
)
def test_claude_codes_billing_line_goes_only_to_anthropic(system, left):
    request = history("messages", ["user:A"]) | {"system": system}
    assert fit(*CLAUDE, "messages", request)[0] == request
    for model in ("", "m"), ("deepseek", "m"), ("bedrock", "global.anthropic.claude-opus-5"):
        fitted, draft = fit(*model, "messages", request)
        assert (fitted.get("system"), draft.notes) == (left, ["billing_line"])
