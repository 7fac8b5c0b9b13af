"""Makes a folder for each claim, empty or from a snapshot or another claim, and removes it with the claim."""

import logging
import sys
from datetime import UTC, datetime
from pathlib import Path

from kubernetes import client, config
from kubernetes.utils import parse_quantity

from sandbox.cluster import folders, fs_group_driver
from sandbox.cluster.controller import Controller, NotNow, read, unless
from sandbox.cluster.snapshot_api import GROUP, SNAPSHOTS, VERSION
from sandbox.cluster.snapshotter import Snapshotter
from sandbox.cluster.storage import DRIVERS, PLAIN_PROVISIONER, Manifest

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_BUSY = "rpc error: code = Aborted desc = All eligible filestore instances are busy"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Provisioner:
    """The stand-in for the storage classes' CSI driver."""

    def __init__(self, volumes: Path) -> None:
        self._volumes = volumes
        self._api = client.CoreV1Api()
        self._classes = client.StorageV1Api()
        self._custom = client.CustomObjectsApi()

    def start(self) -> None:
        Controller(self._reclaim, self._api.list_persistent_volume).start()
        Controller(self._serve, self._api.list_persistent_volume_claim_for_all_namespaces).start()

    def _serve(self, claim: Manifest) -> None:
        # Kubernetes sets the annotation when it wants a volume: for a node-bound one, once a pod is placed.
        driver = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner", "")
        if not driver.startswith(DRIVERS) or "deletionTimestamp" in claim["metadata"]:
            return
        if claim["status"].get("phase") == "Bound":
            self._expand(claim)
        elif not claim["spec"].get("volumeName"):
            try:
                self._provision(claim)
            except NotNow as problem:
                self._refuse(claim, str(problem))
                raise

    def _provision(self, claim: Manifest) -> None:
        folder = self._volumes / f"pvc-{claim['metadata']['uid']}"
        if folder.exists() and self._has_volume(folder.name):
            return
        name = claim["spec"]["storageClassName"]
        kind = read(f"the class {name}", self._classes.read_storage_class, name)
        parameters = kind.get("parameters", {})
        node = claim["metadata"]["annotations"].get(_SELECTED_NODE)
        if node is None and kind["volumeBindingMode"] != "Immediate":
            return
        if parameters.get("anyNode") == "true":
            node = None
        if "ReadWriteMany" in claim["spec"]["accessModes"]:
            if node:
                raise NotNow("a node-bound volume cannot be ReadWriteMany")
            if parameters.get("readWriteMany") == "false":
                raise NotNow(f"a volume of the class {name} cannot be ReadWriteMany")
        age = datetime.now(UTC) - datetime.fromisoformat(claim["metadata"]["creationTimestamp"])
        if "busySeconds" in parameters and age.total_seconds() < int(parameters["busySeconds"]):
            raise NotNow(f'failed to provision volume with StorageClass "{name}": {_BUSY}')
        in_memory = parameters.get("medium") == "memory"
        folders.make(folder, self._source(claim, kind), _bytes(_request(claim)) if in_memory else None)
        if _applies_fs_group(kind):
            folder.chmod(0o755)
        unless(409, self._api.create_persistent_volume, _volume(claim, kind, folder, node))

    def _has_volume(self, name: str) -> bool:
        return bool(self._api.list_persistent_volume(field_selector=f"metadata.name={name}").items)

    def _source(self, claim: Manifest, kind: Manifest) -> Path | None:
        if not (source := claim["spec"].get("dataSource")):
            return None
        if kind["provisioner"] == PLAIN_PROVISIONER:
            raise NotNow(f"the class {kind['metadata']['name']} cannot fill a volume from a {source['kind']}")
        name, namespace = source["name"], claim["metadata"]["namespace"]
        what = f"the {source['kind']} {name}"
        if source["kind"] == "VolumeSnapshot":
            address = (GROUP, VERSION, namespace, SNAPSHOTS, name)
            status = read(what, self._custom.get_namespaced_custom_object, *address).get("status", {})
            if not status.get("readyToUse"):
                raise NotNow(f"{what} is not ready")
            folder, size = status["boundVolumeSnapshotContentName"], status["restoreSize"]
        else:
            other = read(what, self._api.read_namespaced_persistent_volume_claim, name, namespace)
            if other["status"]["phase"] != "Bound":
                raise NotNow(f"{what} is not bound")
            folder, size = other["spec"]["volumeName"], other["status"]["capacity"]["storage"]
        if _bytes(_request(claim)) < _bytes(size):
            raise NotNow(f"the claim asks for {_request(claim)}, and {what} needs {size}")
        return self._volumes / str(folder)

    def _expand(self, claim: Manifest) -> None:
        """Grow the volume to its claim's request. The API server has refused that if the class cannot grow."""
        size, volume = _request(claim), claim["spec"]["volumeName"]
        if _bytes(size) > _bytes(claim["status"]["capacity"]["storage"]):
            folders.grow(self._volumes / volume, _bytes(size))
            grown = {"capacity": {"storage": size}}
            self._api.patch_persistent_volume(volume, {"spec": grown})
            self._api.patch_namespaced_persistent_volume_claim_status(
                claim["metadata"]["name"], claim["metadata"]["namespace"], {"status": grown}
            )

    def _refuse(self, claim: Manifest, message: str) -> None:
        event = {
            "metadata": {"name": f"refused-{claim['metadata']['uid']}"},
            "involvedObject": _reference(claim),
            "type": "Warning",
            "reason": "ProvisioningFailed",
            "message": message,
        }
        unless(409, self._api.create_namespaced_event, claim["metadata"]["namespace"], event)

    def _reclaim(self, volume: Manifest) -> None:
        if (
            volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY, "").startswith(DRIVERS)
            and volume["status"].get("phase") == "Released"
            and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        ):
            folders.remove(self._volumes / volume["metadata"]["name"])
            unless(404, self._api.delete_persistent_volume, volume["metadata"]["name"])


def _request(claim: Manifest) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"])


def _bytes(quantity: str) -> int:
    return int(parse_quantity(quantity))


def _applies_fs_group(kind: Manifest) -> bool:
    return bool(kind.get("parameters", {}).get("fsGroupPolicy") == "File")


def _volume(claim: Manifest, kind: Manifest, folder: Path, node: str | None) -> Manifest:
    source: Manifest = {"hostPath": {"path": str(folder), "type": "Directory"}}
    if _applies_fs_group(kind):
        source = {"flexVolume": {"driver": fs_group_driver.NAME}}
    elif node:
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        source = {
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
    return {
        "metadata": {"name": folder.name, "annotations": {_PROVISIONED_BY: kind["provisioner"]}},
        "spec": {
            **source,
            "accessModes": claim["spec"]["accessModes"],
            "capacity": {"storage": _request(claim)},
            "claimRef": _reference(claim),
            "persistentVolumeReclaimPolicy": kind["reclaimPolicy"],
            "storageClassName": kind["metadata"]["name"],
        },
    }


def _reference(claim: Manifest) -> Manifest:
    identity = {key: claim["metadata"][key] for key in ("name", "namespace", "uid")}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **identity}


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    config.load_kube_config()
    Provisioner(Path(sys.argv[1])).start()
    Snapshotter(Path(sys.argv[1])).start()
