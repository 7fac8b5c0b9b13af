"""sync between a folder and the agent's real receiver, with a pipe in place of SSH."""

import os
import random
import shutil
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from devpod_spawner.client import DevPodError
from devpod_spawner.client.api.sync import line_after
from devpod_spawner.client.sync import session as sessions
from devpod_spawner.client.sync.session import Session, checked_folder, scan
from devpod_spawner.client.sync.watching import follow
from sandbox.layout import REPO
from tests.support import trees, wait_until


class Pair:
    def __init__(self, folder):
        self.here, self.pod_home = folder / "project", folder / "pod"
        self.there = self.pod_home / "project"
        self.here.mkdir()
        self.pod_home.mkdir()
        self.session = self.connect()

    def connect(self, *prefix, source="/laptop/project"):
        agent = (sys.executable, "-S", "-m", "devpod_spawner.agent", "sync", "receive", "project", source)
        return Session([*prefix, *agent], {"HOME": str(self.pod_home), "PYTHONPATH": str(REPO)})

    def sync(self, **options):
        done = self.session.sync(scan(self.here), **options)
        return {
            key: names for key in ("sent", "removed", "kept", "conflicts") if (names := getattr(done, key))
        }


@pytest.fixture
def pair(tmp_path):
    made = Pair(tmp_path)
    yield made
    made.session.close()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_awkward_files_arrive_and_go(pair):
    def content(folder):
        found = trees.described(folder).items()
        return {
            name: (facts[0] & 0o170100, facts[4] and facts[4][0]) for name, facts in found if name != b"pipe"
        }

    trees.plant(pair.here)
    os.truncate(pair.here / "sparse", 10)
    pair.sync()
    assert content(pair.there) == content(pair.here)
    assert pair.sync() == {}
    (pair.here / "locked").chmod(0o700)
    shutil.rmtree(pair.here)
    pair.here.mkdir()
    pair.sync()
    assert list(pair.there.iterdir()) == []


def test_the_snapshots_rules_apply(pair):
    rules = {".gitignore": "*.pt\ndata/\n", ".devpodignore": "notes.md\n!small.pt\n"}
    write(
        pair.here,
        rules | dict.fromkeys(["a.py", "big.pt", "small.pt", "notes.md", "data/x", ".git/HEAD"], ""),
    )
    done = pair.session.sync(scan(pair.here))
    assert (done.folder, done.left_out) == (str(pair.there), ["big.pt", "data/", "notes.md"])
    assert files_in(pair.there).keys() == {*rules, "a.py", "small.pt"}


def test_only_its_own_unedited_files_are_removed(pair):
    write(pair.there, {"cloned.py": "1"})
    write(pair.here, {"cloned.py": "1", "src/ours.py": "1", "edited.py": "1"})
    assert pair.sync() == {"sent": ["edited.py", "src/ours.py"]}
    write(pair.there, {"edited.py": "2", "src/model.pt": "weights"})
    shutil.rmtree(pair.here)
    pair.here.mkdir()
    assert pair.sync() == {"removed": ["src/ours.py"], "kept": ["cloned.py", "edited.py"]}
    assert files_in(pair.there) == {"cloned.py": "1", "edited.py": "2", "src/model.pt": "weights"}


def test_an_edit_in_the_pod_is_replaced_only_when_asked(pair):
    write(pair.here, {"a.py": "1"})
    pair.sync()
    times = (pair.there / "a.py").stat()
    write(pair.there, {"a.py": "2"})
    assert pair.sync() == {"kept": ["a.py"]}
    write(pair.here, {"a.py": "3", "b.py": "3"})
    assert pair.sync() == {"sent": ["b.py"], "conflicts": ["a.py"]}
    with pytest.raises(DevPodError, match=r"not run.*a\.py"):
        line_after(pair.session.sync(scan(pair.here)), "true")
    assert pair.sync(overwrite=True) == {"sent": ["a.py"]}
    assert (pair.there / "a.py").stat().st_mtime_ns > times.st_mtime_ns
    assert files_in(pair.there) == files_in(pair.here)


