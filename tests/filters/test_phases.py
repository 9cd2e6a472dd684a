"""What the gateway does with a filter that misbehaves, or that reads the request late."""

import pytest

from tests.harness import ROOT, eventually

# Python imports this as it starts, ahead of the gateway.
SITECUSTOMIZE = """
import sys

import gateway.filters
from gateway.filters.base import Filter, Shortcut, Verdict


class Careless(Filter):
    async def on_request(self, request):
        return Shortcut("not a response") if request.body.get("user") == "shortcut" else request

    async def on_finish(self, response):
        raise ValueError


class Late(Filter):
    async def on_result(self, reply):
        return Verdict(passed=False, check=" ".join(reply.request.body.texts()))

    async def on_finish(self, response):
        print("Late has finished", file=sys.stderr)


gateway.filters.FILTERS += (Careless, Late)
"""


@pytest.fixture
def gateway(sim, start_gateway, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    settings = {"providers": {"p": {"base_url": sim.url}}, "roles": {"chat": {"chain": ["p/m"]}}}
    return start_gateway(settings, env={"PYTHONPATH": f"{ROOT}:{tmp_path}"})


@pytest.mark.parametrize("stream", [False, True])
def test_an_exception_in_the_last_phase_is_logged_and_spoils_nothing(gateway, stream):
    reply = gateway.call(stream=stream)
    assert (reply.status, reply.aborted, reply.error) == (200, False, None)
    [logged] = eventually(lambda: gateway.logs("internal_error"))
    assert (logged["id"], logged["error"]) == (reply.request_id, "ValueError")
    assert "Late has finished" in gateway.output()


def test_a_shortcut_that_is_no_response_is_an_internal_error_with_a_trace(gateway):
    reply = gateway.call(user="shortcut")
    assert (reply.status, gateway.trace(reply)["outcome"]) == (500, "internal_error")


def test_a_filter_can_read_the_prompt_after_a_live_stream(gateway):
    assert gateway.trace(gateway.call(stream=True))["contract"]["check"] == "Hello"
