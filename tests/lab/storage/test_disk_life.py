"""Disks through the API, with real pods. The workspace's class has no snapshots, and /data's has."""

import fcntl
import json
import os
import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from sandbox.cluster.storage import PLAIN
from tests.support import unique, wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.own_hub import own_hub
from tests.support.storage import fill, own_class
from tests.support.trees import described, plant

MIB = 2**20
POD_USER = (1000, 100)
SAVER = unique("saver")


@pytest.fixture(scope="module")
def hub(sandbox):
    with (
        own_class(sandbox, node_bound=True, grows=True) as one_node,
        own_class(sandbox, snapshots=True, sized=True, grows=True) as sized,
        own_hub(sandbox) as hub,
    ):
        settings = {
            "volumes": {
                "workspace": {"storage_class": one_node, "size": "100Mi", "access_mode": "ReadWriteOnce"},
                "data": {"storage_class": sized, "size": "20Mi"},
                "cache": {"storage_class": PLAIN, "size": "10Mi"},
                "outputs": False,
            },
            "quotas": {"users": {SAVER: {"storage": "200Mi"}}},
            "storage": {"snapshots_at_stop": {"keep": 1, "disks": ["data", "cache"], "restart_wait": "4s"}},
            "idle": {"sample_every": "1s"},
        }
        hub.start(f"c.DevPod.update({settings})\nc.KubeSpawner.delete_grace_period = 1")
        yield hub


class Disks:
    def __init__(self, sandbox, hub, user):
        self._sandbox, self._hub, self.user, self.api = sandbox, hub, user, user.api

    def call(self, method, path, **body):
        response = self.api.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def refusal(self, method, path, **body):
        response = self.api.request(method, path, json=body or None)
        assert response.is_client_error, response.text
        return response.json()["reason"], response.json()["message"]

    def disk(self, name):
        return self.call("GET", f"disks/{name}")

    def files(self, name):
        return self._sandbox.claim_path(self.disk(name)["claim"], self._hub.namespace)

    def snapshots(self, disk, origin):
        return [s for s in self.call("GET", "disk-snapshots") if (s["disk"], s["origin"]) == (disk, origin)]

    def settled(self, path):
        def read():
            found = self.call("GET", path)
            return found["state"] not in ("creating", "copying") and found

        return wait_until(read, 180, path)

    def snapshot(self, disk, name):
        self.call("POST", f"disks/{disk}/snapshots", name=name)
        return self.settled(f"disk-snapshots/{name}")

    def restore(self, name, **to):
        return self.settled(f"disks/{self.call('POST', f'disk-snapshots/{name}/restore', **to)['name']}")

    def notices(self, kind):
        return [each["message"] for each in self.call("GET", "notices") if each["kind"] == kind]

    def stop(self):
        self.user.down()
        wait_until(lambda: not any(disk["used_by"] for disk in self.call("GET", "disks")), 120)

    def stop_and_settle(self):
        """Returns once the snapshots that the stop takes are whole."""
        self.stop()
        for disk in ("data", "cache"):
            (taken,) = self.snapshots(disk, "stop")
            self.settled(f"disk-snapshots/{taken['name']}")


@pytest.fixture
def ada(sandbox, hub):
    """A new user with a running pod, and files on two disks."""
    disks = Disks(sandbox, hub, hub.user())
    disks.user.up()
    for name in ("workspace", "data"):
        plant(disks.files(name), POD_USER)
    yield disks
    disks.user.clean_up()


@contextmanager
def held_up_by(path):
    """The kernel keeps a copy from opening this new file meanwhile, for up to 45 s. Yields whether one has tried."""
    with path.open("w") as file:
        os.fchown(file.fileno(), *POD_USER)
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored, unlike SIGIO
        file.write("work")
        file.flush()
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK


def give_rights(hub, rules):
    hub.kubectl("patch", "role/devpod-spawner", "--type=merge", f"--patch={json.dumps({'rules': rules})}")


