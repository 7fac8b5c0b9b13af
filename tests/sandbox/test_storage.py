"""The sandbox's provisioner: growth, snapshots and clones."""

import shutil

import pytest

from sandbox.cluster.storage import PLAIN, SHARED
from sandbox.errors import SandboxError
from tests.support import wait_until
from tests.support.storage import fill, own_class

pytestmark = pytest.mark.slow


class Storage:
    def __init__(self, sandbox, namespace):
        self.sandbox, self.namespace = sandbox, namespace

    def get(self, *what):
        return self.sandbox.kubectl.get(*what, f"--namespace={self.namespace}")

    def claim(self, name, storage_class=SHARED, size="1Gi", source=None):
        spec = {
            "storageClassName": storage_class,
            "accessModes": ["ReadWriteMany"],
            "resources": {"requests": {"storage": size}},
            **({"dataSource": source} if source else {}),
        }
        self._apply("v1", "PersistentVolumeClaim", name, spec)

    def snapshot(self, name, claim):
        spec = {"source": {"persistentVolumeClaimName": claim}}
        self._apply("snapshot.storage.k8s.io/v1", "VolumeSnapshot", name, spec)
        return wait_until(lambda: self.get("volumesnapshot", name).get("status"))

    def path(self, claim):
        wait_until(lambda: self.get("pvc", claim)["status"]["phase"] == "Bound")
        return self.sandbox.claim_path(claim, self.namespace)

    def _apply(self, version, kind, name, spec):
        metadata = {"name": name, "namespace": self.namespace}
        self.sandbox.kubectl.apply({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})


@pytest.fixture(scope="module")
def storage(sandbox):
    with sandbox.new_namespace() as namespace:
        yield Storage(sandbox, namespace.name)


def test_a_snapshot_keeps_its_moment_and_a_clone_takes_the_present(sandbox, storage):
    snapshot = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "monday"}
    storage.claim("restored", source=snapshot)  # waits for a snapshot that does not exist yet
    storage.claim("work")
    note = storage.path("work") / "note"
    note.write_text("monday")
    status = storage.snapshot("monday", "work")
    assert (status["readyToUse"], status["restoreSize"]) == (True, "1Gi")
    note.write_text("tuesday")
    storage.claim("clone", source={"kind": "PersistentVolumeClaim", "name": "work"})
    assert (storage.path("restored") / "note").read_text() == "monday"
    assert (storage.path("clone") / "note").read_text() == "tuesday"

    sandbox.kubectl("delete", "volumesnapshot", "monday", f"--namespace={storage.namespace}")
    assert not (note.parent.parent / status["boundVolumeSnapshotContentName"]).exists()


def test_the_plain_class_has_no_snapshots_and_cannot_grow(storage):
    storage.claim("plain", PLAIN)
    storage.path("plain")
    assert "no snapshot class" in storage.snapshot("never", "plain")["error"]["message"]
    with pytest.raises(SandboxError, match="must support resize"):
        storage.claim("plain", PLAIN, "2Gi")


def test_a_sized_claim_reports_its_size_and_grows(sandbox, storage):
    with own_class(sandbox, sized=True, grows=True) as sized:
        storage.claim("sized", sized, "20Mi")
        path = storage.path("sized")
        fill(path, 95)
        assert shutil.disk_usage(path)[:2] == (20 * 2**20, 19 * 2**20)
        storage.claim("sized", sized, "40Mi")
        wait_until(lambda: storage.get("pvc", "sized")["status"]["capacity"] == {"storage": "40Mi"})
        assert shutil.disk_usage(path).total == 40 * 2**20
