"""The manual against the product."""

import re
import runpy
import shlex

import pytest
import typer

from sdflmq_pso.api.settings import Settings
from sdflmq_pso.cli import app
from sdflmq_pso.protocol.messages import Document
from sdflmq_pso.protocol.transfer_messages import ChunkHeader
from tests.needs import ROOT
from tests.runs.commands import in_process

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
SHOWN = [
    shlex.split(line, comments=True)
    for page in PAGES
    for line in re.findall(r"^(?:\.venv/bin/)?sdflmq-pso (.*)", page.read_text().replace("\\\n", ""), re.M)
]
# With any of these words a command takes a minute or more.
LONG = {"tune", "--track", "--seeds", "--early-stop"}
# These need nothing but this machine.
WHOLE = [
    pytest.param(words, marks=[pytest.mark.soak] if LONG & set(words) else [])
    for words in SHOWN
    if words[0] in ("run", "tune", "simulate") and not {"--data", "--broker", "--config"} & set(words)
]


def test_every_command_shown_has_its_flags():
    commands = typer.main.get_command(app).commands
    known = {name: {opt for param in own.params for opt in param.opts} for name, own in commands.items()}
    assert len(SHOWN) > 20
    for command, *words in SHOWN:
        assert {word for word in words if word.startswith("--")} <= known[command] | {"--help"}, command


@pytest.mark.parametrize("words", WHOLE, ids=" ".join)
@pytest.mark.usefixtures("clients_on_threads")
def test_a_command_shown_works(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert in_process(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "reference/generate.py"))["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text(encoding="utf-8") != text]
    assert not stale, "run `make reference`"


def test_every_setting_and_every_field_of_a_message_is_described():
    settings, protocol = (
        (ROOT / "docs" / name).read_text() for name in ("reference/settings.md", "reference/protocol.md")
    )
    assert [name for name in Settings.model_fields if f"`{name}`" not in settings] == []
    fields = {key for message in (*Document.__args__, ChunkHeader) for key in message.model_fields}
    assert [key for key in fields if f"`{key}`" not in protocol] == []