def test_use_is_shown_a_full_disk_is_warned_of_and_growing_it_helps(ada):
    fill(ada.files("data"), 95)
    wait_until(lambda: ada.disk("data")["warning"], what="the warning")
    (told,) = wait_until(lambda: ada.notices("disk_nearly_full"))
    assert told.startswith("Your disk data is 95% full (19 MiB of 20 MiB).")

    assert ada.refusal("POST", "disks/data/resize", size="10Mi")[0] == "cannot_shrink"
    assert f"{PLAIN}, does not allow" in ada.refusal("POST", "disks/cache/resize", size="1Gi")[1]
    ada.call("POST", "disks/data/resize", size="40Mi")
    grown = wait_until(lambda: (disk := ada.disk("data"))["size_bytes"] == 40 * MIB and disk)
    assert (grown["warning"], grown["growing_to_bytes"]) == (None, None)
    (ada.files("data") / "filler").unlink()
    # Here statvfs tells of the whole machine.
    wait_until(lambda: 3 * MIB < (ada.disk("workspace")["used_bytes"] or 0) < 4 * MIB, what="the count")


def test_a_disk_is_snapshotted_in_use_and_at_a_stop_and_restored_only_once_free(sandbox, hub, ada):
    copied, cut = ada.snapshot("workspace", "good-workspace"), ada.snapshot("data", "good-data")
    assert (copied["state"], copied["method"], len(copied["checksum"])) == ("ready", "copy", 64)
    assert (cut["state"], cut["method"]) == ("ready", "volume_snapshot")
    for request in (
        ("DELETE", "disks/workspace?confirm=workspace"),
        ("POST", "disk-snapshots/good-data/restore"),
    ):
        reason, message = ada.refusal(*request)
        assert (reason, "in use by the pod default" in message) == ("disk_in_use", True)

    wait_until(lambda: (ada.disk("workspace")["used_bytes"] or 0) > 3 * MIB, what="the count")
    ada.stop()
    for disk, method in (("data", "volume_snapshot"), ("cache", "copy")):
        (taken,) = ada.snapshots(disk, "stop")
        assert (ada.settled(f"disk-snapshots/{taken['name']}")["state"], taken["method"]) == ("ready", method)
    assert ada.disk("workspace")["used_bytes"] > 3 * MIB

    for disk in ("workspace", "data"):
        check_that_a_restore_brings_every_file_back_and_keeps_what_it_replaced(sandbox, hub, ada, disk)


def check_that_a_restore_brings_every_file_back_and_keeps_what_it_replaced(sandbox, hub, ada, disk):
    old_claim, files = ada.disk(disk)["claim"], ada.files(disk)
    good = described(files)
    (files / "weights.bin").write_text("spoilt")
    (files / "newer").write_text("work since")
    spoilt = described(files)

    restored = ada.restore(f"good-{disk}")
    assert (restored["name"], restored["state"], restored["failed_restore"]) == (disk, "ready", None)
    assert described(ada.files(disk)) == good
    (kept,) = ada.snapshots(disk, "restore")
    assert kept["state"] == "ready"
    assert described(sandbox.claim_path(old_claim, hub.namespace)) == spoilt


@pytest.mark.slow
def test_a_forecast_goes_by_the_chosen_workspace(ada):
    ada.stop()
    two_nodes = "queue/forecast?gpu=cpu&nodes=2"
    assert ada.disk("workspace")["claim"] in ada.refusal("GET", two_nodes)[1]
    assert "starts_now" in ada.call("GET", f"{two_nodes}&persist=false")


@pytest.mark.slow
def test_a_snapshot_that_was_damaged_is_not_restored(sandbox, hub, ada):
    ada.snapshot("workspace", "good-workspace")
    ada.stop()
    (claim,) = (
        each for each in hub.objects_of(ada.user, "pvc") if '\\"name\\":\\"good-workspace' in json.dumps(each)
    )
    (sandbox.claim_path(claim["metadata"]["name"], hub.namespace) / "run.sh").write_text("rotten")
    before = ada.disk("workspace")["claim"]
    after = ada.restore("good-workspace")
    assert (after["state"], after["claim"]) == ("ready", before)
    assert "checksum differs" in after["failed_restore"]
    assert "which is as it was, failed" in wait_until(lambda: ada.notices("disk_copy_failed"))[0]


