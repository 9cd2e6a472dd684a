"""Each page's commands work, and print what the page shows."""

import re
import shlex

import pytest

from gateway.sim import TEXT
from tests.docs.pages import PAGES, blocks
from tests.docs.reader import Reader, agrees
from tests.harness import ROOT

SERVICES = {"REDIS_URL": "redis_url", "DATABASE_URL": "postgres_url"}
WORKED = [page for page in PAGES if "$ gateway serve" in "".join(blocks(page, "console"))]


@pytest.fixture
def litellms_database(postgres_url):
    """The address of a LiteLLM proxy's database, with one team and its key."""
    from tests.control.litellm_database.prisma import LiteLLMDatabase

    database = LiteLLMDatabase(postgres_url)
    with database.connection:
        database.team("search", max_budget=500, budget_duration="30d")
        database.key("indexer", "search")
    return database.url


@pytest.mark.parametrize("page", WORKED, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_reader_can_follow(page, sim, tmp_path, request):
    text = page.read_text()
    services = {name: request.getfixturevalue(fixture) for name, fixture in SERVICES.items() if f"${{{name}}}" in text}
    if "--database" in "".join(blocks(page, "console")):
        services["DATABASE_URL"] = request.getfixturevalue("litellms_database")
    with Reader(tmp_path, sim, services) as reader:
        reader.follow(text)


def test_the_readmes_start_leads_to_an_answer_and_its_trace(sim, tmp_path):
    readme = ROOT / "README.md"
    assert re.findall(r"(?m)^gateway \w+", "".join(blocks(readme, "sh"))) == ["gateway init", "gateway serve"]
    [call] = blocks(readme, "python")
    with Reader(tmp_path, sim, {"OPENAI_API_KEY": "simulated"}) as reader:
        reader.type("gateway init", "…")
        reader.type("gateway serve > gateway.log &", "")
        reader.type(f"python -c {shlex.quote(call)}", TEXT)
        reader.type("gateway trace", "… 200 ok from …")


def test_every_guide_is_followed():
    assert {*(ROOT / "docs" / "guides").iterdir()} <= {*WORKED}


@pytest.mark.parametrize(
    ("shown", "printed", "verdict"),
    [
        ("req_0123456789  200  in 12 ms\n", "req_abcdefabcd 200 in 1.5 s", True),
        ("first\n…\nlast\n", "first\nsecond\nthird\nlast\n", True),
        ("cost $0.011\n", "cost $0.012\n", False),
        ("first\n", "first\nsecond\n", False),
        ("", "Error: no such role\n", False),
    ],
)
def test_only_ids_times_and_spacing_may_differ(shown, printed, verdict):
    assert agrees(shown, printed) is verdict
