"""The manual's examples run as written, and print what the manual shows."""

import re
import runpy
import shlex
import sys

import pytest

from regresso.cli.commands import app
from tests.shared import ROOT

EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = [page for page in PAGES if page.stem not in ("architecture", "benchmarks")]
SCRIPTS = [script for script in sorted(EXAMPLES.glob("*.py")) if script.stem != "make_tables"]


def stem(path):
    return path.stem


def run_block(language, code, names):
    """Runs Python, or the `regresso` lines of a shell block, and says whether there was anything to run."""
    if language == "python":
        exec(compile(code, "<manual>", "exec"), names)
        return True
    commands = [
        shlex.split(line, comments=True)[1:] for line in code.splitlines() if line.startswith("regresso ")
    ]
    for arguments in commands if language == "sh" else ():
        assert not app(arguments, standalone_mode=False, windows_expand_args=False)
    return language == "sh" and bool(commands)


def wording(text):
    """The lines without their figures, whose last digits and widths differ between machines."""
    return {" ".join(re.findall(r"[^\W\d_]{2,}", line)) for line in text.splitlines()} - {""}


@pytest.mark.parametrize("script", SCRIPTS, ids=stem)
def test_example_saves_its_plot(script, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path / "plot.png")])
    runpy.run_path(str(script), run_name="__main__")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_made_up_tables_have_the_columns_that_their_script_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_tables.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "make_tables.py"), run_name="__main__")
    written = {path.name: path.read_text().splitlines()[0] for path in tmp_path.iterdir()}
    assert written and written == {name: (EXAMPLES / name).read_text().splitlines()[0] for name in written}


@pytest.mark.parametrize("page", GUIDES, ids=stem)
def test_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    """A `text` block is output of the block before it. Every page has an example above its second section."""
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text, names, printed, starts = page.read_text(encoding="utf-8"), {}, None, []
    assert text.count("```") % 2 == 0
    for block in re.finditer(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        language, code = block.groups()
        if language == "text":
            assert printed is None or wording(code) <= wording(printed), printed
        elif run_block(language, code, names):
            printed = "".join(capsys.readouterr())
            starts.append(block.start())
        else:
            printed = None
    assert starts and text[: starts[0]].count("\n## ") <= 1


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", EXAMPLES / "README.md"], ids=stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings], (
                name
            )
