"""The overlays' disks, on the classes that helm-values/storage/ has the drivers make."""

import pytest
import yaml

from devpod_spawner.core.doctor.storage import StorageFacts, judge_storage
from devpod_spawner.core.storage.inventory import Classes
from tests.helm.charts import VALUES, values_files
from tests.helm.test_values import settings_of

NFS, EFS = (yaml.safe_load((VALUES / f"storage/{name}.yaml").read_text()) for name in ("nfs", "efs"))


def made_class(values, driver, **added):
    """As the driver's chart makes it."""
    return values | {"metadata": {"name": values["name"]}, "provisioner": driver, **added}


NFS_CLASS = made_class(NFS["storageClass"], "nfs.csi.k8s.io", allowVolumeExpansion=True)
EFS_CLASS = made_class(EFS["storageClasses"][0], "efs.csi.aws.com")


@pytest.mark.parametrize(
    ("overlay", "kind"), [("gke", NFS_CLASS), ("bare-metal", NFS_CLASS), ("eks", EFS_CLASS)]
)
def test_every_disk_is_a_folder_on_one_server_and_the_doctor_is_content(overlay, kind):
    findings = judge_storage(settings_of(values_files(overlay)), StorageFacts({kind["name"]: kind}))
    assert [each.status for each in findings] == ["ok"], findings


def test_efs_deletes_the_files_of_a_removed_disk():
    assert (EFS["controller"]["deleteAccessPointRootDir"], EFS_CLASS["reclaimPolicy"]) == (True, "Delete")


def test_a_snapshot_on_nfs_csi_is_a_copy_since_that_driver_restores_files_as_roots():
    offered = [{"metadata": {"name": "csi-nfs-snapclass"}, "driver": "nfs.csi.k8s.io"}]
    settings = settings_of(values_files())
    assert settings.storage.snapshot_method == "auto"
    assert Classes(settings, {}, offered).snapshot_class(NFS_CLASS) is None
