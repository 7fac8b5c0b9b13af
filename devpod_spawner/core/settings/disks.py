"""The operator's settings for users' disks, their snapshots, and the volumes that several users mount."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from devpod_spawner.core.settings.types import (
    Duration,
    Quantity,
    Section,
    absolute_path,
    duration_field,
    matching,
)

SHARED_CLAIM = "devpod-shared"

_TAKEN = ("/tmp", "/dev", "/etc/devpod", "/opt/devpod")
_NAME = matching(
    r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
    "a volume's name takes up to 40 lower-case letters, digits and hyphens",
)


class StopSnapshotSettings(Section):
    """`DevPod.storage.snapshots_at_stop`."""

    keep: NonNegativeInt = Field(
        0,
        description="How many are kept of each disk. 0: none is taken. Where snapshots are copies, each disk "
        "needs room for one more than this.",
    )
    keep_for: Duration | None = Field(
        None, description="Older ones are removed, but never the newest good one. Default: any age."
    )
    disks: list[str] = Field(
        ["workspace"], description="Names from `volumes`. `workspace` stands for named workspaces too."
    )
    restart_wait: Duration = duration_field(
        "2m", "How long a start waits for the snapshot of the last stop, before that is given up."
    )


class StorageSettings(Section):
    """`DevPod.storage`: limits on users' disks, snapshots and copies."""

    max_disks: NonNegativeInt = Field(20, description="Named disks of one user. 0 turns them off.")
    max_snapshots: NonNegativeInt = Field(50, description="Of one user, besides those taken at stops.")
    max_size: Quantity | None = Field("2Ti", description="The most that a user may ask for, for one disk.")
    default_quota: Quantity | None = Field(
        "10Ti",
        description="The storage quota of a user who has none in `quotas`, of their own or of a group.",
    )
    max_temporary: Quantity | None = Field(
        None,
        description="What a pod or a job's rank may keep on its node's disk: `/tmp`, a scratch workspace and changes "
        "to the image. Default: 50 GiB, or its GPUs' part of half the node's disk if that is more, but never over "
        "half of that disk. `--scratch` comes on top.",
    )
    warn_percent: float = Field(90, gt=0, le=100, description="A disk this full gets a warning.")
    snapshot_method: Literal["auto", "copy"] = Field(
        "auto",
        description="`auto` takes VolumeSnapshots where the class has them, except on nfs-csi. `copy` never does.",
    )
    snapshots_at_stop: StopSnapshotSettings = Field(
        StopSnapshotSettings(), description="A snapshot each time that a dev pod stops, for whatever reason."
    )
    max_copies: PositiveInt = Field(8, description="Copies that run at once, on the whole hub.")
    copy_timeout: Duration = duration_field("24h", "A copy that takes longer has failed.")


def overlap(one: str, other: str) -> bool:
    """Whether the folders are the same, or one is inside the other."""
    first, second = PurePosixPath(one), PurePosixPath(other)
    return first.is_relative_to(second) or second.is_relative_to(first)


def _mount_path(path: str) -> str:
    path = absolute_path(path)
    if any(overlap(path, taken) for taken in _TAKEN):
        raise ValueError(f"{path} is taken; choose another folder")
    return path


def _sub_path(path: str) -> str:
    if re.search(r"[{}]|^/", path) or ".." in path.split("/"):
        raise ValueError("must be a relative path, the same for every user")
    return "/".join(PurePosixPath(path).parts)


MountPath = Annotated[str, AfterValidator(_mount_path)]


class CommonVolume(Section):
    """The keys that `DevPod.shared` and each group volume have in common."""

    mount_path: MountPath
    size: Quantity = Field(
        "100Gi", description="Of the claim that the hub makes. Raising it grows the claim."
    )
    storage_class: str | None = Field(
        None, description="A ReadWriteMany class for that claim. Default: that of users' ReadWriteMany disks."
    )
    claim: str | None = Field(
        None, description="An existing ReadWriteMany claim, so that the hub makes none."
    )
    sub_path: Annotated[str, AfterValidator(_sub_path)] = Field(
        "", description="A folder of the claim, in place of all of it."
    )


class SharedSettings(CommonVolume):
    """`DevPod.shared`: the volume that all read, with a folder for each user to write."""

    enabled: bool = Field(False, description="Mount it in every dev pod and job.")
    mount_path: MountPath = Field("/shared", description="Each user's folder is this and their name.")


class GroupVolumeSettings(CommonVolume):
    """An entry of `DevPod.group_volumes`."""

    mount_path: MountPath = Field(description="Default: `/groups/` and the name.")
    groups: list[str] = Field(
        min_length=1, description="Hub groups whose members read and write it. Default: the one of its name."
    )
    readers: list[str] = Field([], description="Hub groups whose members only read it.")


def _with_defaults(volumes: Any) -> Any:
    if not isinstance(volumes, dict):
        return volumes
    return {
        name: {"mount_path": f"/groups/{name}", "groups": [name]} | entry
        if isinstance(entry, dict)
        else entry
        for name, entry in volumes.items()
    }


GroupVolumes = Annotated[dict[Annotated[str, _NAME], GroupVolumeSettings], BeforeValidator(_with_defaults)]


def check_shared_is_apart(shared: SharedSettings, key: str, claim: str | None, sub_path: str | None) -> None:
    """Refuse a `shared` volume that overlaps the volume of the setting `key`."""
    # A folder for each user may be any child of the part before it.
    fixed = re.sub(r"[^/]*\{.*", "", sub_path or "")
    is_same_claim = shared.enabled and claim == (shared.claim or SHARED_CLAIM)
    if is_same_claim and overlap(f"/{fixed}", f"/{shared.sub_path}"):
        raise ValueError(
            f"it overlaps DevPod.{key} on the claim {claim}, so users could read or write what is not "
            "theirs. Give each a sub_path of its own"
        )
