"""The reference pages are what the code says today."""

import re

import pytest
from traitlets.config import Config

from devpod_spawner import Client
from devpod_spawner.client.api.admin import Admin
from manual import reference
from manual.reference.findings import findings
from manual.reference.markdown import code, prose, table
from manual.reference.python_client import public_members
from sandbox.layout import REPO


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_page_is_current(page):
    text = reference.render(page)
    assert text == (REPO / "docs" / page).read_text(encoding="utf-8"), "Run: ./scripts/docs"
    assert text.count("<!--") == 1


def test_every_method_of_the_client_is_described():
    members = (*public_members(Client), *public_members(Admin))
    assert [name for name, member in members if callable(member) and not member.__doc__] == []


def test_the_doctors_reasons_are_found_in_its_source():
    found = list(findings())
    [(status, text)] = [rest for reason, *rest in found if reason == "`no_gpu_types`"]
    assert status == "fault"
    assert text.startswith("The hub has no GPU type to offer. Add GPU nodes")
    assert len({reason for reason, _, _ in found}) > 100


def test_help_stays_text_in_a_table():
    row = (code("--kind [pod|job]"), prose("Such as *.pt, <1 or [a|b],\nbut `<b>*` is code."))
    assert table(("A", "B"), [row]).splitlines()[-1] == (
        r"| <code>--kind [pod&#124;job]</code> | Such as \*.pt, &lt;1 or \[a\|b], but `<b>*` is code. |"
    )


def test_the_example_of_settings_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    c = Config()
    exec(re.search(r"```python\n(.*?)```", reference.render("settings.md"), re.S)[1], {"c": c})
    assert list(c.JupyterHub.tornado_settings["devpod"].settings.disks) == ["workspace", "data", "outputs"]
