"""devpodctl disk, against answers that a real hub will not give on demand."""

import json
import os
import signal
import subprocess

import pytest

from devpod_spawner.client import Client, DevPodError
from devpod_spawner.core.api.results import disks as disk_results
from tests.client.scripted import DEVPODCTL, NOON, ctl, in_turn, made, pod, refusal
from tests.client.terminal import on_terminal
from tests.support import wait_until

GIB = 2**30


def disk(**changes):
    usual = {"name": "thesis", "mount_path": "/workspace", "state": "ready", "claim": "c", "kind": "named"}
    usual |= {"size_bytes": 10 * GIB, "access_mode": "ReadWriteMany", "storage_class": "nfs"}
    return made(disk_results.Disk, **usual | {"shared": False, "read_only": False} | changes)


def snapshot(**changes):
    usual = {"name": "monday", "disk": "thesis", "state": "ready", "method": "copy", "origin": "manual"}
    usual |= {"size_bytes": GIB, "created_at": NOON}
    return made(disk_results.DiskSnapshot, **usual | changes)


def test_the_list_shows_use_and_warns_also_with_a_hub_that_has_no_quotas(signed_in):
    full = disk(used_bytes=19 * GIB // 2, used_percent=95, warning="thesis is 95% full.")
    old = {key: disk(name="old")[key] for key in list(disk())[:9]}
    storage = {"used_bytes": 0, "quotas": [], "default_size_bytes": GIB, "may_create": True}
    storage = made(disk_results.Storage, **storage, snapshots_kept_at_stop=0)
    signed_in.routes |= {"GET disks": [full, old], "GET shared-volumes": [], "GET storage": storage}
    done = ctl("disk")
    assert "10 GiB  9.5 GiB (95%)  ready  nearly full" in done.stdout
    assert done.stderr == "Warning: thesis is 95% full.\n"
    assert json.loads(ctl("disk", "ls", "--json").stdout) == [full, old]


@pytest.mark.parametrize(
    ("flags", "typed", "code"),
    [
        ([], "thesis\n", 0),
        ([], "y\n", 1),
        ([], "", 2),
        (["--confirm", "thesis"], "", 0),
        (["--confirm", "other", "--yes"], "", 1),
        (["--yes"], "", 0),
    ],
)
def test_nothing_is_removed_without_its_name(signed_in, flags, typed, code):
    signed_in.routes |= {"GET disks/thesis": disk(), "DELETE disks/thesis": (204, None)}
    ctl("disk", "rm", "thesis", *flags, input=typed, code=code)
    assert [each.query for each in signed_in.seen("DELETE disks/thesis")] == ["confirm=thesis"] * (code == 0)


def test_a_snapshot_is_not_taken_for_a_disk(signed_in):
    signed_in.routes |= {"GET disks/monday": refusal(404, "no_such_disk"), "GET disk-snapshots": [snapshot()]}
    assert "Add --snapshot" in ctl("disk", "rm", "monday", "--yes", code=1).stderr
    assert [each.route for each in signed_in.requests if "DELETE" in each.route] == []


def test_a_terminal_is_asked_for_the_name_of_a_snapshot(signed_in):
    signed_in.routes |= {"GET disk-snapshots/monday": snapshot(), "DELETE disk-snapshots/monday": (204, None)}
    code, shown = on_terminal(
        [DEVPODCTL, "disk", "rm", "--snapshot", "monday"], env=os.environ, typed="monday\n"
    )
    assert (code, len(signed_in.seen("DELETE disk-snapshots/monday"))) == (0, 1)
    assert "This deletes the snapshot monday" in shown


@pytest.mark.parametrize(
    "end", [disk(state="failed", message="It was cut short."), disk(failed_restore="It was cut short.")]
)
def test_a_copy_that_fails_is_an_error_even_if_the_old_disk_is_ready(signed_in, end):
    copying = disk(state="copying", message="1 GiB copied")
    signed_in.routes["POST disk-snapshots/monday/restore"] = (202, copying)
    signed_in.routes["GET disks/thesis"] = in_turn(copying, end)
    seen = []
    with pytest.raises(DevPodError, match="It was cut short") as failed:
        Client().restore_snapshot("monday", on_progress=seen.append)
    assert (failed.value.reason, [each.message for each in seen]) == ("copy_failed", ["1 GiB copied"] * 2)


def test_a_failed_snapshot_exits_1(signed_in):
    signed_in.routes["POST disks/thesis/snapshots"] = (202, snapshot(state="creating"))
    signed_in.routes["GET disk-snapshots/monday"] = snapshot(state="failed", message="No space left.")
    failure = json.loads(ctl("disk", "snapshot", "thesis", "monday", "--json", code=1).stdout)
    assert failure == {
        "reason": "snapshot_failed",
        "message": "The snapshot monday was not taken. No space left.",
    }


def test_a_long_copy_can_be_left(signed_in):
    copying = disk(name="second", state="copying")
    signed_in.routes |= {"POST disks/thesis/clone": (202, copying), "GET disks/second": copying}
    assert "is being filled" in ctl("disk", "clone", "thesis", "second", "--no-wait").stdout
    assert signed_in.seen("GET disks/second") == []

    command = [DEVPODCTL, "disk", "clone", "thesis", "second"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as waiting:
        wait_until(lambda: signed_in.seen("GET disks/second"))
        waiting.send_signal(signal.SIGINT)
        said = waiting.stderr.read()
    assert waiting.returncode == 130
    assert "Copying thesis to second" in said
    assert "The hub goes on with it" in said
    assert {each.route.split()[0] for each in signed_in.requests} == {"POST", "GET"}


@pytest.mark.parametrize(
    ("persist", "said"),
    [(True, "Your disks are kept."), (False, "Its scratch workspace is lost. Your other disks are kept.")],
)
def test_down_says_what_is_kept(signed_in, persist, said):
    signed_in.routes |= {
        "GET pods/default": pod(persist=persist),
        "DELETE pods/default": pod(state="stopped"),
    }
    assert ctl("down").stdout == f"Pod default is stopped. {said}\n"


@pytest.mark.parametrize(("to", "asks"), [("thesiss", True), ("thesis", False), ("archive", False)])
def test_a_terminal_is_asked_before_a_slip_in_a_restore_makes_a_new_disk(signed_in, to, asks):
    signed_in.routes |= {"GET disks": [disk()], "GET disk-snapshots": []}
    signed_in.routes["POST disk-snapshots/monday/restore"] = (202, disk(name=to))
    _, shown = on_terminal([DEVPODCTL, "disk", "restore", "monday", "--to", to], typed="\n" * asks)
    assert ("Make a new one?" in shown, "to the new disk" in shown) == (asks, to == "archive")
    assert bool(signed_in.seen("POST disk-snapshots/monday/restore")) != asks
