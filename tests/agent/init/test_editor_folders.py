"""Editors' folders in a home that several pods share, and our extension in them."""

import json
import platform
from contextlib import contextmanager

import pytest

from devpod_spawner.agent.init import editor_extension, editor_folders
from devpod_spawner.agent.init.editor_extension import EditorExtension
from devpod_spawner.agent.sidecar.ssh_activity import judge_traffic
from tests.agent.local_pod import PAYLOAD_SOURCE

PID = "cli/servers/Stable-41dd792b/pid.txt"
EXTENSION = "extensions/ms-python.python-2026.4.0/package.json"
SETTINGS = "data/Machine/settings.json"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def inside(tmp_path, home, monkeypatch):
    """Gives a pod's view: its own /opt/devpod. The pod starts when it is first entered, or with `restart`."""
    root = tmp_path / "opt"
    monkeypatch.setattr(editor_folders, "LINKS", root / "editors")

    @contextmanager
    def enter(name, restart=False, **variables):
        own = tmp_path / f"opt-{name}-{variables.get('NODE_RANK')}"
        is_new = not own.exists()
        own.mkdir(exist_ok=True)
        root.symlink_to(own)
        if is_new or restart:
            editor_folders.separate_editor_folders({"HOME": str(home), "DEVPOD_POD": name, **variables})
        yield
        root.unlink()

    return enter


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_a_home_with_one_pod_gets_no_links(home, inside):
    write(home / ".vscode-server" / PID, "7")
    for name, variables in (("default", {}), ("job", {"DEVPOD_JOB_ID": "1"}), ("default", {})):
        with inside(name, restart=True, **variables):
            assert not any(each.is_symlink() for each in home.iterdir())
    assert (home / ".vscode-server" / PID).read_text() == "7"


@pytest.mark.parametrize("editor", [".vscode-server", ".cursor-server"])
@pytest.mark.parametrize(
    ("second", "variables"), [("train", {}), ("default", {"NODE_RANK": "1"})], ids=["another pod", "a rank"]
)
def test_pods_share_extensions_and_settings_but_no_running_server(home, inside, editor, second, variables):
    folder = home / editor
    with inside("default"):
        for name in (PID, EXTENSION, SETTINGS):
            write(folder / name, "first")
    with inside(second, **variables):
        assert not (folder / PID).exists()
        assert [(folder / name).read_text() for name in (EXTENSION, SETTINGS)] == ["first", "first"]
        write(folder / PID, "second")
    for restart in (False, True):
        with inside("default", restart=restart):
            assert [(folder / name).read_text() for name in (PID, EXTENSION, SETTINGS)] == ["first"] * 3


def test_an_editor_that_comes_later_is_apart_too_also_in_a_job(home, inside):
    places = {"job": {"DEVPOD_JOB_ID": "1"}, "default": {}, "train": {}}
    for name, variables in places.items():
        with inside(name, **variables):
            pass
    for name in places:
        with inside(name):
            assert not (home / ".windsurf-server/.41dd792b.pid").exists()
            write(home / ".windsurf-server/.41dd792b.pid", name)


def test_another_processor_gets_none_of_these_programs(home, inside, monkeypatch):
    with inside("default"):
        write(home / ".vscode-server" / EXTENSION, "built for one")
    with inside("train"):
        pass
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with inside("default", restart=True):
        assert list((home / ".vscode-server/extensions").iterdir()) == []


def test_a_users_own_link_stays_and_a_deleted_link_returns_with_nothing_lost(home, inside, tmp_path):
    (home / ".cursor-server").symlink_to(tmp_path)
    with inside("default"):
        write(home / ".vscode-server/data/old", "kept")
    with inside("train"):
        (home / ".vscode-server").unlink()
    with inside("default"):
        write(home / ".vscode-server" / PID, "afresh")
    with inside("train", restart=True):
        assert not (home / ".vscode-server" / PID).exists()
    with inside("default"):
        assert (home / ".vscode-server" / PID).read_text() == "afresh"
    assert (home / ".cursor-server").readlink() == tmp_path
    assert [each.read_text() for each in (home / editor_folders.STORE).rglob("old")] == ["kept"]


def test_the_extension_joins_an_editors_list_once_and_harms_none(home, monkeypatch):
    monkeypatch.setattr(editor_extension, "FOLDER", PAYLOAD_SOURCE / "etc/editor-extension")
    python = {"identifier": {"id": "ms-python.python"}, "version": "2026.4.0", "relativeLocation": "python"}
    whole, damaged = (
        home / each / "extensions/extensions.json" for each in (".cursor-server", ".vscode-server")
    )
    write(whole, json.dumps([python]))
    write(damaged, '[{"identif')
    for _ in range(2):
        EditorExtension(home).install()
    theirs, ours = json.loads(whole.read_text())
    assert (theirs, ours["identifier"]) == (python, {"id": "devpod-spawner.devpod"})
    assert damaged.read_text() == '[{"identif'
    assert len(list(home.iterdir())) == 2


@pytest.mark.parametrize(("received", "sent", "expected"), [(3_000, 10_000, None), (100, 40_000, "transfer")])
def test_an_editor_that_reports_its_user_is_not_judged_by_its_talk(received, sent, expected):
    assert judge_traffic(["command"], received, sent, editor_reports=True) == expected
