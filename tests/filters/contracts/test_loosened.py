"""A schema that its model cannot enforce whole is enforced by the gateway, under the default contract too."""

import pytest

from gateway.sim import Answer, ToolCall
from tests.harness import STREAMING_APIS

REFUND = {
    "type": "object",
    "properties": {"amount": {"type": "integer", "minimum": 0, "multipleOf": 5}},
    "required": ["amount"],
    "additionalProperties": False,
}
OPEN_REFUND = REFUND | {"additionalProperties": True}
GOOD = '{"amount": 5}'
BAD = '{"amount": -5}'
APIS = (*STREAMING_APIS, "gemini")
MODELS = {
    "claude": "anthropic/claude-sonnet-4-5",
    "gpt": "openai/gpt-4.1",
    "gemini": "google/gemini-2.5-flash",
    "any-messages": "messages/any-messages",
    "any-chat": "chat/any-chat",
    "whole": "plain/whole",
}

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def output(api, schema=REFUND):
    named = {"name": "refund", "schema": schema, "strict": True}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "gemini": {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}},
    }[api]


def tools(api, schema=REFUND):
    """The strict tool `refund`, and `note`, which is not strict except on Gemini's API, where all or none are."""
    strict = {"refund": True, "note": False}
    if api == "gemini":
        functions = [{"name": name, "parametersJsonSchema": schema} for name in strict]
        calling = {"functionCallingConfig": {"mode": "VALIDATED"}}
        return {"tools": [{"functionDeclarations": functions}], "toolConfig": calling}
    field = "input_schema" if api == "messages" else "parameters"
    functions = [{"name": name, field: schema, "strict": each} for name, each in strict.items()]
    shape = {
        "chat": lambda function: {"type": "function", "function": function},
        "responses": lambda function: {"type": "function", **function},
        "messages": lambda function: function,
    }[api]
    return {"tools": list(map(shape, functions))}


def calling(arguments, name="refund", **how):
    return Answer("One moment.", tools=[ToolCall(name, arguments)], **how)


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    providers = {
        "anthropic": {"type": "anthropic", "base_url": module_sim.url, "keys": ["a"]},
        "openai": {"type": "openai", "base_url": module_sim.url, "keys": ["a"]},
        "google": {"base_url": module_sim.url, "apis": ["gemini"]},
        "messages": {"base_url": module_sim.url, "apis": ["messages"]},
        "chat": {"base_url": module_sim.url, "apis": ["chat"]},
        "plain": {"base_url": module_sim.url, "apis": list(APIS)},
    }
    roles = {role: {"chain": [model], "keepalive": 0.1} for role, model in MODELS.items()}
    return start_module_gateway({"providers": providers, "roles": roles})


@pytest.fixture
def ask(gateway, module_sim):
    def ask(api, role, answer, **body):
        module_sim.script(MODELS[role].partition("/")[2], answer)
        return gateway.call(api, role, **body)

    return ask


def assert_stopped(reply, check, why="does not fit the schema (minimum)"):
    assert reply.status == (200 if reply.streamed else 502)
    assert f"broke its contract ({check})" in reply.error["message"]
    assert why in reply.error["message"]


def notes(reply):
    return reply.headers.get("X-Gateway-Adjusted", "").split(", ")


@streamed_or_not
@pytest.mark.parametrize(
    ("api", "role", "schema", "note"),
    [
        *((api, "claude", REFUND, "schema_constraints") for api in APIS),
        *((api, "gemini", REFUND, "strict") for api in STREAMING_APIS),
        *((api, "gpt", OPEN_REFUND, "strict_dropped") for api in ("chat", "responses")),
        *((api, "any-chat", OPEN_REFUND, "strict") for api in ("messages", "gemini")),
    ],
)
def test_an_answer_outside_a_loosened_schema_is_an_error(gateway, ask, api, role, schema, note, stream):
    broken = ask(api, role, Answer(BAD, pace=0.01), stream=stream, **output(api, schema))
    kept = ask(api, role, Answer(GOOD), stream=stream, **output(api, schema))

    assert_stopped(broken, "json_schema")
    assert (kept.status, kept.error, kept.text) == (200, None, GOOD)
    assert note in notes(kept)


@streamed_or_not
@pytest.mark.parametrize("api", ["chat", "responses", "gemini"])
def test_so_is_one_that_came_as_a_tools_input(ask, api, stream):
    broken, kept = (
        ask(api, "any-messages", Answer(tools=[ToolCall("json_tool_call", text)]), stream=stream, **output(api))
        for text in (BAD, GOOD)
    )

    assert_stopped(broken, "json_schema")
    assert (kept.error, kept.text.replace(" ", "")) == (None, GOOD.replace(" ", ""))
    assert "schema_as_tool" in notes(kept)


