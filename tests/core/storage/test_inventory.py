from datetime import timedelta

import pytest

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.disk_copy import snapshot_marks
from devpod_spawner.core.storage.claims import unused_claim_name
from devpod_spawner.core.storage.disks import check_disks, claim_manifest
from devpod_spawner.core.storage.use import DiskReading, Use, measured, predates_growth, stays_warned
from devpod_spawner.core.units import GIB
from devpod_spawner.core.users.people import Person
from tests.core.storage.values import CLASSES, SNAPSHOT_CLASS, copied, cut, disk, filling, inventory, note
from tests.core.values import ADA, NOON, z2jh_home

OLD, NEW = "devpod-workspace-gh1", "devpod-workspace-gh1.2"
BOB = Person("gh2", "bob")


def view(found, name="workspace", use=None):
    return found.view(found.disk(name), use, [])


def retired(claim):
    return claim | {"metadata": claim["metadata"] | snapshot_marks(note("kept", origin="restore"), ADA)}


def restoring(**progress):
    return filling(disk("workspace", claim_name=NEW), replaces=OLD, **progress)


def test_names_outlive_releases():
    assert unused_claim_name(OLD, [OLD]) == NEW
    assert names.disk_snapshot("gh1", "first") == f"devpod-snapshot.{names.digest('gh1', 'first')}"
    assert names.disk_snapshot("gh1", "first") != names.disk_snapshot("gh2", "first")


def test_a_user_sees_their_own_disks_and_snapshots_only():
    found = inventory(
        *(disk("trial"), disk("gone", deletionTimestamp="now"), copied("mine")),
        *(disk("his", person=BOB), copied("his", person=BOB)),
    )
    assert [(each.title, view(found, each.title).kind) for each in found.disks] == [
        ("workspace", "standard"),
        ("trial", "named"),
    ]
    assert [each.note.name for each in found.snapshots] == ["mine"]
    with pytest.raises(Refusal, match=r"Did you mean trial\? Yours are: workspace, trial"):
        found.disk("trail")


@pytest.mark.parametrize(
    ("claims", "state", "claim"),
    [
        ([disk("workspace"), restoring()], "copying", OLD),
        ([disk("workspace"), restoring(is_verified=True)], "copying", NEW),
        ([retired(disk("workspace")), restoring(is_verified=True)], "copying", NEW),
        ([retired(disk("workspace")), disk("workspace", claim_name=NEW)], "ready", NEW),
        ([disk("workspace"), restoring(failure="It broke.")], "ready", OLD),
        ([filling(disk("workspace"), failure="It broke.")], "failed", OLD),
    ],
)
def test_at_each_step_of_a_restore_a_pod_gets_a_whole_disk_or_none(claims, state, claim):
    for order in (claims, claims[::-1]):
        found = inventory(*order)
        assert (view(found).state, view(found).claim) == (state, claim)
        if state == "ready":
            check_disks(found.disks, ADA, CLASSES)
        else:
            with pytest.raises(Refusal) as refused:
                check_disks(found.disks, ADA, CLASSES)
            assert refused.value.reason == "disk_not_ready"


def test_a_failed_restore_is_told_on_the_disk():
    assert view(inventory(disk("workspace"), restoring(failure="It broke."))).failed_restore == "It broke."


def test_a_removed_disk_is_made_anew_beside_the_snapshot_that_has_its_name():
    fresh = inventory(retired(disk("workspace"))).disk("workspace")
    assert (fresh.claim, fresh.existing) == (NEW, None)


def test_a_z2jh_home_that_a_restore_replaced_is_not_adopted_again():
    home = z2jh_home("claim-ada", "ada")
    for part, marks in snapshot_marks(note("kept"), ADA).items():
        home["metadata"][part] |= marks
    assert inventory(home, home_names=["claim-ada"]).disk("workspace").existing is None


def test_a_named_servers_own_home_is_listed_and_its_restore_stays_its_own():
    home = disk("workspace", claim_name="claim-ada--big", annotations={names.HUB_SERVER: "Big"})
    found = inventory(disk("workspace"), home)
    assert [each.title for each in found.disks] == ["workspace", "workspace.big"]
    assert claim_manifest(found.disks[1], ADA)["metadata"]["annotations"][names.HUB_SERVER] == "Big"


