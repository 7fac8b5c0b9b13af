"""A job gets what its source holds at its start, and jobs that run on keep theirs.

A folder stands in for the source here. rclone and rsync are tested through real jobs.
"""

import hashlib
import os
import shutil

import pytest

from devpod_spawner.agent.storage import staged_uses, staging
from devpod_spawner.agent.storage.downloads import DownloadError, Source
from devpod_spawner.agent.storage.staged_copy import files_in
from devpod_spawner.agent.storage.staged_uses import Leases
from tests.agent.storage.tars import contents

SOURCE = Source("ssh://nas/set", None, None)


class Lab:
    def __init__(self, folder, monkeypatch):
        self.remote, self.target = folder / "remote", folder / "data/set"
        self.records = folder / "data/.devpod-staging/set"
        self.fetched, self.clock, self.leases, self.monkeypatch = [], 1000, {}, monkeypatch
        monkeypatch.setattr(staging, "list_source", self._list)
        monkeypatch.setattr(staging, "download", self._download)
        self.put({"same": b"1", "edited": b"old", "class/gone": b"2"})

    def put(self, files):
        self.clock += 1
        for name, data in files.items():
            (self.remote / name).parent.mkdir(parents=True, exist_ok=True)
            (self.remote / name).write_bytes(data)
            os.utime(self.remote / name, (self.clock, self.clock))

    def change(self):
        shutil.rmtree(self.remote / "class")
        self.put({"edited": b"new", "class": b"now a file"})

    def start(self, launch, rank=0):
        """Returns the folder that Kubernetes would mount."""
        self.monkeypatch.setenv("DEVPOD_LAUNCH", launch)
        self.monkeypatch.setenv("NODE_RANK", str(rank))
        self.fetched = []
        staging.Staging(SOURCE, self.target, self.leases.setdefault(launch, Leases())).run()
        return (self.records / "uses" / launch).resolve()

    def end(self, launch):
        self.leases[launch].release()

    def _list(self, source):
        return {name: f"{each.st_size} {each.st_mtime:.0f}" for name, each in files_in(self.remote)}

    def _download(self, source, folder, only):
        for name in only or self._list(source):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.remote / name, folder / name)
            self.fetched.append(name)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


def test_only_changes_are_fetched_and_the_users_own_files_stay(lab):
    assert lab.start("a") == lab.start("b") == lab.target
    assert lab.fetched == []
    (lab.target / "index").write_bytes(b"mine")
    lab.end("a"), lab.end("b"), lab.change()
    assert lab.start("c") == lab.target
    assert sorted(lab.fetched) == ["class", "edited"]
    assert contents(lab.target) == contents(lab.remote) | {"index": b"mine"}


def test_a_running_job_and_its_late_ranks_keep_their_data(lab):
    old = contents(lab.start("a"))
    lab.change()
    copy = lab.start("b")
    assert (contents(copy), contents(lab.target)) == (contents(lab.remote), old)
    assert (copy / "same").samefile(lab.target / "same")
    assert (lab.start("a", rank=1), lab.start("c"), lab.fetched) == (lab.target, copy, [])

    (copy / "features").write_bytes(b"a job's")
    lab.end("a"), lab.end("b")
    assert (lab.start("d"), lab.fetched) == (lab.target, [])
    assert contents(lab.target) == contents(lab.remote)
    assert (copy / "same").exists()
    lab.end("c"), lab.start("e")
    assert not copy.exists()
    assert [file.read_bytes() for file in lab.target.parent.glob("set.kept/*/*")] == [b"a job's"]


def test_a_killed_job_holds_its_data_only_until_its_lease_ends(lab, monkeypatch):
    lab.start("a"), lab.change()
    monkeypatch.setattr(staged_uses, "LEASE_SECONDS", -1)
    assert lab.start("b") == lab.target


def test_a_staged_file_that_was_edited_or_deleted_is_fetched_again_and_the_edit_is_kept(lab):
    lab.start("a"), lab.end("a")
    (lab.target / "edited").write_bytes(b"my edit")
    (lab.target / "same").unlink()
    assert contents(lab.start("b")) == contents(lab.remote)
    [kept] = lab.target.parent.glob("set.kept/*/*")
    assert kept.read_bytes() == b"my edit"
    assert str(kept.parent) in lab.leases["b"].notes[-1]


def test_an_emptied_source_erases_nothing(lab):
    old = contents(lab.start("a"))
    lab.end("a"), shutil.rmtree(lab.remote)
    with pytest.raises(DownloadError, match="no files"):
        lab.start("b")
    assert contents(lab.target) == old


def test_data_staged_by_the_first_release_is_taken_over(lab):
    shutil.copytree(lab.remote, lab.target)
    lab.records.mkdir(parents=True)
    (lab.records / "source").write_text(hashlib.sha256(b"ssh://nas/set ").hexdigest()[:16])
    staged_at = (lab.records / "source").stat().st_mtime
    while not (mine := lab.target / "unpacked").exists() or mine.stat().st_ctime <= staged_at:
        mine.write_bytes(b"mine")
    lab.change()
    assert contents(lab.start("a")) == contents(lab.remote) | {"unpacked": b"mine"}
    assert "same" not in lab.fetched


def test_where_no_second_copy_can_be_mounted_a_job_never_gets_the_earlier_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DEVPOD_ONE_COPY", "1")
    lab = Lab(tmp_path, monkeypatch)
    assert lab.start("first") == lab.start("second") == lab.target
    lab.change()
    with pytest.raises(DownloadError, match="a running job reads"):
        lab.start("third")
    monkeypatch.setenv("DEVPOD_ATTEMPT", "0")
    lab.start("preparation")  # it leaves the matter to its job, whose turn may come after the reader's end
    assert (lab.target / "edited").read_bytes() == b"old"
