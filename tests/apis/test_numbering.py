"""A Responses stream as llama.cpp writes it, with no indexes."""

from gateway.apis.sse import named_event
from gateway.sim import Raw

CALL = {"type": "function_call", "call_id": "fc_1", "name": "weather", "arguments": "{}"}
EVENTS = [
    {"type": "response.created", "response": {"id": "resp_1"}},
    {"type": "response.output_item.added", "item": {"type": "message", "id": "msg_1", "content": []}},
    {"type": "response.output_text.delta", "item_id": "msg_1", "delta": "Hi"},
    {"type": "response.output_item.added", "item": CALL | {"arguments": ""}},
    {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": "{}"},
    {"type": "response.output_item.done", "item": {"type": "message", "id": "msg_1"}},
    {"type": "response.output_item.done", "item": CALL},
    {"type": "response.completed", "response": {"id": "resp_1", "status": "completed"}},
]


def test_each_event_says_which_item_it_is_about(sim, start_gateway):
    providers = {"local": {"type": "llamacpp", "base_url": sim.url}}
    gateway = start_gateway({"providers": providers, "roles": {"chat": {"chain": ["local/m"]}}})
    sim.script("m", Raw(b"".join(map(named_event, EVENTS))))

    events = gateway.call("responses", stream=True).events

    assert [event.get("output_index") for event in events] == [None, 0, 0, 1, 1, 0, 1, None]
    assert (events[2]["content_index"], events[6]["item"]) == (0, CALL | {"id": "fc_1"})
