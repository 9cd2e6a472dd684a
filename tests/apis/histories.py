"""Histories written once for every API, and what a model is sent for them."""

import json

from gateway.apis.draft import Destination, Draft
from gateway.core.model import Model, Provider
from gateway.core.request import RequestFeatures
from gateway.providers.profiles import profile_of
from gateway.sim import prompts, strict
from gateway.sim.steps import Seen
from tests.apis.bodies import body_of, sent

OBJECT = {"type": "object", "properties": {"city": {"type": "string"}}}


def turns_field(api):
    return "input" if api == "responses" else "messages"


def tool(api, name="f", schema=OBJECT, **fields):
    if api == "messages":
        return {"name": name, "input_schema": schema, **fields}
    function = {"name": name, "parameters": schema, **fields}
    return {"type": "function", **({"function": function} if api == "chat" else function)}


def calls(api, ids, name="f"):
    function = {"name": name, "arguments": "{}"}
    if api == "responses":
        return [{"type": "function_call", "call_id": id, **function} for id in ids]
    if api == "chat":
        return [
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids]}
        ]
    return [{"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": {}} for id in ids]}]


def result(api, id, text):
    return {
        "chat": {"role": "tool", "tool_call_id": id, "content": text},
        "responses": {"type": "function_call_output", "call_id": id, "output": text},
        "messages": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]},
    }[api]


def history(api, steps, name="f"):
    """A request from steps such as `user:Hi`, `calls:a,b` and `result:a:Rain`."""
    turns = []
    for step in steps:
        kind, said = step.split(":", 1)
        if kind == "calls":
            turns += calls(api, said.split(","), name)
        elif kind == "result":
            turns.append(result(api, *said.split(":", 1)))
        else:
            turns.append({"role": "system" if (api, kind) == ("messages", "developer") else kind, "content": said})
    return {turns_field(api): turns, "tools": [tool(api, name)]}


def steps_of(request):
    """The reverse of `history`, for a request of any API."""
    opening = request.get("instructions") or request.get("system")
    steps = [f"system:{block['text']}" for block in prompts.blocks({"content": opening})]
    for turn in request.get("messages") or request["input"]:
        if results := prompts.result_ids_in(turn) if turn.get("role") != "user" else ():
            steps.append(f"result:{results[0]}:{turn.get('content') or turn['output']}")
            continue
        for block in prompts.blocks(turn):
            if block["type"] == "tool_result":
                steps.append(f"result:{block['tool_use_id']}:{block['content']}")
            elif "text" in block:
                steps.append(f"{turn.get('role', 'reasoning')}:{block['text']}")
        if ids := prompts.call_ids_in(turn):
            steps.append("calls:" + ",".join(ids))
    return steps


def fit(type, model_id, api, request, **terms):
    """The request with its turns and tools fitted, and the draft. The caller's own body must not have changed."""
    profile = profile_of(type, model_id)
    model = Model("m", Provider(type, type, (), {}, (), {}, {}, profile), model_id, profile=profile)
    body = body_of(api, request)
    draft = Draft(body)
    body.api.history_fitter.fit(draft, Destination(model=model, features=RequestFeatures(), **terms))
    fitted = sent(draft.body())
    assert sent(body.edited({body.api.input_field: body.input})) == request
    assert (fitted != request) == bool(draft.notes)
    assert len(set(draft.notes)) == len(draft.notes)
    return fitted, draft


def complaint(like, model_id, api, request):
    """What the simulated provider says against a request."""
    body = {"model": model_id, **request, **({"max_tokens": 100} if api == "messages" else {})}
    seen = Seen(api, "", {}, json.dumps(body).encode(), body, model_id, "", 0)
    return strict.complaint(like, seen, prompts.read(seen))
