"""The volume through which the operator's own containers and mounts reach a user's home."""

from collections.abc import Iterable, Sequence

from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.storage.disks import Disk

WORKSPACE_CLAIM = "{workspace}"
"""Stands for the claim of a pod's workspace, until that is known."""


def settle_home_mount(main: Obj, disks: Sequence[Disk], settings: Settings) -> Sequence[Disk]:
    """The disks to mount. A home that a profile or a hook mounts takes the usual workspace's place, and no other's."""
    theirs = [mount for mount in main["volumeMounts"] if mount["mountPath"].rstrip("/") == settings.home]
    if not theirs or WORKSPACE not in settings.disks:
        return disks
    if any(disk.name == WORKSPACE and not disk.named for disk in disks):
        return [disk for disk in disks if disk.name != WORKSPACE]
    main["volumeMounts"] = [mount for mount in main["volumeMounts"] if mount not in theirs]
    return disks


def resolve_home_volume(spec: Obj, disks: Iterable[Disk]) -> None:
    """Put the workspace's claim in place of `WORKSPACE_CLAIM`, or an empty folder if the pod has none of its own."""
    workspace = next((disk for disk in disks if disk.name == WORKSPACE), None)
    containers = [*spec["containers"], *spec["initContainers"]]
    mounts = [mount for each in containers for mount in each.get("volumeMounts", [])]
    volumes: list[Obj] = []
    by_claim: dict[str, str] = {}
    for volume in spec["volumes"]:
        name, claim = volume["name"], volume.get("persistentVolumeClaim", {}).get("claimName")
        if claim != WORKSPACE_CLAIM:
            volumes.append(volume)
        elif not any(mount["name"] == name for mount in mounts):
            continue
        elif not (workspace and workspace.is_personal):
            # On a claim that all share, these mounts would reach beyond the user's folder.
            volumes.append({"name": name, "emptyDir": {}})
        elif (first := by_claim.setdefault(workspace.claim, name)) == name:
            volumes.append({"name": name, "persistentVolumeClaim": {"claimName": workspace.claim}})
        else:  # the kubelet hangs on a claim that is listed twice
            for mount in mounts:
                mount["name"] = first if mount["name"] == name else mount["name"]
    spec["volumes"] = volumes
