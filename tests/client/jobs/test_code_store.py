"""Snapshots that share their parts: frozen by the client, stored, unpacked as a job does, and pruned."""

import os
import random
import subprocess
import time

import pytest

from devpod_spawner.agent.common.code_store import CodeStore
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.job.code_snapshot import unpack_code_snapshot
from devpod_spawner.client.jobs.code_snapshot import freeze, store_in
from tests.agent.conftest import new_pod  # noqa: F401
from tests.agent.local_pod import sign
from tests.agent.storage.tars import contents
from tests.client.jobs.test_code_snapshots import write

MIB = 2**20


class Project:
    def __init__(self, folder):
        self.code, self.store, self._jobs = folder / "code", folder / "store", folder / "jobs"
        chance = random.Random(0)
        write(self.code, {f"src/{each}.py": chance.randbytes(20_000) for each in range(100)})
        write(self.code, {"weights": chance.randbytes(3 * MIB)})

    def submit(self):
        with freeze(self.code) as snapshot:
            self.new = store_in(str(self.store), snapshot)
            return snapshot.digest

    def run(self, digest):
        self.folder = self._jobs / os.urandom(4).hex()
        unpack_code_snapshot(self.store / f"{digest}.tar.gz", digest, self.folder, lambda name: name, 1)
        return contents(self.folder)

    def age(self):
        for path in self.store.iterdir():
            os.utime(path, (1000, 1000))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_an_edit_that_leaves_size_and_times_alone_runs_and_spoils_no_other_snapshot(project):
    first, before = project.submit(), contents(project.code)
    status = (file := project.code / "src/7.py").stat()
    file.write_bytes(bytes(status.st_size))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = project.submit()
    assert 0 < project.new < MIB
    assert project.run(second) == contents(project.code)
    for name in before:
        with (project.folder / name).open("r+b") as written:
            written.write(b"the job's")
    assert (project.run(first), project.run(second)) == (before, contents(project.code))


def test_a_large_file_that_is_renamed_and_grows_is_not_stored_again(project):
    project.submit()
    with (project.code / "weights").rename(project.code / "zeights").open("ab") as file:
        file.write(b"more")
    assert project.run(project.submit()) == contents(project.code)
    assert project.new < MIB


def test_plain_tar_opens_a_snapshot(project, tmp_path):
    line = f"sed 's/$/.part.gz/' {project.submit()}.index | xargs cat | tar xz --one-top-level={tmp_path}/out"
    subprocess.run(line, shell=True, cwd=project.store, check=True)
    assert contents(tmp_path / "out") == contents(project.code)


def test_damaged_parts_never_run_and_one_more_submit_mends_them_all(project):
    digest = project.submit()
    first, second, third, *_ = project.store.glob("*.part.gz")
    first.write_bytes(third.read_bytes())
    second.write_bytes(b"")
    with pytest.raises(CannotStart, match="is damaged; submit the job again"):
        project.run(digest)
    assert project.run(project.submit()) == contents(project.code)


def test_pruning_spares_what_is_kept_or_was_used_and_all_that_they_share(project):
    versions = []
    for number in range(3):
        write(project.code, {"src/7.py": str(number)})
        versions.append((project.submit(), contents(project.code)))
    write(project.store, {"a.tar.gz": "", "b.tar.gz": ""})
    (old, _), (kept, _), (used, _) = versions
    project.age()
    project.run(used)
    (store := CodeStore(project.store)).prune(time.time() - 3600, keep={kept, "b"})
    assert {path.name.partition(".")[0] for path in project.store.iterdir()} == {
        *(kept, used, "b", *store.parts(kept), *store.parts(used))
    }
    assert all(project.run(digest) == files for digest, files in versions[1:])
    with pytest.raises(CannotStart, match="is gone"):
        project.run(old)


@pytest.mark.parametrize("moment", range(4))
def test_a_submit_during_a_prune_loses_nothing(project, monkeypatch, moment):
    project.submit()
    project.age()
    write(project.code, {"src/7.py": "edited"})
    set_aside, calls, digests = CodeStore._set_aside, iter(range(1000)), []

    def submit_first(path):
        if next(calls) == moment:
            digests.append(project.submit())
        set_aside(path)

    monkeypatch.setattr(CodeStore, "_set_aside", staticmethod(submit_first))
    CodeStore(project.store).prune(time.time() - 3600)
    assert project.run(digests[0]) == contents(project.code)


def test_a_rank_on_scratch_gets_the_parts_from_the_files_pod(project, new_pod):  # noqa: F811
    files, rank = new_pod(), new_pod()
    files.serve("files", env={"DEVPOD_OUTPUTS": str(files.home), "DEVPOD_SNAPSHOTS": str(project.store)})
    rank.install()
    write(project.code, {"hello": "from parts"})
    variables = {
        "DEVPOD_SNAPSHOT": project.submit(),
        "DEVPOD_JOB_ID": "abc",
        "DEVPOD_COLLECTOR": files.url,
        "DEVPOD_COLLECTOR_TICKET": sign(files.hub_key, use="files", job="abc"),
    }
    assert rank.job("cat", "hello", env=variables).stdout == "from parts"
