import pytest

from tests.apis.test_compat import USER, fitted, messages_turn

HIGH = {"output_config": {"effort": "high"}, "max_tokens": 8000, "messages": [USER]}
ADAPTIVE = {"thinking": {"type": "adaptive"}}


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-4-5-20250929", "claude-opus-4-20250514"])
@pytest.mark.parametrize("more", [{}, ADAPTIVE])
def test_effort_becomes_a_budget_that_leaves_room_to_answer(model, more):
    sent, notes = fitted("anthropic", "messages", HIGH | more, model_id=model)
    assert (sent["thinking"], "output_config" in sent) == ({"type": "enabled", "budget_tokens": 4000}, False)
    assert notes == ["effort_dropped", "budget_tokens=4000"]


@pytest.mark.parametrize("model", ["claude-opus-4-6", "claude-sonnet-5-5", "claude-opus-4-10", "qwen"])
def test_other_models_get_it_as_it_is(model):
    assert fitted("anthropic", "messages", HIGH | ADAPTIVE, model_id=model) == (HIGH | ADAPTIVE, [])


@pytest.mark.parametrize(
    "obstacle", [{"max_tokens": 1024}, {"temperature": 0}, {"tool_choice": {"type": "any"}}, messages_turn()]
)
@pytest.mark.parametrize("more", [{}, ADAPTIVE])
def test_there_is_no_thinking_where_it_would_be_refused(obstacle, more):
    sent, _ = fitted("anthropic", "messages", HIGH | more | obstacle, model_id="claude-haiku-4-5")
    assert not sent.keys() & {"thinking", "output_config"}
