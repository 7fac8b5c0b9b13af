"""cp between folders, through the agent's real command, with a pipe in place of SSH."""

import json
import os
import shlex
import sys

import pytest

from devpod_spawner.client import DevPodError
from devpod_spawner.client.ssh.copy_stream import stream
from devpod_spawner.client.ssh.copying import plan_copy
from sandbox.layout import REPO
from tests.agent.storage.tars import tar_of
from tests.client.ssh.test_sync import files_in, write

# Without the right to override modes, root is like any user.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []


@pytest.fixture
def cp(tmp_path, monkeypatch):
    def run(*paths, shell='echo Welcome; exec "$@"'):
        copy = plan_copy(paths[:-1], paths[-1], windows=False)
        agent = [sys.executable, "-S", "-m", "devpod_spawner.agent", *shlex.split(copy.line_in_pod())[1:]]
        environment = {"HOME": str(run.pod), "PYTHONPATH": str(REPO), "PATH": os.environ["PATH"]}
        return stream(copy, [*AS_A_USER, "sh", "-c", shell, "sh", *agent], environment, progress=False)

    run.here, run.pod = tmp_path / "here", tmp_path / "pod"
    run.here.mkdir()
    run.pod.mkdir()
    monkeypatch.chdir(run.here)
    return run


@pytest.mark.parametrize("is_upload", [True, False])
@pytest.mark.parametrize(
    ("sources", "destination", "arrived"),
    [
        (["src"], "old", {"old/src/a", "old/src/é b/[c]"}),
        (["src/"], "new", {"new/a", "new/é b/[c]"}),
        (["src/."], "old", {"old/a", "old/é b/[c]"}),
        (["src/a"], "new", {"new"}),
        (["src/a", "src/é b/[c]"], "", {"a", "[c]"}),
    ],
)
def test_things_land_where_scp_puts_them(cp, is_upload, sources, destination, arrived):
    source, target = (cp.here, cp.pod) if is_upload else (cp.pod, cp.here)
    write(source, {"src/a": "1", "src/é b/[c]": "2"})
    (target / "old").mkdir()
    assert cp(*(":" * (not is_upload) + each for each in sources), ":" * is_upload + destination)
    assert set(files_in(target)) == arrived


def test_modes_and_times_are_kept_and_links_are_followed_at_both_ends(cp, tmp_path):
    write(cp.here, {"data/run": "x" * 300_000, "elsewhere/b": "2"})
    (cp.here / "data/run").chmod(0o750)
    (cp.here / "data/linked").symlink_to("../elsewhere")
    for name in ("data/run", "data"):
        os.utime(cp.here / name, (1000, 1000))
    (disk := tmp_path / "disk").mkdir()
    (cp.pod / "data").symlink_to(disk)
    cp("data", ":")
    assert files_in(disk) == {"run": "x" * 300_000, "linked/b": "2"}
    assert ((disk / "run").stat().st_mode & 0o777, (disk / "run").stat().st_mtime) == (0o750, 1000)
    assert (disk.stat().st_mtime, (disk / "linked").is_symlink()) == (1000, False)
    cp(":~/data/r*", "back")
    assert (cp.here / "back").read_text() == "x" * 300_000


@pytest.mark.parametrize("paths", [("data", ":"), ("data/.", ":data"), (":data/big", "data")])
def test_a_copy_onto_itself_on_a_disk_that_both_ends_mount_loses_nothing(cp, paths):
    write(cp.here, files := {"data/big": "x" * 2**21})
    (cp.pod / "data").symlink_to(cp.here / "data")
    assert cp(*paths)
    assert files_in(cp.here) == files


@pytest.mark.parametrize(
    ("version", "paths", "is_left_to_scp"),
    [
        ("8.2p1", ("a", ":'my file'"), True),
        ("for_Windows_7.7p1", (r":my\ file", "."), True),
        ("8.2p1", ("it's", ":plain"), False),
        ("8.7p1", ("a", ":it's"), False),
        ("10.0p1", ("a", ":it's"), False),
    ],
)
def test_paths_that_were_quoted_for_an_old_scp_are_left_to_it(
    tmp_path, monkeypatch, version, paths, is_left_to_scp
):
    write(tmp_path, {"ssh": f"#!/bin/sh\necho OpenSSH_{version} >&2"})
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert plan_copy(paths[:1], paths[1], windows=False).is_spelled_for_a_shell() is is_left_to_scp


def test_only_copies_of_read_only_files_are_written_over(cp):
    write(cp.here, {"repo/object": "new", "repo/best.pt": "new"})
    write(cp.pod, {"repo/object": "old", "repo/best.pt": "old"})
    for path in (cp.here / "repo/object", *(cp.pod / "repo").iterdir()):
        path.chmod(0o444)
    with pytest.raises(DevPodError, match=r"best\.pt: Permission denied"):
        cp("repo", ":")
    assert files_in(cp.pod) == {"repo/object": "new", "repo/best.pt": "old"}


def test_problems_are_named_and_the_rest_is_copied(cp):
    write(cp.pod, {"src/a": "1"})
    (cp.pod / "src/loop").symlink_to(".")
    os.mkfifo(cp.pod / "src/pipe")
    with pytest.raises(DevPodError) as failure:
        cp(":src", ":missing", ".")
    for words in ("leads back", "pipe: Not a file", "missing: No such file"):
        assert words in failure.value.message
    assert files_in(cp.here) == {"src/a": "1"}
    with pytest.raises(DevPodError, match="new: Several sources need a folder"):
        cp("src", "src/a", ":new")


def test_a_cut_gets_advice_and_a_pod_without_the_command_is_left_to_scp(cp):
    write(cp.pod, {"big": "x" * 2**20})
    with pytest.raises(DevPodError, match="rsync -aP"):
        cp(":big", ".", shell='"$@" 2>/dev/null | head -c 300000; exit 255')
    assert not cp(":big", ".", shell="exit 2")


@pytest.mark.parametrize(
    ("names", "member"), [([".bashrc"], ("0", b"x")), (["a"], ("0/../b", b"x")), (["a"], ("0", "/etc"))]
)
def test_a_pod_cannot_choose_what_is_written_here(cp, tmp_path, names, member):
    plan = json.dumps([names, 1, {}])
    (tmp_path / "answer").write_bytes(f"devpod-copy 1\n{plan}\n".encode() + tar_of(member))
    with pytest.raises(DevPodError, match=r"not asked for|points outside"):
        cp(":*", ".", shell=f"cat {tmp_path}/answer")
    assert not list(cp.here.iterdir())
