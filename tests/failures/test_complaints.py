"""Which rejections say that a model does not support something, and which hints they mean."""

import json
from pathlib import Path

import pytest

from gateway.apis import APIS
from gateway.apis.body import Body
from gateway.apis.hints import HINTS
from gateway.failures.classify import classify
from gateway.failures.hint_names import hints_meant
from gateway.health.refused_hints import MOST_LESSONS, REMEMBERED_FOR, Lesson, RefusedHints

SENT = Body(APIS["chat"], {hint: 1 for hint in HINTS if "." not in hint} | {"output_config": {"effort": "low"}})


def labelled():
    for line in Path(__file__).with_name("complaints.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            label = line.strip("[]")
        elif line and not line.startswith("#"):
            body = line if line.startswith("{") else json.dumps({"error": {"message": line}})
            yield pytest.param(body.encode(), label, id=line[:70])


@pytest.mark.parametrize(("body", "label"), list(labelled()))
def test_a_rejection_gets_its_class_and_its_hints(body, label):
    failure = classify("", 400, {}, body, 0)
    found = failure.kind
    if failure.complaint is not None and failure.complaint.names:
        found = " ".join(sorted(hints_meant(failure.complaint, SENT))) + "?" * failure.complaint.conditional
    assert found == label


def test_a_lesson_lapses_and_lessons_are_bounded():
    memory = RefusedHints()
    memory.learn("other", "m", Lesson("seed"), 0)
    for number in range(10 * MOST_LESSONS):
        memory.learn("acme", "m", Lesson("top_p", circumstances=number), 0)
    assert len(memory.lessons("acme", "m", 1)) == MOST_LESSONS
    assert memory.lessons("other", "m", REMEMBERED_FOR - 1) == [Lesson("seed")]
    assert memory.lessons("other", "m", REMEMBERED_FOR) == []
    assert list(memory.by_tenant_and_model) == [("acme", "m")]
