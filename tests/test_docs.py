import doctest
import importlib
import re
import shlex
from itertools import chain
from pathlib import Path

import pytest
import typer

import adgrove
from adgrove.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in PAGES}
WITH_DOCTESTS = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
    for path in sorted(ROOT.glob("src/**/*.py"))
    if ">>> " in path.read_text()
]
COMMANDS = typer.main.get_command(app).commands


def shell_examples(page):
    """Yield each block's adgrove commands, as lists of arguments."""
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S):
        lines = re.findall(r"^adgrove (.*)", block.replace("\\\n", " "), re.M)
        yield [shlex.split(line, comments=True) for line in lines]


SELF_CONTAINED = {
    page.name: block
    for page in PAGES
    for block in shell_examples(page)
    if block and block[0][0] == "simulate"
}


@pytest.mark.parametrize("page", SELF_CONTAINED)
def test_commands_run_in_an_empty_folder(page, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate, *others = SELF_CONTAINED[page]
    for arguments in [[*simulate, "--rows", 2000, "--variables", 8], *others]:
        assert (result := run(*arguments)).status == 0, result.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_shown(page):
    for name, *arguments in chain(*shell_examples(page)):
        known = {flag for own in COMMANDS[name].params for flag in own.opts + own.secondary_opts}
        assert {word for word in arguments if word.startswith("--")} <= known


def test_the_reference_lists_every_command_and_name():
    text = (ROOT / "docs" / "reference.md").read_text()
    assert set(re.findall(r"`adgrove ([a-z-]+)", text)) == set(COMMANDS)
    assert [name for name in adgrove.__all__ if not re.search(rf"\b{name}`", text)] == []


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("module", WITH_DOCTESTS)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
