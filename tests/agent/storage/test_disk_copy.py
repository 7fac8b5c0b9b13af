"""The copy itself, with the real rsync."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from devpod_spawner.agent.storage import disk_copy
from devpod_spawner.agent.storage.disk_copy import CopyFailed, copy_tree
from devpod_spawner.agent.storage.tree_survey import file_digest
from sandbox.layout import REPO
from tests.support.trees import described, plant

pytestmark = pytest.mark.root

USER = (1000, 100)
# Imports come first, since the user may have no right to the checkout.
AS_USER = f"""
import json, os, sys
from devpod_spawner.agent.storage.disk_copy import CopyFailed, copy_tree
os.setgroups([]), os.setgid({USER[1]}), os.setuid({USER[0]})
try:
    print(json.dumps(copy_tree(*map(os.fsencode, sys.argv[1:]))))
except CopyFailed as error:
    sys.exit(str(error))
"""


@pytest.fixture
def disks():
    """Their top folders are root's and open to all, as a cluster makes them."""
    with tempfile.TemporaryDirectory() as folder:
        pair = [Path(folder, name) for name in ("from", "to")]
        for each in (Path(folder), *pair):
            each.mkdir(exist_ok=True)
            each.chmod(0o777)
        yield pair


def copy(source, target):
    return copy_tree(os.fsencode(source), os.fsencode(target), timeout=0)


def copy_as_user(*disks, before=()):
    command = [*before, sys.executable, "-c", AS_USER, *disks]
    return subprocess.run(command, cwd=REPO, capture_output=True, text=True)


def write_sparse(path, hole):
    with path.open("wb") as file:
        file.write(b"start")
        file.seek(hole)
        file.write(b"end")


def between_passes(monkeypatch, act):
    """Call `act` with the number of each pass of rsync, just after it."""
    real, passes = disk_copy._sync, []

    def sync(*arguments, **options):
        passes.append(real(*arguments, **options))
        act(len(passes))
        return passes[-1]

    monkeypatch.setattr(disk_copy, "_sync", sync)


def test_a_user_copies_modes_times_links_holes_and_odd_names(disks):
    source, target = disks
    plant(source, USER)
    expected = described(source)
    (source / "lost+found").mkdir(0o700)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(source / "agent.sock"))
    result = copy_as_user(source, target)
    assert result.returncode == 0, result.stderr
    assert {name: facts for name, facts in described(target).items() if name != b"agent.sock"} == expected
    assert 3 * 2**20 < json.loads(result.stdout)[1] < 4 * 2**20


def test_root_keeps_each_files_owner(disks):
    source, target = disks
    plant(source, (1234, 4321))
    os.lchown(source / "weights.bin", 0, 0)
    copy(source, target)
    assert described(target) == described(source)


def test_the_checksum_follows_names_and_contents_and_not_modes(disks):
    source, target = disks
    file = source / "a"
    file.write_text("one")
    first = copy(source, target).checksum
    file.chmod(0o660)
    assert copy(source, target).checksum == first
    file.write_text("two")
    second = copy(source, target).checksum
    file.rename(source / "b")
    assert len({first, second, copy(source, target).checksum}) == 3


def test_the_checksum_is_the_one_that_snapshots_were_stored_with(disks):
    source, target = disks
    (source / "a/b").mkdir(parents=True)
    for number in range(450):
        (source / "a" / str(number)).write_text("x" * number)
    (source / "a/b/link").symlink_to("../1")
    os.mkfifo(source / "pipe")
    write_sparse(source / "sparse", 9 * 2**20 + 7)
    from_the_first_release = "d00f8464405291ddb38223f8085beb5ce03ff40212ddfcd7cf9da0803309cb18"
    assert copy(source, target).checksum == from_the_first_release


def test_holes_are_never_read(disks):
    """Reading these would take hours, in the first pass or in a later one."""
    source, target = disks
    (source / "deep").mkdir()
    write_sparse(source / "image", 2**43)
    os.link(source / "image", source / "deep/twin")
    copy(source, target)
    write_sparse(source / "image", 2**43 + 1)
    assert copy(source, target).used_bytes < 2**20
    assert (target / "image").stat().st_size == (source / "image").stat().st_size
    assert (target / "image").samefile(target / "deep/twin")