LOOSENED_TOOLS = [
    ("messages", "claude", REFUND, "schema_constraints"),
    *((api, "any-messages", REFUND, "strict") for api in ("chat", "responses", "gemini")),
    *((api, "gemini", REFUND, "strict") for api in STREAMING_APIS),
    *((api, "gpt", OPEN_REFUND, "strict_dropped") for api in ("chat", "responses")),
    *((api, "any-chat", OPEN_REFUND, "strict") for api in ("messages", "gemini")),
]


@streamed_or_not
@pytest.mark.parametrize(("api", "role", "schema", "note"), LOOSENED_TOOLS)
def test_a_call_outside_a_loosened_strict_tool_is_an_error(ask, api, role, schema, note, stream):
    broken = ask(api, role, calling(BAD, pace=0.005), stream=stream, **tools(api, schema))
    kept = ask(api, role, calling(GOOD, pace=0.005), stream=stream, **tools(api, schema))

    assert_stopped(broken, "tool_arguments")
    assert (kept.error, kept.text, kept.arguments.replace(" ", "")) == (None, "One moment.", GOOD.replace(" ", ""))
    assert note in notes(kept)


@streamed_or_not
def test_so_is_one_outside_a_custom_tools_regular_expression(ask, stream):
    offered = [
        {"type": "custom", "name": "sku", "format": {"type": "grammar", "syntax": "regex", "definition": r"A\d+|B"}}
    ]
    broken, kept = (
        ask("responses", "any-chat", calling({"content": text}, "sku", pace=0.005), stream=stream, tools=offered)
        for text in ("A12 or so", "A12")
    )

    assert_stopped(broken, "tool_arguments", "(pattern)")
    assert b"A12" not in broken.raw
    assert (kept.error, b'"input":"A12"' in kept.raw) == (None, True)


@pytest.mark.parametrize(
    ("regex", "right", "wrong"),
    [
        (r"\w+", "café", "ca fé"),
        (r"[\w-]+\s\d\W", "é-\x85٣…", "é-\x85٣é"),
        (r"(?s)a.*", "a\nb", "b\na"),
        (r"a.*", "a\rb", "a\nb"),
        (r"a[\s\S]*", "aé\n", "é"),
        (r"[[:alpha:]\]]+", "ab]", "ab1"),
        (r"[\u4e00-\u9fff]+", "中文", "é"),
        (r"^(?P<month>Jan|Feb) \d{1,2}$", "Jan 3", "Jan 3\n"),
        (r"\\w", r"\w", "w"),
        (r"\b[^\W\d]+\b", "é", "1"),
        (r"[a-z&&[^b]]+", "ac", None),
        ("(?x) a b # c", "ab", None),
    ],
)
def test_a_regular_expression_is_read_in_openais_dialect(ask, regex, right, wrong):
    offered = [{"type": "custom", "name": "sku", "format": {"type": "grammar", "syntax": "regex", "definition": regex}}]

    assert ask("responses", "any-chat", calling({"content": right}, "sku"), tools=offered).status == 200
    if wrong is not None:
        assert ask("responses", "any-chat", calling({"content": wrong}, "sku"), tools=offered).status == 502


def test_the_trace_says_that_the_call_was_stopped(gateway, ask):
    trace = gateway.trace(ask("chat", "claude", calling(BAD), **tools("chat")))

    assert trace["outcome"] == "contract_failed"
    assert (trace["contract"]["mode"], trace["contract"]["check"]) == ("enforce", "tool_arguments")


@streamed_or_not
@pytest.mark.parametrize("api", APIS)
def test_a_schema_that_was_sent_whole_is_only_observed(gateway, ask, api, stream):
    answered = ask(api, "whole", Answer(BAD), stream=stream, **output(api))
    called = ask(api, "whole", calling(BAD), stream=stream, **tools(api))

    assert (answered.status, answered.error, answered.text) == (200, None, BAD)
    assert (called.status, called.error, called.arguments) == (200, None, BAD)
    assert gateway.trace(called)["contract"]["passed"] is False


@pytest.mark.parametrize(
    "answer",
    [
        calling(BAD, "note"),
        calling(GOOD, "unheard_of"),
        calling('{"amo', finish="length"),
        calling(BAD, finish="refused"),
    ],
    ids=["not strict", "not offered", "cut short", "refused"],
)
def test_a_call_that_no_provider_would_have_ruled_out_goes_on(ask, answer):
    reply = ask("chat", "gpt", answer, **tools("chat", OPEN_REFUND))

    assert (reply.status, "strict_dropped" in notes(reply)) == (200, True)


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_another_fault_does_not_hide_the_strict_tools(ask, finish):
    answer = Answer(tools=[ToolCall("note", BAD), ToolCall("refund", BAD), ToolCall("note", GOOD)], finish=finish)

    assert_stopped(ask("chat", "gpt", answer, **tools("chat", OPEN_REFUND)), "tool_arguments", "tool call 2")


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (Answer(f"```json\n{BAD}\n```"), 502),
        (Answer('{"amount": 5'), 502),
        (Answer("7"), 502),
        (Answer('{"amount": 5', finish="length"), 200),
        (Answer("Dabei kann ich nicht helfen."), 200),
    ],
    ids=["fenced", "malformed", "a number", "cut short", "declined"],
)
def test_only_what_could_pass_for_the_data_is_stopped(ask, answer, status):
    assert ask("chat", "gpt", answer, **output("chat", OPEN_REFUND)).status == status