@pytest.mark.parametrize(
    ("snapshot", "state", "is_reading"),
    [
        (copied("s", "creating"), "creating", True),
        (copied("s", "failed"), "failed", False),
        (copied("s"), "ready", False),
        (cut("s", None), "creating", True),
        (cut("s", None, hours_old=1), "failed", False),
        (cut("s", {"creationTime": "then", "readyToUse": False}, hours_old=1), "creating", False),
        (cut("s", {"error": {"message": "busy"}}), "creating", True),
        (cut("s", {"error": {"message": "rpc error: code = Aborted"}}, hours_old=0.5), "creating", True),
        (cut("s", {"error": {"message": "no"}}, hours_old=1), "failed", False),
        (cut("s", {"readyToUse": True}), "ready", False),
    ],
)
def test_a_snapshots_state(snapshot, state, is_reading):
    found = inventory(snapshot).snapshot("s")
    assert (found.view(NOON).state, found.claim_being_read(NOON) == "source") == (state, is_reading)


def test_volume_snapshots_need_a_class_of_the_same_driver_and_a_volume():
    marked = {"name": "z", "annotations": {"snapshot.storage.kubernetes.io/is-default-class": "true"}}
    classes = inventory(snapshot_classes=[SNAPSHOT_CLASS, {"metadata": marked, "driver": "csi"}]).classes
    assert classes.snapshot_class_of_claim(disk("a")) == "z"
    assert classes.snapshot_class_of_claim(disk("a", storage_class="nfs")) is None
    assert classes.snapshot_class_of_claim(disk("a", phase="Pending")) is None
    assert view(inventory(disk("workspace"), storage={"snapshot_method": "copy"})).snapshot_method == "copy"


def test_a_copy_of_a_hand_made_volume_is_made_as_a_new_disk_would_be():
    shape = inventory().classes.shape_of(disk("a", storage_class="", mode="ReadWriteOnce"), "workspace")
    assert (shape.size, shape.access_mode, shape.storage_class) == (10 * GIB, "ReadWriteMany", None)


def test_growth_that_waits_for_a_pod_says_so():
    claim = disk("workspace")
    claim["status"] |= {"capacity": {"storage": "5Gi"}, "conditions": [{"type": "FileSystemResizePending"}]}
    shown = view(inventory(claim))
    assert (shown.size_bytes, shown.growing_to_bytes) == (5 * GIB, 10 * GIB)
    assert shown.message == "It grows to 10 GiB once a pod has it mounted"


@pytest.mark.parametrize(
    ("figures", "percent"),
    [
        # As df has it: what ext4 keeps back for root is no room.
        ({"total": 10 * GIB, "used": 8 * GIB, "free": 0}, 100),
        ({"total": 10 * GIB, "used": 1 * GIB, "free": 9 * GIB, "counted": 0}, 10),
        ({"total": 2**63, "used": 2**62, "free": 2**62, "counted": 2 * GIB}, 20),
        ({"total": 2**63, "used": 2**62, "free": 2**62}, None),
        ({"total": 0, "used": 0, "free": 0, "counted": 15 * GIB}, 150),
        # A claim can be larger than the server that it is a folder of, or about as large.
        ({"total": 8 * GIB, "used": 4 * GIB, "free": 4 * GIB, "counted": 0, "is_whole": False}, 0),
        ({"total": 10 * GIB - 4096, "used": 4 * GIB, "free": 6 * GIB, "is_whole": False}, None),
        ({"total": 8 * GIB, "used": 4 * GIB, "free": 4 * GIB}, None),
        ({"total": 8 * GIB, "used": 4 * GIB, "free": 4 * GIB, "is_whole": True}, 50),
    ],
)
def test_a_whole_servers_figures_are_not_taken_for_the_disks(figures, percent):
    use = measured(DiskReading(path="/workspace", **figures), 10 * GIB, NOON)
    assert (use and use.percent(10 * GIB)) == percent


def test_the_warning_comes_at_the_mark_and_offers_what_the_class_can_do():
    def warning(used, **options):
        return view(inventory(disk("workspace", **options)), use=Use(used, 10 * GIB, 10 * GIB, NOON)).warning

    assert warning(int(8.9 * GIB)) is None
    assert "90% full (9 GiB of 10 GiB)" in warning(9 * GIB)
    assert "disk resize workspace" in warning(9 * GIB)
    assert "resize" not in warning(9 * GIB, storage_class="nfs")


@pytest.mark.parametrize(
    ("room", "size", "seconds_later", "is_old"),
    [(95, 200, 15, True), (190, 200, 15, False), (95, 100, 15, False), (95, 200, 120, False)],
)
def test_a_reading_from_before_a_resize_is_not_paired_with_the_new_size(room, size, seconds_later, is_old):
    use = Use(90, room, size, NOON + timedelta(seconds=seconds_later))
    assert predates_growth(Use(90, 95, 100, NOON), use) == is_old
    assert not predates_growth(None, use)


def test_a_disk_is_warned_of_again_only_after_it_has_recovered():
    warned = Use(95, 100, 100, NOON, is_warned=True)
    assert [stays_warned(warned, Use(used, 100, 100, NOON), 90) for used in (99, 86, 84)] == [
        True,
        True,
        False,
    ]
