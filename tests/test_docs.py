"""The manual's Python runs, and its links lead somewhere."""

import re
import runpy

import pytest

from raydali.graph.registry import OPERATORS
from support.clusters import shared_ray  # noqa: F401
from support.images import write_class_folders
from support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: \S.* -->\n)?```python\n((?s:.*?))^```$", re.MULTILINE)


def python_of(text):
    """The blocks that are meant to run, each on the lines that it has in the page."""
    source = ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            source += "\n" * (text.count("\n", 0, block.start(2)) - source.count("\n")) + block[2]
    return source


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def name_of(page):
    return page.name


def test_blocks_keep_their_lines_and_only_marked_ones_are_left_out():
    text = "a\n```python\nx = 1\n```\n<!-- not run: why -->\n```python\ny\n```\n```python\nz = 2\n```\n"
    assert python_of(text) == "\n\nx = 1" + "\n" * 7 + "z = 2\n"


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page.read_text())], ids=name_of)
def test_a_page_runs(page, tmp_path, monkeypatch):
    write_class_folders(tmp_path / "data/train", count=24, classes=3)
    write_class_folders(tmp_path / "data/val", count=9, classes=3)
    script = tmp_path / f"{page.stem}.py"  # A file, since conditionals need their function's source.
    script.write_text(python_of(page.read_text()))
    monkeypatch.chdir(tmp_path)
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        # The operators that a page declares are not raydali's. Those of the plugins that it imports are.
        for name in [name for name, kind in OPERATORS.items() if kind.__module__ == "__main__"]:
            del OPERATORS[name]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in set(re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/(.*?)\)", PAGES[0].read_text().partition("## Manual")[2])
    assert sorted(listed) == sorted(page.name for page in PAGES[1:])
