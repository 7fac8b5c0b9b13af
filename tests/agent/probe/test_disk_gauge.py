import json
import shutil
import subprocess

import pytest

from devpod_spawner.agent.common import disks, paths
from devpod_spawner.agent.common.notices import read_notices, remove_notice
from devpod_spawner.agent.init.temporary_files import TemporaryFiles, temporary_folders
from devpod_spawner.agent.probe import disk_use
from devpod_spawner.agent.probe.disk_use import DiskGauge, bytes_under
from tests.support.trees import plant


def gauge(folder, size, **environment):
    disks = [{"name": "workspace", "path": str(folder), "read_only": False, "size": size}]
    disks.append({"name": "data", "path": "/", "read_only": True})
    return DiskGauge({"DEVPOD_DISKS": json.dumps(disks), **environment})


def test_files_are_counted_as_du_counts_them(tmp_path):
    plant(tmp_path)
    du = int(subprocess.check_output(["du", "--summarize", "--block-size=1", tmp_path]).split()[0])
    assert bytes_under(str(tmp_path)) == du - tmp_path.stat().st_blocks * 512


def test_only_a_dev_pod_counts_and_only_where_the_figures_are_a_servers(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 2**20)
    total = shutil.disk_usage(tmp_path).total
    (on_a_server,) = gauge(tmp_path, 2**30, DEVPOD_POD="default").measure()
    assert (on_a_server["total"], on_a_server["counted"]) == (total, 2**20)
    assert gauge(tmp_path, total, DEVPOD_POD="default").measure()[0]["counted"] is None
    for larger in (total + 4096, total * 2):
        assert gauge(tmp_path, larger, DEVPOD_POD="default").measure()[0]["counted"] == 2**20
    assert gauge(tmp_path, 2**30).measure()[0]["counted"] is None


@pytest.mark.parametrize(
    ("mount", "is_whole"),
    [
        ("/ /my\\040data rw,relatime shared:5 - ext4 /dev/nvme1n1 rw", True),
        ("/volumes/pvc-1 /my\\040data rw,relatime - ext4 /dev/sda1 rw", False),
        ("/ /my\\040data rw,relatime - nfs4 10.0.0.2:/export/pvc-1 rw,vers=4.1", False),
        ("/ /other rw,relatime - xfs /dev/sdb rw", False),
    ],
)
def test_a_folder_of_a_file_system_is_told_from_a_whole_one(tmp_path, monkeypatch, mount, is_whole):
    monkeypatch.setattr(disks, "MOUNTS", tmp_path / "mountinfo")
    disks.MOUNTS.write_text(f"20 1 0:30 / / rw - overlay overlay rw\n21 20 259:1 {mount}\n")
    assert disk_use.is_whole_file_system("/my data") == is_whole


def test_counting_rests_between_walks(tmp_path):
    resting = gauge(tmp_path, 2**30, DEVPOD_POD="default")
    resting.measure()
    (tmp_path / "file").write_bytes(b"x" * 2**20)
    assert resting.measure()[0]["counted"] == 0


def test_temporary_files_near_their_limit_are_told_of_once_until_they_shrink(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "NOTICES", tmp_path)
    monkeypatch.setattr(disk_use, "LEAST_REST_SECONDS", 0)
    monkeypatch.setattr(disk_use, "REST_FACTOR", 0)
    (folder := tmp_path / "tmp").mkdir()
    files, told = TemporaryFiles([str(folder)], 100 * 4096), []
    for blocks in (50, 85, 75, 90, 10, 95):
        (folder / "file").write_bytes(b"x" * blocks * 4096)
        files.check()
        for notice in read_notices():
            told.append(notice.message.partition(" take ")[2][:3])
            remove_notice(notice)
    assert told == ["85%", "95%"]


def test_a_home_counts_as_temporary_only_if_it_is_scratch():
    assert temporary_folders({"HOME": "/workspace"}) == ["/tmp"]
    assert temporary_folders({"HOME": "/workspace", "DEVPOD_WORKSPACE": "(scratch)"}) == [
        "/tmp",
        "/workspace",
    ]
