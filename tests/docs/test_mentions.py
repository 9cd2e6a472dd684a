"""The commands and addresses that the manual names outside its worked examples, each run against one gateway."""

import re
import shlex

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.docs.pages import EXTENDING, PAGES, code_in
from tests.harness import ROOT, eventually

KEY = "support-key-0123456789abcdef"
SETTINGS = """
providers:
  openai: {type: openai, keys: [simulated], base_url: "%(url)s"}
  anthropic: {type: anthropic, keys: [simulated], base_url: "%(url)s"}
models:
  small: {provider: openai, id: gpt-5-mini}
  big: {provider: openai, id: gpt-5.5}
roles:
  chat: {chain: [big], capture: 1h, canary: {model: small, percent: 1}}
  "claude-*": {chain: ["anthropic/claude-*"]}
tenants:
  acme: {budget: {daily_usd: 50}, agents: {support: {key: %(key)s}}}
"""
STAND_INS = {
    "ROLE": "chat",
    "MODEL": "small",
    "CLIENT": "codex",
    "NAME": "acme",
    "VERSION": "1",
    "URL": "http://a.test",
}

# These need more than a running gateway, and are run where the comment says.
ELSEWHERE = re.compile(
    r"(serve|init|import)\b"  # test_pages.py
    r"|demo\b"  # tests/test_demo.py
    r"|(login|logout|token)\b"  # tests/identity/test_login.py
    r"|move$"  # tests/cluster/test_records.py
    r"|policy approve |trace --list --incident "  # tests/control
    r"|catalogue update"  # test_pages.py, with a file. Without one it downloads
)
# A page may call a command by its name alone, without what it has to be given.
ONLY_NAMED = {"budgets top-up", "forget", "keys", "keys create", "keys create --new", "policy clear", "policy rollback"}


def mentioned(pattern):
    code = "\n".join(each for page in PAGES if page != EXTENDING for each in code_in(page))
    return sorted({found.strip() for found in re.findall(pattern, code, re.M)})


COMMANDS = [each for each in mentioned(r"^gateway ([^|#>\n]+)") if not ELSEWHERE.match(each) and each not in ONLY_NAMED]
# What erases or changes a role comes last.
COMMANDS.sort(key=lambda command: command.startswith(("forget", "policy")))


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    gateway = start_module_gateway(SETTINGS % {"url": module_sim.url, "key": KEY})
    gateway.key = KEY
    return gateway


@pytest.fixture(scope="module")
def ids(gateway):
    """The id that `ID` stands for, by the word before it."""
    call = gateway.call("responses")
    eventually(lambda: gateway.admin(f"/requests/{call.request_id}/content").status == 200)
    form = (
        b'--b\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nuser_data\r\n'
        b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nSales rose.\r\n--b--\r\n'
    )
    file = gateway.request("POST", "/v1/files", form, {"Content-Type": "multipart/form-data; boundary=b"}, KEY)
    return {
        "trace": call.request_id,
        "requests": call.request_id,
        "responses": call.json["id"],
        "files": file.json["id"],
        "revoke": gateway.admin("/keys", "POST", {"tenant": "acme", "agent": "support"}).json["id"],
        "evals": gateway.admin("/evals", "POST", {"model": "small"}).json["id"],
    }


def filled_in(text, ids):
    text = re.sub(r"(\w+)([ /])(?:ID\b|\{id\})", lambda found: f"{found[1]}{found[2]}{ids[found[1]]}", text)
    return re.sub(r"\b[A-Z]{3,}\b", lambda found: STAND_INS[found[0]], text)


@pytest.mark.parametrize("path", mentioned(r"^GET (/\S+)"))
def test_an_address_answers(gateway, ids, path):
    reply = gateway.get(filled_in(path, ids), key=KEY if path.startswith("/v1") else gateway.admin_key)
    assert reply.status == (404 if path == "/sign-in" else 200), reply  # which is there only with `oidc`


def test_the_admin_api_has_each_change_that_is_named(gateway):
    def shape(path):
        return re.sub(r"\{\w+\}|\b[A-Z]{2,}\b", "*", path)

    paths = gateway.admin("/openapi.json").json["paths"]
    served = {(method.upper(), shape(path)) for path, methods in paths.items() for method in methods}
    named = [each.split() for each in mentioned(r"^(?:POST|PUT|PATCH|DELETE) /admin/\S+")]
    assert named
    assert [(method, path) for method, path in named if (method, shape(path)) not in served] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs(gateway, ids, command, monkeypatch):
    monkeypatch.chdir(gateway.config.parent)
    words = shlex.split(filled_in(command, ids).replace("config/", f"{ROOT}/config/"))
    env = {"GATEWAY_KEY": KEY} if words[0] in ("me", "connect") else {}

    done = CliRunner().invoke(main, words, env=env, catch_exceptions=False)

    has_judged_a_model = words[0] in ("eval", "probe") and done.exit_code == 1  # and the simulator is no good one
    assert done.exit_code == 0 or has_judged_a_model, done.output
    assert done.stdout and "Error:" not in done.output
