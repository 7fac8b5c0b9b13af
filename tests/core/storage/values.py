"""A user's claims and snapshots, made by the product's own manifests."""

from datetime import timedelta

from devpod_spawner.core import names
from devpod_spawner.core.manifests.disk_copy import snapshot_manifest, with_copy_state
from devpod_spawner.core.storage.inventory import Classes, Inventory
from devpod_spawner.core.storage.records import CopyState, Shape, SnapshotNote
from devpod_spawner.core.units import GIB
from tests.core.values import ADA, NOON, claim, settings

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
CLASSES = {
    "csi": {
        "metadata": {"name": "csi", "annotations": DEFAULT},
        "provisioner": "csi",
        "allowVolumeExpansion": True,
    },
    "nfs": {"metadata": {"name": "nfs"}, "provisioner": "nfs"},
}
SNAPSHOT_CLASS = {"metadata": {"name": "snaps"}, "driver": "csi"}
ONLY_A_WORKSPACE = {"workspace": {"size": "10Gi"}, "data": False, "cache": False, "outputs": False}


def disk(name, *, claim_name=None, person=ADA, storage_class="csi", **rest):
    """Of 10 GiB."""
    labels = {names.OWNER: person.owner, names.DISK: name}
    made = claim(claim_name or names.claim(person.owner, name), labels=labels, **rest)
    made["spec"]["storageClassName"] = storage_class
    made["metadata"] |= {"uid": "uid", "creationTimestamp": NOON.isoformat()}
    return made


def copy_state(**given):
    return CopyState(**{"source": "the snapshot s", "from_claim": "source", "runner": {}} | given)


def filling(made, **given):
    return with_copy_state(made, copy_state(**given))


def note(name, *, of="workspace", origin="manual", hours_old=0, **rest):
    shape = Shape(size=10 * GIB, access_mode="ReadWriteMany", storage_class="csi")
    return SnapshotNote(
        name=name, disk=of, origin=origin, taken_at=NOON - timedelta(hours=hours_old), shape=shape, **rest
    )


def copied(name, state="ready", *, person=ADA, **about):
    made = snapshot_manifest("source", note(name, **about), person, None, {})
    made["metadata"]["creationTimestamp"] = NOON.isoformat()
    if state == "ready":
        del made["metadata"]["annotations"][names.COPY_STATE]
    return filling(made, failure="It broke.") if state == "failed" else made


def cut(name, status, **about):
    return snapshot_manifest("source", note(name, **about), ADA, "snaps", {}) | {"status": status}


def inventory(*objects, person=ADA, home_names=(), snapshot_classes=(SNAPSHOT_CLASS,), **given):
    chosen = settings(**{"volumes": ONLY_A_WORKSPACE} | given)
    volume_snapshots = [each for each in objects if each.get("kind") == "VolumeSnapshot"]
    claims = {each["metadata"]["name"]: each for each in objects if each not in volume_snapshots}
    classes = Classes(chosen, CLASSES, snapshot_classes)
    return Inventory(chosen, person, home_names, claims, volume_snapshots, classes, NOON)
