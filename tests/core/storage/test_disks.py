import pytest

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.storage.affinity import VolumeAffinity, volume_affinities
from devpod_spawner.core.storage.disks import (
    check_disks,
    claim_manifest,
    disk_view,
    plan_disks,
    storage_warnings,
)
from devpod_spawner.core.users.people import Person
from tests.core.values import ADA, claim, in_zone, settings, z2jh_home

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
CLASSES = {"fast": {"metadata": {"name": "fast", "annotations": DEFAULT}, "volumeBindingMode": "Immediate"}}
ADAS = {names.OWNER: "gh1", names.DISK: "workspace"}


def plan(*claims, person=ADA, server="", home_names=("claim-ada",), **volumes):
    by_name = {each["metadata"]["name"]: each for each in claims}
    return plan_disks(settings(volumes=volumes), person, server, by_name, home_names)


def workspace(*claims, **rest):
    return plan(*claims, **rest)[0].claim


def test_a_new_users_claim():
    disk = plan(data={"size": "1Ti", "storage_class": "fast", "access_mode": "ReadWriteOnce"})[1]
    assert claim_manifest(disk, ADA) == {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": "devpod-data-gh1",
            "labels": {**names.MANAGED_BY, names.OWNER: "gh1", names.DISK: "data"},
            "annotations": {names.USER: "ada"},
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Ti"}},
            "storageClassName": "fast",
        },
    }
    assert (disk_view(disk).state, disk_view(disk).size_bytes) == ("not_created", 2**40)


def test_all_of_a_users_pods_share_the_disks():
    assert [disk.claim for disk in plan(server="other")] == [disk.claim for disk in plan()]


@pytest.mark.parametrize(
    "home",
    [
        z2jh_home("claim-ada", "ada"),
        z2jh_home("from-a-template-that-is-gone", "ada"),
        z2jh_home("claim-ada", "ada", server="started-first"),
        claim("claim-ada"),
    ],
)
def test_an_existing_home_is_the_workspace_of_every_pod(home):
    assert workspace(home) == workspace(home, server="other") == home["metadata"]["name"]
    assert plan(home)[0].awaits_adoption


def test_a_named_server_keeps_a_home_of_its_own():
    homes = z2jh_home("claim-ada", "ada"), z2jh_home("claim-ada--big", "ada", server="big")
    chosen = [workspace(*homes, server=server) for server in ("", "big", "new")]
    assert chosen == ["claim-ada", "claim-ada--big", "claim-ada"]


def test_an_adopted_home_follows_the_owner_and_not_the_name():
    home = z2jh_home("claim-ada", "ada", labels=ADAS)
    assert workspace(home, person=Person("gh1", "renamed"), home_names=["claim-renamed"]) == "claim-ada"
    assert workspace(home, person=Person("gh2", "ada")) == "devpod-workspace-gh2"


def test_a_workspace_in_use_is_never_swapped():
    assert workspace(z2jh_home("claim-ada", "ada"), claim("ours", labels=ADAS)) == "ours"


@pytest.mark.parametrize("other", [z2jh_home("claim-ada", "Ada!"), z2jh_home("scratch", "ada", labels={})])
def test_a_claim_that_only_looks_like_their_home_is_left(other):
    assert workspace(other) == "devpod-workspace-gh1"


def test_a_shared_claim_gives_each_user_a_folder():
    volume = {"claim": "nfs", "sub_path": "{username}/{owner}"}
    disk = plan(claim("nfs"), data=volume, person=Person("gh1", "{x}"))[1]
    assert (disk.claim, disk.sub_path, disk.awaits_adoption) == ("nfs", "{x}/gh1", False)
    assert not disk_view(disk).shared
    assert disk_view(plan(claim("nfs"), data={"claim": "nfs", "sub_path": "sets"})[1]).shared
    for name in ("..", "a/b"):
        with pytest.raises(Refusal, match="cannot name a folder"):
            plan(data=volume, person=Person("gh1", name))


@pytest.mark.parametrize(
    ("disks", "classes", "fact"),
    [
        (plan(data={"claim": "nfs"}), CLASSES, r"/data \(nfs\) does not exist"),
        (plan(data={"storage_class": "slow"}), CLASSES, "the storage class slow does not exist"),
        (plan(), {}, "no default storage class"),
        (plan(claim("devpod-data-gh1", deletionTimestamp="now")), CLASSES, "is being deleted"),
        (plan(claim("devpod-data-gh1", phase="Lost")), CLASSES, "has lost its volume"),
        (plan(claim("devpod-data-gh1", labels={names.OWNER: "gh2"})), CLASSES, "belongs to someone else"),
    ],
)
def test_disks_that_would_leave_a_pod_pending(disks, classes, fact):
    with pytest.raises(Refusal, match=fact):
        check_disks(disks, ADA, classes)


def test_set_up_warns_of_a_zonal_class_that_binds_immediately():
    (warning,) = storage_warnings(settings(volumes={"data": {"access_mode": "ReadWriteOnce"}}), CLASSES)
    assert warning.startswith("DevPod.volumes.data: the storage class fast binds immediately")


def test_only_claims_that_bind_a_pod_are_ties():
    claims = {"once": claim("once", mode="ReadWriteOnce"), "many": claim("many"), "zonal": claim("zonal")}
    affinities = volume_affinities(
        [*claims, "new"], claims, {"pv-zonal": in_zone("a")}, dict.fromkeys(claims, "node")
    )
    assert affinities == [VolumeAffinity("once", (), "node"), VolumeAffinity("zonal", in_zone("a"), None)]
