import contextlib
import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.agent.common.archives import BadArchive, pack_folder, unpack
from tests.agent.storage.tars import contents, tar_of


def test_a_folder_comes_back_with_its_modes_links_and_odd_names(tmp_path):
    source, copy, archive = tmp_path / "source", tmp_path / "copy", io.BytesIO()
    (source / "a b" / "empty").mkdir(parents=True)
    (source / "a b" / ("é" * 120)).write_bytes(bytes(300_000))
    (source / os.fsdecode(b"not-utf8-\xff")).touch()
    (source / "run").touch(0o750)
    (source / "twin").hardlink_to(source / "run")
    (source / "data").symlink_to("/etc")
    os.mkfifo(source / "pipe")
    pack_folder(source, archive)
    unpack(io.BytesIO(archive.getvalue()), copy)
    assert contents(copy) == contents(source)
    assert (copy / "a b" / "empty").is_dir()
    assert (copy / "run").stat().st_mode & 0o7777 == 0o750


@pytest.mark.parametrize(
    "members",
    [[("../x", b"")], [("a/../../x", b"")], [("/x", b"")], [("up", ".."), ("up/x", b"")]],
    ids=["parent", "hidden parent", "absolute", "through a link"],
)
def test_a_way_out_of_the_folder_is_refused(tmp_path, members):
    with pytest.raises(BadArchive):
        unpack(io.BytesIO(tar_of(*members)), tmp_path / "inside")
    assert {path.name for path in tmp_path.iterdir()} <= {"inside"}


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE])
def test_hard_links_and_devices_are_refused(tmp_path, kind):
    member = tarfile.TarInfo("odd")
    member.type, member.linkname = kind, "../other"
    with pytest.raises(BadArchive, match="not a file"):
        unpack(io.BytesIO(member.tobuf() + bytes(1024)), tmp_path)


def test_a_cut_file_does_not_replace_a_whole_one(tmp_path):
    (tmp_path / "model").write_bytes(b"earlier")
    with pytest.raises(BadArchive):
        unpack(io.BytesIO(tar_of(("model", bytes(50_000)))[:20_000]), tmp_path)
    assert contents(tmp_path) == {"model": b"earlier"}


def test_an_archive_that_stops_between_two_members_is_not_whole(tmp_path):
    with pytest.raises(BadArchive, match="cut short"):
        unpack(io.BytesIO(tar_of(("a", b"a"), ("b", b"b"))[:1024]), tmp_path)


def test_a_damaged_header_is_not_taken_for_the_end(tmp_path):
    archive = bytearray(tar_of(("a", b"a"), ("b", b"b")))
    archive[1024] ^= 1
    with pytest.raises(BadArchive):
        unpack(io.BytesIO(archive), tmp_path)


NAMES = st.lists(st.sampled_from(["a", "b", "..", ".", "kept"]), min_size=1, max_size=3).map("/".join)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(NAMES, st.just(b"new") | st.sampled_from(["..", "../kept", "a"])), max_size=5))
def test_no_archive_changes_anything_outside_its_folder(members):
    with tempfile.TemporaryDirectory() as name:
        outer = Path(name, "1", "2", "3")
        outer.mkdir(parents=True)
        (outer / "kept").write_bytes(b"old")
        with contextlib.suppress(BadArchive, IsADirectoryError):
            unpack(io.BytesIO(tar_of(*members)), outer / "inside")
        outside = {path: data for path, data in contents(Path(name)).items() if "/inside/" not in path}
    assert outside == {"1/2/3/kept": b"old"}
