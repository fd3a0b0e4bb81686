"""The parts of the docs that follow from declarations, docstrings and figures."""

import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["operators.md", "api.md"])
def test_generated_parts_are_current(page):
    text = (DOCS / page).read_text()
    is_current = runpy.run_path(str(DOCS / "generate.py"))["regenerated"](text) == text
    assert is_current, "Run: python docs/generate.py"
    assert "crop_mirror_normalize" in text or "| `seed` |" in text


def test_the_chart_shows_every_ratio():
    page, drawn = (DOCS / "performance.md").read_text(), (DOCS / "performance.svg").read_text()
    assert runpy.run_path(str(DOCS / "chart.py"))["chart"](page) == drawn, "Run: python docs/chart.py"
    assert drawn.count("x</text>") == page.count("x |\n") > 10
