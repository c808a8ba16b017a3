"""The manual's commands run as written, and its links resolve. cli/test_commands.py runs the README's."""

import re

import pytest

from tests.support.manual import ROOT, run_documented_commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [
        ("docs/pipeline-guide.md", '"decision":"no_match"'),
        ("docs/lab-guide.md", '"age_years"'),
    ],
)
def test_documented_commands_succeed(page, expected_output, server, tmp_path):
    assert expected_output in run_documented_commands(page, server, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], path