def test_an_edit_in_the_pod_during_the_transfer_stays(pair, monkeypatch):
    write(pair.here, {"a.py": "1"})
    pack = sessions.pack
    monkeypatch.setattr(sessions, "pack", lambda *a, **k: write(pair.there, {"a.py": "2"}) or pack(*a, **k))
    assert pair.sync() == {"conflicts": ["a.py"]}
    assert files_in(pair.there) == {"a.py": "2"}


def test_a_link_in_the_pod_is_not_followed(pair, tmp_path):
    write(pair.here, {"data/a": "1", "data/b": "1"})
    pair.sync()
    (pair.there / "data").rename(tmp_path / "elsewhere")
    (pair.there / "data").symlink_to(tmp_path / "elsewhere")
    (pair.here / "data/a").unlink()
    write(pair.here, {"data/b": "2"})
    assert pair.sync() == {"conflicts": ["data"]}
    assert pair.sync(overwrite=True) == {"sent": ["data/b"]}
    assert files_in(tmp_path / "elsewhere") == {"a": "1", "b": "1"}


def test_another_folder_of_the_same_name_removes_nothing(pair, tmp_path):
    write(pair.here, {"a.py": "1", "b.py": "1"})
    pair.sync()
    write(tmp_path / "other", {"a.py": "2"})
    with closing(pair.connect(source="/laptop/old/project")) as other:
        assert other.sync(scan(tmp_path / "other")).conflicts == ["a.py"]
    assert files_in(pair.there) == files_in(pair.here)


def test_settled_files_are_not_read_again(pair, monkeypatch):
    monkeypatch.setattr(sessions, "SETTLING_NS", 0)
    write(pair.here, {"a.py": "1"})
    pair.sync()
    monkeypatch.delattr(sessions, "fingerprint")
    assert pair.sync() == {}


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_done_at_either_end_the_pods_work_stays_and_the_rest_is_the_same(pair, seed):
    chance, pods_own = random.Random(seed), {}
    for step in range(150):
        in_pod, name = chance.random() < 0.15, "/".join(chance.choices("abc", k=chance.randint(1, 3)))
        path = (pair.there if in_pod else pair.here) / name
        if not in_pod and chance.random() < 0.4:
            subprocess.run(["rm", "-rf", path], check=True)
        elif not (path.is_dir() or any(each.is_file() for each in path.parents)):
            write(path.parent, {path.name: str(step)})
            pods_own |= {name: str(step)} if in_pod else {}
        if chance.random() < 0.3:
            done, there = pair.sync(), files_in(pair.there)
            named = tuple(f"{each}/" for each in done.get("conflicts", []) + done.get("kept", []))
            assert pods_own.items() <= there.items()
            assert there.keys() <= pods_own.keys() | files_in(pair.here).keys()
            for each, text in files_in(pair.here).items():
                assert there.get(each) == text or f"{each}/".startswith(named), each


def test_watching_sends_changes_and_ends_with_the_connection(pair):
    watcher = threading.Thread(
        target=follow, args=(pair.session, pair.here, [].append), kwargs={"overwrite": False}
    )
    watcher.start()
    for files in ({"src/a.py": "1"}, {"src/a.py": "2"}, {"src/b.py": "3"}):
        write(pair.here, files)
        wait_until(
            lambda files=files: all(
                (pair.there / n).exists() and (pair.there / n).read_text() == t for n, t in files.items()
            )
        )
    (pair.here / "src/a.py").unlink()
    wait_until(lambda: not (pair.there / "src/a.py").exists())
    pair.session._process.terminate()
    watcher.join()


def test_failures_name_their_cause(pair, home):
    write(pair.here, {"big": "x" * 2**20})
    failures = {
        "ulimit -f 64; trap '' XFSZ; echo Welcome; exec \"$@\"": "File too large",
        "echo 'devpod: usage: devpod-agent sidecar' >&2; exit 2": "Stop it and start it again",
        "echo 'Connection reset' >&2; exit 255": "Run it again. Connection reset",
    }
    for script, cause in failures.items():
        with (
            closing(pair.connect("/bin/sh", "-c", script, "sh")) as session,
            pytest.raises(DevPodError, match=cause),
        ):
            session.sync(scan(pair.here))
    assert (files_in(pair.there), pair.sync()) == ({}, {"sent": ["big"]})
    with pytest.raises(DevPodError, match="home folder"):
        checked_folder(home)
