"""Serves VolumeSnapshots, each as a copy of its volume's folder. Writes during the copy are not held off."""

from datetime import UTC, datetime
from pathlib import Path

from kubernetes import client
from kubernetes.utils import parse_quantity

from sandbox.cluster import folders
from sandbox.cluster.controller import Controller, NotNow, read, unless
from sandbox.cluster.snapshot_api import CLASSES, CONTENTS, GROUP, SNAPSHOTS, VERSION
from sandbox.cluster.storage import Manifest

_FINALIZER = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"
_DEFAULT = "snapshot.storage.kubernetes.io/is-default-class"


class Snapshotter:
    """The stand-in for the snapshot controller."""

    def __init__(self, volumes: Path) -> None:
        self._volumes = volumes
        self._core = client.CoreV1Api()
        self._api = client.CustomObjectsApi()

    def start(self) -> None:
        Controller(self._serve, self._api.list_cluster_custom_object, GROUP, VERSION, SNAPSHOTS).start()

    def _serve(self, snapshot: Manifest) -> None:
        if "deletionTimestamp" in snapshot["metadata"]:
            self._remove(snapshot)
        elif _FINALIZER not in snapshot["metadata"].get("finalizers", []):
            self._set_finalizers(snapshot, [*snapshot["metadata"].get("finalizers", []), _FINALIZER])
        elif not snapshot.get("status", {}).get("readyToUse"):
            try:
                self._take(snapshot)
            except NotNow as problem:
                if snapshot.get("status", {}).get("error", {}).get("message") != str(problem):
                    error = {"message": str(problem), "time": _now()}
                    self._set_status(snapshot, {"readyToUse": False, "error": error})
                raise

    def _take(self, snapshot: Manifest) -> None:
        current = read("the snapshot", self._api.get_namespaced_custom_object, *_address(snapshot))
        if current.get("status", {}).get("readyToUse"):  # an event from before that must not take it anew
            return
        name, namespace = (
            snapshot["spec"]["source"]["persistentVolumeClaimName"],
            snapshot["metadata"]["namespace"],
        )
        claim = read(f"the claim {name}", self._core.read_namespaced_persistent_volume_claim, name, namespace)
        if claim["status"]["phase"] != "Bound":
            raise NotNow(f"the claim {name} is not bound to a volume")
        driver = claim["metadata"]["annotations"].get("volume.kubernetes.io/storage-provisioner", "")
        kind = self._class_for(snapshot, driver)
        if error := kind.get("parameters", {}).get("error"):
            raise NotNow(error)
        content, volume, size = (
            _content_name(snapshot),
            claim["spec"]["volumeName"],
            claim["status"]["capacity"],
        )
        taken = _now()
        folders.make(self._volumes / content, self._volumes / volume)
        manifest = _content(snapshot, kind, volume)
        unless(409, self._api.create_cluster_custom_object, GROUP, VERSION, CONTENTS, manifest)
        size_bytes = int(parse_quantity(size["storage"]))
        status = {"readyToUse": True, "restoreSize": size_bytes, "snapshotHandle": content}
        self._api.patch_cluster_custom_object_status(GROUP, VERSION, CONTENTS, content, {"status": status})
        ready = {"boundVolumeSnapshotContentName": content, "creationTime": taken, "readyToUse": True}
        self._set_status(snapshot, {**ready, "restoreSize": size["storage"], "error": None})

    def _class_for(self, snapshot: Manifest, driver: str) -> Manifest:
        wanted = snapshot["spec"].get("volumeSnapshotClassName")
        for each in self._api.list_cluster_custom_object(GROUP, VERSION, CLASSES)["items"]:
            is_default = each["metadata"].get("annotations", {}).get(_DEFAULT) == "true"
            if each["driver"] == driver and (each["metadata"]["name"] == wanted if wanted else is_default):
                return dict(each)
        raise NotNow(f"there is no snapshot class {wanted or 'marked as default'} for the driver {driver}")

    def _remove(self, snapshot: Manifest) -> None:
        finalizers = snapshot["metadata"].get("finalizers", [])
        if _FINALIZER in finalizers:
            content = _content_name(snapshot)
            unless(404, self._api.delete_cluster_custom_object, GROUP, VERSION, CONTENTS, content)
            folders.remove(self._volumes / content)
            self._set_finalizers(snapshot, [each for each in finalizers if each != _FINALIZER])

    def _set_finalizers(self, snapshot: Manifest, finalizers: list[str]) -> None:
        change = {"metadata": {"finalizers": finalizers}}
        unless(404, self._api.patch_namespaced_custom_object, *_address(snapshot), change)

    def _set_status(self, snapshot: Manifest, status: Manifest) -> None:
        self._api.patch_namespaced_custom_object_status(*_address(snapshot), {"status": status})


def _address(snapshot: Manifest) -> tuple[str, ...]:
    return GROUP, VERSION, snapshot["metadata"]["namespace"], SNAPSHOTS, snapshot["metadata"]["name"]


def _content_name(snapshot: Manifest) -> str:
    return f"snapcontent-{snapshot['metadata']['uid']}"


def _content(snapshot: Manifest, kind: Manifest, volume: str) -> Manifest:
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "VolumeSnapshotContent",
        "metadata": {"name": _content_name(snapshot)},
        "spec": {
            "deletionPolicy": "Delete",
            "driver": kind["driver"],
            "source": {"volumeHandle": volume},
            "volumeSnapshotClassName": kind["metadata"]["name"],
            "volumeSnapshotRef": {key: snapshot["metadata"][key] for key in ("name", "namespace", "uid")},
        },
    }


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
