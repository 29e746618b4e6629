"""Runs the manual's programs, follows its links, and checks its listings."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import levels

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FOLDERS = ("src", "tests", "benchmarks", "conformance", "fuzz")
SOURCES = [file.as_posix() for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")]

# A block that starts with an import is a whole program. Others are fragments.
PROGRAMS = [
    pytest.param(text, id=f"{name}-{number}")
    for name, page in PAGES.items()
    for number, text in enumerate(
        re.findall(r"^```python\n((?:import|from) .*?)^```", page.read_text("utf-8"), re.M | re.S)
    )
]


@pytest.mark.parametrize("text", PROGRAMS)
def test_a_program_runs_and_prints_what_its_comments_say(text, tmp_path):
    (tmp_path / "example.py").write_text(text)
    printed = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    for expected in re.findall(r"^print\(.*\)  # (.*)", text, re.M):
        assert expected in printed.splitlines()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[name].read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/(\w+\.md)", PAGES["README.md"].read_text("utf-8"))
    assert {*listed, "README.md"} == PAGES.keys()


@pytest.mark.parametrize("name", PAGES)
def test_the_files_that_a_page_names_exist(name):
    """A path may leave out its first folders, as `cpu/dot.py` does."""
    for path in re.findall(r"`((?:\w+/)+\w+\.py)`", PAGES[name].read_text("utf-8")):
        assert path.startswith("build/") or any(x.endswith(f"/{path}") for x in SOURCES), path


def test_the_listings_of_each_level_are_up_to_date():
    page = levels.PAGE.read_text("utf-8")
    assert page == levels.refreshed(page), "run `python -m docs.levels`, and read the page again"