@pytest.mark.slow
def test_a_clone_outlives_a_killed_pod_and_a_crashed_hub_and_is_not_offered_meanwhile(hub, ada):
    ada.stop_and_settle()
    files = ada.files("workspace")
    with held_up_by(files / "train.log") as is_midway:
        ada.call("POST", "disks/workspace/clone", name="trial")
        wait_until(is_midway, 120, "the copy")
        assert ada.refusal("POST", "pods", disk="trial")[0] == "disk_not_ready"
        assert ada.refusal("POST", "disks/trial/snapshots")[0] == "disk_not_ready"
        assert "the copy to the disk trial" in ada.refusal("DELETE", "disks/workspace?confirm=workspace")[1]
        hub.crash()
        assert "deleted" in hub.kubectl("delete", "pod", "--selector=devpod-spawner.io/kind=copy")
    hub.start()
    assert ada.settled("disks/trial")["state"] == "ready"
    assert described(ada.files("trial")) == described(files)


@pytest.mark.slow
def test_a_copy_that_fails_can_only_be_removed(ada):
    (secret := ada.files("cache") / "roots").touch(0o600)
    taken = ada.snapshot("cache", "partial")
    secret.unlink()
    assert (taken["state"], "/roots" in taken["message"], taken["checksum"]) == ("failed", True, None)
    assert ada.refusal("POST", "disk-snapshots/partial/restore", to="other")[0] == "snapshot_not_ready"
    ada.call("DELETE", "disk-snapshots/partial?confirm=partial")


@pytest.mark.slow
def test_a_pod_and_its_jobs_get_the_named_disk_and_a_quick_restart_waits_only_so_long(hub, ada):
    ada.snapshot("data", "good-data")
    ada.stop_and_settle()
    ada.call("POST", "disks", name="trial", size="20Mi")
    started = ada.user.ctl("up", "--disk", "trial", "--json")
    pod = json.loads(started.stdout)
    assert (pod["disk"], pod["notices"]) == ("trial", [])
    hub.run_in(pod, "echo tried > ~/note")
    job = finished(ada.user, submit(ada.user, "cat /workspace/note", gpu="cpu"))
    assert (job["state"], (ada.files("trial") / "note").exists()) == ("succeeded", True)
    assert "tried" in log_of(ada.user, job["id"])

    (good,) = ada.snapshots("cache", "stop")
    (pruned,) = ada.snapshots("data", "stop")
    with held_up_by(ada.files("cache") / "busy"):
        ada.user.down()
        ada.call("POST", "pods", persist=False)
        wait_until(lambda: ada.snapshots("cache", "stop")[0]["state"] == "failed", what="the give-up")
    given_up, still_there = ada.snapshots("cache", "stop")
    assert (still_there, "A pod was started" in given_up["message"]) == (good, True)
    wait_until(lambda: pruned not in ada.snapshots("data", "stop"), what="the pruning")
    assert len(ada.snapshots("data", "stop")) == len(ada.snapshots("data", "manual")) == 1


def test_a_scratch_workspace_is_empty_says_so_and_is_not_remembered(hub, ada):
    ada.stop()
    pod = ada.user.up(persist=False)
    assert (pod["disk"], pod["persist"], "will be lost" in pod["notices"][0]) == (None, False, True)
    assert "weights.bin" not in hub.run_in(pod, "ls -A ~")
    assert "weights.bin" in hub.run_in(pod, "ls /data")
    reason, message = ada.refusal("POST", "jobs", command=["true"], workdir="/workspace")
    assert (reason, "has a scratch workspace" in message) == ("disk_not_shared", True)

    ada.stop()
    # The hub's own API repeats the last options for a spawn that brings none.
    hub.hub_api(ada.user, "POST", f"users/{ada.user.name}/server").raise_for_status()
    pod = wait_until(lambda: (seen := ada.user.pod())["state"] == "running" and seen)
    assert (pod["disk"], pod["persist"], pod["notices"]) == ("workspace", True, [])
    assert hub.run_in(pod, "cat ~/locked/key") == "secret"


