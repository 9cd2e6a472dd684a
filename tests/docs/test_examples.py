"""The manual's examples work, and its links lead somewhere."""

import re

import click
import pytest
import yaml

from gateway.cli import main
from gateway.policy.file import load_file
from gateway.settings.schema import Settings
from tests.docs.pages import EXTENDING, PAGES, anchors, blocks, code_in, prose
from tests.harness import ROOT

ADDRESSES = {"REDIS_URL": "redis://127.0.0.1", "DATABASE_URL": "postgresql://127.0.0.1/gateway"}
SETTINGS = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in blocks(page, "yaml")
    if page != EXTENDING and not block.startswith("# ")  # a block that names its file is run by test_pages.py
    if "${file:" not in block and yaml.safe_load(block).keys() <= {*Settings.__struct_fields__}
]


@pytest.mark.parametrize("block", SETTINGS)
def test_settings_in_the_manual_load(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", block):
        monkeypatch.setenv(name, ADDRESSES.get(name, f"value-of-{name}"))
    written = yaml.safe_load(block)
    models = {name: {"provider": "p"} for name in ("big", "small")}
    rest = {"providers": {"p": {"type": "vllm"}}, "models": models, "roles": {"chat": {"chain": ["p/m"]}}}
    (tmp_path / "gateway.yaml").write_text(block if "providers" in written else yaml.safe_dump(rest | written))
    assert load_file(tmp_path / "gateway.yaml").providers


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_options_that_a_page_names_exist(page):
    """Those too that no test can run as they stand."""
    for line in re.findall(r"(?:^|\$\()gateway ([^|#)\n]+)", "\n".join(code_in(page)), re.M):
        command, words = main, line.split()
        while isinstance(command, click.Group) and words:
            _, command, words = command.resolve_command(click.Context(command), words)
        options = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_the_contents_list_every_page():
    contents = ROOT / "docs" / "README.md"
    listed = {contents.parent / path for path in re.findall(r"\]\(([^)#]+)", contents.read_text())}
    assert {*PAGES} - listed == {ROOT / "README.md", contents}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    text = re.sub(r"ARGS=\S+", "", prose(page))
    paths = re.findall(r"(?<![\w/.-])(?:tests/[\w/.]*\w|\w+/[\w/]+\.py)", text)
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "gateway" / path).exists()] == []
