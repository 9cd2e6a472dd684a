"""The command line, with a real OpenID provider."""

import json
import stat
import subprocess
import sys
import time
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.docs.pages import blocks
from tests.harness import ROOT
from tests.identity.issuers import Developer, fill_in_forms, real_issuer, settings

BROWSER = {"BROWSER": "true"}  # a program that shows nothing, so that the test can follow the printed address


@pytest.fixture(scope="module")
def gateway(module_sim, start_module_gateway):
    with real_issuer() as url:
        yield start_module_gateway(settings(module_sim, url))


@pytest.fixture
def developer(tmp_path):
    return Developer(tmp_path)


def test_a_lead_signs_in_with_a_browser_and_out_again(gateway, developer):
    def at_issuer(address, name):
        callback = parse_qs(urlsplit(address).query)["redirect_uri"][0]
        assert httpx.get(f"{callback}?code=planted&state=wrong", trust_env=False).status_code == 400
        assert "close this tab" in fill_in_forms(address, name).text

    assert "as lena, of eng/people" in developer.log_in(gateway, "lena", at_issuer=at_issuer, **BROWSER)
    assert stat.S_IMODE(developer.file.stat().st_mode) == 0o600
    reply = gateway.call(key=developer.run("token").strip())
    assert "user      lena" in developer.run("trace", reply.request_id)
    assert "confined to tenant 'eng'" in developer.run("spend", "--tenant", "other", status=1)

    [login] = json.loads(developer.file.read_text()).values()
    developer.run("logout")
    assert "not signed in" in developer.run("token", status=1)
    grant = {"grant_type": "refresh_token", "refresh_token": login["refresh_token"], "client_id": "gateway-client"}
    assert httpx.post(login["offer"]["token_endpoint"], data=grant, trust_env=False).json()["error"] == "invalid_grant"


def test_finance_signs_in_with_a_code_where_there_is_no_browser(gateway, developer):
    def at_issuer(address, name):
        assert "user_code=" in address
        fill_in_forms(address, name)

    assert "as finn, an admin" in developer.log_in(gateway, "finn", at_issuer=at_issuer)
    assert "eng" in developer.run("budgets", "list")
    assert "read-only" in developer.run("budgets", "top-up", "5", "--tenant", "eng", status=1)

    developer.file.write_text(
        developer.file.read_text().replace(gateway.url, gateway.url.replace("127.0.0.1", "localhost"))
    )
    beside = {"server": {"port": urlsplit(gateway.url).port}, "admins": {"admin": {"key": gateway.admin_key}}}
    (developer.home / "gateway.yaml").write_text(json.dumps(beside))
    assert "read-only" in developer.run("budgets", "top-up", "5", "--tenant", "eng", status=1)


def test_the_manuals_example(gateway, developer):
    [example] = blocks(ROOT / "docs" / "sign-in.md", "sh")
    login, rest = example.replace("https://gateway.example.com", gateway.url).split("\n", 1)
    assert login == f"gateway login --url {gateway.url}"
    developer.log_in(gateway, "erin", **BROWSER)

    script = f'gateway() {{ "{sys.executable}" -m gateway "$@"; }}\n{rest}'
    printed = subprocess.check_output(["bash", "-ec", script], cwd=developer.home, env=developer.env, text=True)

    assert "erin" in printed
    assert json.loads(printed.splitlines()[-1])["data"]


def test_someone_of_no_rule_is_told_so(gateway, developer):
    assert "signed in as sam, but no rule" in developer.log_in(gateway, "sam", status=1, **BROWSER)
    assert not developer.file.exists()


def test_several_at_once_renew_a_token_once(gateway, developer):
    """This issuer ends the whole login if a refresh token is used twice."""

    def come_due(**changes):
        logins = json.loads(developer.file.read_text())
        logins[gateway.url] |= {"renew_at": 0, **changes}
        developer.file.write_text(json.dumps(logins))
        return logins[gateway.url]["token"]

    developer.log_in(gateway, "erin", **BROWSER)
    printed = json.loads(developer.run("connect", "claude-code", "--role", "chat"))
    assert (printed["apiKeyHelper"], printed["env"]["ANTHROPIC_MODEL"]) == (
        f"gateway token --url {gateway.url}",
        "chat",
    )
    first = come_due()
    printed = {process.communicate(timeout=60)[0].strip() for process in [developer.start("token") for _ in range(4)]}
    [second] = printed
    assert second != first and gateway.call(key=second).status == 200
    come_due()
    third = developer.run("token").strip()
    assert third != second

    come_due(refresh_token="revoked")
    assert developer.run("token").strip() == third  # for as long as it lasts
    come_due(expires=time.time())
    assert "Run `gateway login`" in developer.run("token", status=1)