def test_a_loosened_tool_does_not_make_a_lax_output_format_strict(ask):
    lax = {"type": "json_schema", "json_schema": {"name": "refund", "schema": REFUND}}

    assert ask("chat", "gpt", Answer(BAD), response_format=lax, **tools("chat", OPEN_REFUND)).status == 200


@pytest.mark.parametrize(
    "amount",
    [
        {"type": "string", "enum": ["all"]},
        {"type": ["string", "boolean"]},
        {"type": "string", "const": "all"},
        {"anyOf": [{"type": "string"}, {"type": "boolean"}]},
        {"allOf": [{"$ref": "#/$defs/word"}]},
    ],
    ids=["enum", "types", "const", "anyOf", "$ref"],
)
def test_openapis_nullable_allows_null_and_nothing_more(gateway, ask, amount):
    members = {"properties": {"amount": amount | {"nullable": True}}, "$defs": {"word": {"type": "string"}}}
    offered = tools("chat", OPEN_REFUND | members)

    kept = ask("chat", "gpt", calling('{"amount": null}'), **offered)

    assert (kept.status, gateway.trace(kept)["contract"]["passed"]) == (200, True)
    assert ask("chat", "gpt", calling(GOOD), **offered).status == 502


def test_a_call_is_not_stopped_for_an_invalid_schema(ask):
    schema = OPEN_REFUND | {"properties": {"amount": {"type": "whole number"}}}

    assert ask("chat", "gpt", calling(GOOD), **tools("chat", schema)).status == 200


def test_googles_enum_of_numbers_is_written_as_strings(ask):
    floor = {"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}
    asked = {"generationConfig": {"responseSchema": {"type": "OBJECT", "properties": {"floor": floor}}}}

    assert ask("gemini", "any-chat", Answer('{"floor": 2}'), **asked).status == 200
    assert ask("gemini", "any-chat", Answer('{"floor": 3}'), **asked).status == 502


@pytest.mark.parametrize(("api", "role", "schema", "note"), LOOSENED_TOOLS)
def test_a_stream_gives_its_text_and_no_part_of_the_bad_call(ask, api, role, schema, note):
    reply = ask(api, role, calling(BAD, pace=0.005), stream=True, **tools(api, schema))

    assert (reply.text, reply.arguments, reply.aborted) == ("One moment.", "", True)
    assert b"amount" not in reply.raw.partition(b"One")[2]


def test_a_stream_that_breaks_off_gives_no_call_unchecked(ask):
    answer = Answer("One moment.", [ToolCall("refund", BAD)] * 2, pace=0.005, after="content", then="abort")

    reply = ask("responses", "claude", answer, stream=True, **tools("responses"))

    assert (reply.text, reply.arguments, reply.aborted) == ("One moment.", "", True)
    assert [event["sequence_number"] for event in reply.events] == list(range(len(reply.events)))


@pytest.mark.parametrize("api", APIS)
def test_text_that_speaks_of_calls_goes_out_as_it_comes(gateway, module_sim, api):
    text = '{"type": "function_call", "tool_calls": [{"type": "tool_use", "functionCall": 1}]}'
    module_sim.script("claude-sonnet-4-5", Answer(text * 2, events=2, after="content", then="stall"))

    connection = gateway.begin(api, "claude", stream=True, timeout=10, **tools(api))

    assert any(b"functionCall" in line for line in connection.getresponse())
    connection.close()


@pytest.mark.parametrize(("role", "strict"), [("whole", True), ("claude", False)])
def test_arguments_go_out_as_they_come_if_no_strict_tool_was_loosened(gateway, module_sim, role, strict):
    module_sim.script(MODELS[role].partition("/")[2], calling(GOOD, events=2, after="content", then="stall"))
    offered = tools("chat")["tools"][0 if strict else 1 :]

    connection = gateway.begin("chat", role, stream=True, timeout=10, tools=offered, **output("chat"))

    assert any(b"tool_calls" in line for line in connection.getresponse())
    connection.close()


def test_the_caller_is_kept_alive_while_a_call_is_held(ask):
    reply = ask("messages", "claude", calling(GOOD, events=8, pace=0.04), stream=True, **tools("messages"))

    assert b"event: ping" in reply.raw.partition(b"content_block_stop")[2].partition(b'"tool_use"')[0]


def test_a_stream_too_long_to_keep_a_copy_of_is_checked_all_the_same(ask):
    answer = Answer("x" * 500_000, [ToolCall("refund", BAD)], events=1, repeat=36)

    assert_stopped(ask("chat", "gpt", answer, stream=True, **tools("chat", OPEN_REFUND)), "tool_arguments")
