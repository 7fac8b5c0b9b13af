"""A pod's choice of workspace: what it is told of it, and what its jobs get."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.containers import main_container
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, annotations_of, labels_of
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.storage.disks import Disk

# Stands for no disk in a pod's annotation and in the picker. No disk can have this name.
SCRATCH = "(scratch)"


def workspace_annotation(settings: Settings, disks: Sequence[Disk]) -> dict[str, str]:
    """The annotation that names a pod's workspace. A pod with the usual one has none."""
    title = next((disk.title for disk in disks if disk.name == WORKSPACE), SCRATCH)
    return {names.WORKSPACE: title} if WORKSPACE in settings.disks and title != WORKSPACE else {}


def workspace_of_pod(pod: Obj) -> str:
    return annotations_of(pod).get(names.WORKSPACE, WORKSPACE)


def own_mounts(pod: Obj, claims: Mapping[str, Obj]) -> dict[str, Obj]:
    """The claims of a pod's owner's own disks, by where its main container mounts them."""
    by_volume = {
        volume["name"]: claims.get(volume.get("persistentVolumeClaim", {}).get("claimName", ""))
        for volume in pod["spec"].get("volumes", [])
    }
    return {
        mount["mountPath"]: claim
        for mount in main_container(pod).get("volumeMounts", [])
        if (claim := by_volume.get(mount["name"]))
        and names.DISK in labels_of(claim)
        and labels_of(claim).get(names.OWNER) == labels_of(pod)[names.OWNER]
    }


def title_in_pod(claim: Obj, pod: Obj) -> str:
    label = labels_of(claim)[names.DISK]
    return workspace_of_pod(pod) if label == WORKSPACE else label


def workspace_of_options(options: Mapping[str, Any]) -> str:
    return SCRATCH if options.get("persist") is False else str(options.get("disk") or WORKSPACE)


def workspace_facts(workspace: str) -> dict[str, Any]:
    """The fields of the API's pod that tell of its workspace."""
    return {"disk": None, "persist": False} if workspace == SCRATCH else {"disk": workspace}


def workspace_notices(workspace: str, last: str, home: str) -> list[str]:
    """Notices about a pod's workspace. The choice is for one start, so users may expect the last one."""
    if workspace == SCRATCH:
        return [
            f"This pod's workspace ({home}) is scratch: all that is in it will be lost when the pod stops. "
            "Your other disks are kept."
        ]
    if workspace == WORKSPACE and last not in (WORKSPACE, SCRATCH):
        return [f"This pod has your usual workspace. Last time it had the disk {last} (`--disk {last}`)."]
    return []


def scratch_warning(pods: Iterable[Obj]) -> str:
    """A sentence on the loss of a scratch workspace, to follow one that says a pod will be stopped."""
    return " Its scratch workspace will be lost." if SCRATCH in map(workspace_of_pod, pods) else ""


def what_a_stop_left(pod: Obj) -> str:
    if workspace_of_pod(pod) == SCRATCH:
        return "Its scratch workspace is gone. Your other disks are as you left them."
    return "Your disks are as you left them."


def workspace_for_a_job(
    request: SubmitJob, pod: str, pods_workspace: str, home: str
) -> tuple[str, tuple[str, ...]]:
    """A job's workspace, and what the user must be told about it."""
    if request.disk is not None:
        return request.disk, ()
    if pods_workspace != SCRATCH:
        return pods_workspace, ()
    fact = f"The pod {pod} has a scratch workspace, which a job cannot see."
    if request.workdir and PurePosixPath(request.workdir).is_relative_to(home):
        raise Refusal(
            "disk_not_shared",
            f"{fact} Send the folder along (--snapshot), work in one on another disk, or name the job's "
            f"workspace (--disk {WORKSPACE}).",
            "workdir",
        )
    return WORKSPACE, (f"{fact} This job has your usual workspace at {home}.",)


def from_picker(options: dict[str, Any]) -> dict[str, Any]:
    """Turn the picker's one list of workspaces into the two options `disk` and `persist`."""
    if options.get("disk") != SCRATCH:
        return options
    return {name: value for name, value in options.items() if name != "disk"} | {"persist": False}
