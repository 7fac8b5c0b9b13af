"""Links in the manual, and mentions of its pages in messages and comments, lead somewhere."""

import re
from functools import cache
from pathlib import Path

REPO = Path(__file__).parents[2]
MANUAL = sorted((REPO / "docs").glob("*.md"))
PAGES = [*sorted(REPO.glob("*.md")), *MANUAL]
SOURCES = ("bench", "chart", "devpod_spawner", "examples", "helm-values", "images", "sandbox", "scripts")


@cache
def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def exists(path, section):
    return path.exists() and (not section or section in map(anchor, re.findall(r"(?m)^#+ (.+)", prose(path))))


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, section) for file, section in found]


def test_every_link_leads_to_a_file_and_a_heading():
    assert [(page.name, *link) for page in PAGES for link in links(page) if not exists(*link)] == []


def test_every_page_is_in_the_readmes_table():
    assert set(MANUAL) - {path for path, _ in links(REPO / "README.md")} == set()


def test_every_page_is_in_the_sites_navigation():
    listed = re.findall(r'"([\w-]+\.md)"', (REPO / "zensical.toml").read_text())
    assert sorted(listed) == [page.name for page in MANUAL]


def test_every_page_and_section_that_the_source_names_is_there():
    files = (file for folder in SOURCES for file in (REPO / folder).rglob("*") if file.is_file())
    named = {
        (page, section or anchor(title))
        for file in files
        if "__pycache__" not in file.parts
        for title, page, section in re.findall(
            r"(?:'([^'\n]+)' in )?\b(docs/[\w-]+\.md)#?([\w-]*)", file.read_text(errors="replace")
        )
    }
    assert ("docs/install.md", "give-each-user-a-subdomain") in named
    assert [(page, section) for page, section in named if not exists(REPO / page, section)] == []
