import json
from datetime import UTC, datetime, timedelta

import pytest

from devpod_spawner.agent.init.banner import banner
from devpod_spawner.agent.probe import disk_use

NOON = datetime(2027, 1, 12, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("expires_at", "text"),
    [
        (None, "no limit"),
        (NOON + timedelta(hours=26, minutes=5), "1d2h, until Wed 14:05 UTC"),
        (NOON + timedelta(minutes=4, seconds=59), "5m, until Tue 12:04 UTC"),
        (NOON - timedelta(minutes=1), "0s, until Tue 11:59 UTC"),
    ],
)
def test_time_left(expires_at, text):
    assert banner({}, expires_at, NOON).splitlines() == [
        "Dev pod default",
        "  GPUs       none",
        f"  Time left  {text}",
    ]


def test_gpus_and_disks(tmp_path):
    disks = [
        {"name": "workspace", "path": str(tmp_path), "read_only": False},
        {"name": "data", "path": "/data", "read_only": True},
        {"name": "cache", "path": str(tmp_path / "gone"), "read_only": False},
    ]
    variables = {"DEVPOD_GPUS": "2", "DEVPOD_GPU_TITLE": "NVIDIA H100", "DEVPOD_DISKS": json.dumps(disks)}
    _, gpus, _, workspace, data, cache = banner(variables, None, NOON).splitlines()
    assert gpus.endswith("2 x NVIDIA H100")
    assert " free of " in workspace
    assert data.split() == ["/data", "read-only"]
    assert "unavailable" in cache


def test_a_folder_on_a_server_shows_its_own_use_or_none(tmp_path, monkeypatch):
    disks = [{"name": "data", "path": str(tmp_path), "read_only": False, "size": 300 * 2**40}]
    variables = {"DEVPOD_DISKS": json.dumps(disks), "DEVPOD_POD": "default"}
    monkeypatch.setattr(disk_use, "FIGURES", tmp_path / "figures.json")
    assert banner(variables, None, NOON).endswith("use not counted yet")
    (tmp_path / "file").write_bytes(b"x" * 3 * 2**20)
    disk_use.DiskGauge(variables).publish()
    assert banner(variables, None, NOON).endswith("  3 MiB used")


def test_it_names_another_workspace_and_says_where_one_may_write_on_shared_volumes():
    shared = [("/shared", "/shared/ada"), ("/groups/vision", "/groups/vision"), ("/models", None)]
    volumes = json.dumps([{"path": path, "writable": writable} for path, writable in shared])
    text = banner({"DEVPOD_WORKSPACE": "(scratch)", "DEVPOD_SHARED_VOLUMES": volumes}, None, None)
    assert [" ".join(line.split()) for line in text.splitlines()[3:]] == [
        "Workspace scratch: lost when the pod stops",
        "/shared all can read it; you write to /shared/ada",
        "/groups/vision shared with your group",
        "/models read-only",
    ]
