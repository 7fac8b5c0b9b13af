"""Chooses the storage class of users' disks."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sandbox.errors import SandboxError

Manifest = dict[str, Any]
# A class does not state its access modes. Filestore and Azure Files are left out for their cost.
_SHARED_PROVISIONER = re.compile(r"nfs|cephfs|efs\.csi|vastdata|juicefs|weka")
_DEFAULT = "storageclass.kubernetes.io/is-default-class"


class Storage(NamedTuple):
    """A storage class, and the access mode to ask of it."""

    storage_class: str
    access_mode: str


def choose(classes: Sequence[Manifest], volumes: Sequence[Manifest]) -> Storage:
    default = next((each for each in classes if _is_default(each)), None)
    if default is None:
        raise SandboxError(
            "The cluster has no default storage class, which the hub's data needs. "
            f"Mark one with: kubectl annotate storageclass NAME {_DEFAULT}=true"
        )
    name = default["metadata"]["name"]
    if any(_was_made_shared(volume, name) for volume in volumes):
        return Storage(name, "ReadWriteMany")
    for each in (default, *classes):
        if _SHARED_PROVISIONER.search(each["provisioner"]):
            return Storage(each["metadata"]["name"], "ReadWriteMany")
    return Storage(name, "ReadWriteOnce")


def _is_default(storage_class: Manifest) -> bool:
    return bool(storage_class["metadata"].get("annotations", {}).get(_DEFAULT) == "true")


def _was_made_shared(volume: Manifest, storage_class: str) -> bool:
    return (
        "pv.kubernetes.io/provisioned-by" in volume["metadata"].get("annotations", {})
        and volume["spec"].get("storageClassName") == storage_class
        and "ReadWriteMany" in volume["spec"]["accessModes"]
    )