def test_a_large_file_keeps_its_attributes_though_nobody_may_write_it(disks):
    source, target = disks
    write_sparse(source / "weights", 2**23)
    os.setxattr(source / "weights", "user.origin", b"lab")
    os.chown(source / "weights", *USER)
    (source / "weights").chmod(0o444)
    assert copy_as_user(source, target).returncode == 0
    assert described(target) == described(source)
    assert os.getxattr(target / "weights", "user.origin") == b"lab"


def test_a_large_file_is_not_written_through_a_link_that_an_earlier_pass_left(disks, tmp_path):
    source, target = disks
    (source / "data").mkdir()
    write_sparse(source / "data/image", 2**23)
    (target / "data").symlink_to(tmp_path)
    copy(source, target)
    assert (described(target), list(tmp_path.iterdir())) == (described(source), [])


def test_holes_and_written_zeros_have_one_digest_and_data_has_its_place(tmp_path):
    def digest(offset, *, sparse):
        with (tmp_path / "file").open("wb") as file:
            file.truncate(5 * 2**20) if sparse else file.write(bytes(5 * 2**20))
            file.seek(offset)
            file.write(b"x")
        return file_digest(bytes(tmp_path / "file"))

    assert digest(2**21 + 5000, sparse=True) == digest(2**21 + 5000, sparse=False)
    assert digest(2**21, sparse=True) != digest(2**20, sparse=True)


def test_what_an_attempt_that_was_cut_short_left_is_put_right(disks):
    source, target = disks
    plant(source)
    subprocess.run(["cp", "--archive", f"{source}/.", target], check=True)
    (target / ".weights.bin.Ab12Cd").write_text("half")
    # Its size and time are right, so only reading it can tell.
    with (target / "weights.bin").open("r+b") as file:
        file.write(b"damage")
    os.utime(target / "weights.bin", ns=(0, (source / "weights.bin").stat().st_mtime_ns))
    copy(source, target)
    assert described(target) == described(source)


def test_a_source_that_changes_is_copied_as_it_was_at_one_moment(disks, monkeypatch):
    source, target = disks
    (source / "old").write_text("0")

    def work(number):
        if number < 3:
            (source / "old").unlink(missing_ok=True)
            for name in ("first", "second"):
                (source / name).write_text(str(number))

    between_passes(monkeypatch, work)
    copy(source, target)
    assert {each.name: each.read_text() for each in target.iterdir()} == {"first": "2", "second": "2"}


def test_a_source_that_never_rests_is_refused_with_the_file(disks, monkeypatch):
    source, target = disks
    between_passes(monkeypatch, lambda number: (source / "train.log").write_text(str(number)))
    with pytest.raises(CopyFailed, match=r"kept changing during 5 passes, last in '/train\.log'"):
        copy(source, target)


@pytest.mark.parametrize("times", [1, 2**20])
def test_a_target_that_garbles_what_it_is_given_is_found_out(disks, monkeypatch, times):
    source, target = disks
    (source / "a").write_text("good" * times)

    def garble(_):
        (target / "a").write_text("good" * (times - 1) + "evil")
        os.utime(target / "a", ns=(0, (source / "a").stat().st_mtime_ns))

    between_passes(monkeypatch, garble)
    with pytest.raises(CopyFailed, match="The copy of '/a' differs"):
        copy(source, target)


@pytest.mark.parametrize("make", [lambda path: path.mkdir(0o700), lambda path: path.touch(0o600)])
def test_what_the_user_cannot_read_fails_the_copy_by_name(disks, make):
    make(disks[0] / "roots")
    result = copy_as_user(*disks)
    assert result.returncode == 1
    assert "/roots" in result.stderr
    assert "Permission denied" in result.stderr


def test_a_full_target_fails_the_copy(disks):
    source, target = disks
    plant(source, USER)
    small = f'mount -t tmpfs -o size=1m,mode=777 tmpfs {target} && exec "$@"'
    result = copy_as_user(source, target, before=("unshare", "--mount", "sh", "-c", small, "sh"))
    assert (result.returncode, result.stderr) == (1, "The new disk filled up before the copy was complete.\n")
