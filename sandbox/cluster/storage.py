"""The sandbox's storage classes."""

from typing import Any

Manifest = dict[str, Any]

# Every provisioner name that starts so is served. One with a VolumeSnapshotClass has snapshots.
DRIVERS = "sandbox.devpod-spawner.io/"
PROVISIONER = f"{DRIVERS}folders"
PLAIN_PROVISIONER = f"{DRIVERS}plain"
# Like CephFS: any node mounts it, and fsGroup has no effect. It grows, and has snapshots.
SHARED = "shared"
# Like a cloud disk: made where its first pod lands, and tied to that node. It grows, and has snapshots.
NODE_BOUND = "node-bound"
# Like folders on an NFS server: as `shared`, but it cannot grow, and has no snapshots or clones.
PLAIN = "plain"
# Like Filestore: as `shared`, but it turns each new claim away for a while.
SLOW = "slow"
# Like nfs-csi and Filestore: a new volume is root's, and the kubelet applies fsGroup to every file.
FS_GROUP = "fs-group"


def storage_class(
    name: str,
    provisioner: str = PROVISIONER,
    *,
    node_bound: bool = False,
    grows: bool = False,
    default: bool = False,
    parameters: dict[str, str] | None = None,
) -> Manifest:
    """A StorageClass's manifest.

    The parameters are `readWriteMany: "false"`, `fsGroupPolicy: File`, and `medium: memory` to enforce sizes.
    With `anyNode: "true"`, a `node_bound` class waits for a pod, but any node mounts its volumes, as on Filestore.
    """
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {
            "name": name,
            "annotations": {"storageclass.kubernetes.io/is-default-class": str(default).lower()},
        },
        "provisioner": provisioner,
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "WaitForFirstConsumer" if node_bound else "Immediate",
        "allowVolumeExpansion": grows,
        **({"parameters": parameters} if parameters else {}),
    }


def snapshot_class(name: str, driver: str = PROVISIONER, *, error: str | None = None) -> Manifest:
    """A VolumeSnapshotClass's manifest. With `error`, each snapshot fails with that message."""
    return {
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshotClass",
        "metadata": {
            "name": name,
            "annotations": {"snapshot.storage.kubernetes.io/is-default-class": "true"},
        },
        "driver": driver,
        "deletionPolicy": "Delete",
        **({"parameters": {"error": error}} if error else {}),
    }


CLASSES = [
    storage_class(SHARED, grows=True, default=True),
    storage_class(NODE_BOUND, node_bound=True, grows=True),
    storage_class(PLAIN, PLAIN_PROVISIONER),
    storage_class(SLOW, grows=True, parameters={"busySeconds": "22"}),
    storage_class(FS_GROUP, PLAIN_PROVISIONER, grows=True, parameters={"fsGroupPolicy": "File"}),
]
SNAPSHOT_CLASSES = [snapshot_class("folders")]