def test_a_booking_holds_its_disk_and_a_removal_needs_the_name(sandbox, hub):
    ada = Disks(sandbox, hub, hub.user())
    ada.call("POST", "disks", name="trial", size="20Mi")
    ada.call(
        "POST", "pods", disk="trial", duration="1h", at=(datetime.now(UTC) + timedelta(days=1)).isoformat()
    )
    assert "the waiting pod default" in ada.refusal("DELETE", "disks/trial?confirm=trial")[1]
    ada.user.down()
    assert ada.refusal("DELETE", "disks/trial?confirm=trail")[0] == "not_confirmed"
    ada.call("DELETE", "disks/trial?confirm=trial")
    assert ada.refusal("POST", "pods", disk="trial")[0] == "no_such_disk"
    for question in ("gpus?disk=trial", "queue/forecast?gpu=cpu&disk=trial"):
        assert ada.refusal("GET", question)[0] == "no_such_disk"


def test_a_quota_binds_and_nobody_sees_anothers_disks(sandbox, hub, ada):
    ada.snapshot("data", "good-data")
    saver = Disks(sandbox, hub, hub.user(SAVER))
    assert saver.call("POST", "disks", name="small", size="50Mi")["kind"] == "named"
    assert saver.call("GET", "storage")["quotas"] == [
        {"group": None, "allowed_bytes": 200 * MIB, "used_bytes": 180 * MIB}
    ]
    assert saver.refusal("POST", "disks", name="more", size="21Mi")[0] == "storage_quota"
    assert saver.refusal("POST", "disks/small/snapshots")[0] == "storage_quota"
    assert saver.refusal("POST", "disk-snapshots/good-data/restore", to="stolen")[0] == "no_such_snapshot"
    assert ada.refusal("DELETE", "disks/small?confirm=small")[0] == "no_such_disk"


def test_a_deleted_users_snapshots_are_left_for_an_admin_to_remove(hub, ada):
    for disk in ("workspace", "data"):
        ada.snapshot(disk, f"good-{disk}")
    admin = hub.user("admin")
    hub.hub_api(admin, "DELETE", f"users/{ada.user.name}").raise_for_status()

    def left():
        return {each["snapshot"]: each for each in admin.api.get("admin/disks").json()}

    wait_until(lambda: {"good-workspace", "good-data", None} <= left().keys())
    for name in ("good-workspace", "good-data"):
        admin.api.delete(f"admin/disks/{left()[name]['claim']}").raise_for_status()
        assert name not in left()


@pytest.mark.slow
def test_a_stop_that_the_hub_missed_gets_its_snapshot_as_a_copy_under_the_older_rights(sandbox, hub, request):
    bob = Disks(sandbox, hub, hub.user())
    bob.call("POST", "disks/data/resize", size="30Mi")
    pod = bob.user.up()
    wait_until(lambda: bob.disk("data")["measured_at"], what="the hub to have seen it run")
    hub.crash()
    hub.kubectl("delete", "pod", pod["kubernetes_name"])
    role = json.loads(hub.kubectl("get", "role/devpod-spawner", "--output=json"))
    request.addfinalizer(hub.start)
    request.addfinalizer(lambda: give_rights(hub, role["rules"]))
    rules = [rule for rule in role["rules"] if "volumesnapshots" not in rule["resources"]]
    give_rights(hub, rules)
    hub.start()
    (begun,) = wait_until(lambda: bob.snapshots("data", "stop"))
    taken = bob.settled(f"disk-snapshots/{begun['name']}")
    assert (taken["state"], taken["method"], taken["size_bytes"]) == ("ready", "copy", 30 * MIB)
