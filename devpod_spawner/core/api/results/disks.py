"""Results about disks, their snapshots and shared volumes."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

DiskState = Literal["not_created", "pending", "ready", "lost", "copying", "failed"]
SnapshotMethod = Literal["volume_snapshot", "copy"]
SnapshotOrigin = Literal["manual", "stop", "restore"]


@dataclass(kw_only=True)
class Disk:
    """One of your disks, with its size and use."""

    name: str
    mount_path: str
    state: Annotated[
        DiskState,
        "`pending`: usable, and gets its volume at first use. `copying`: being filled by a clone "
        "or a restore. `failed`: that copy was cut short, so it can only be removed.",
    ]
    claim: str | None
    size_bytes: int | None
    access_mode: str | None
    storage_class: str | None
    shared: bool
    read_only: bool
    kind: Annotated[
        Literal["standard", "named", "operator"],
        "`standard`: yours, in every pod. `named`: a workspace that you made, for `up --disk`. "
        "`operator`: on a claim of the operator's, which you cannot resize, copy or remove.",
    ] = "standard"
    message: Annotated[str | None, "What is under way, or what went wrong, in words."] = None
    failed_restore: Annotated[
        str | None, "Why the last restore onto it failed. The disk is as it was before."
    ] = None
    used_bytes: Annotated[int | None, "As last measured by a pod. Null: not yet measured."] = None
    used_percent: float | None = None
    measured_at: datetime | None = None
    warning: Annotated[str | None, "Set when it is nearly full, with the next step."] = None
    growing_to_bytes: Annotated[int | None, "The size asked for, until it has been reached."] = None
    can_grow: bool = False
    snapshot_method: SnapshotMethod | None = None
    used_by: Annotated[list[str], "What mounts it or waits to, such as `the pod default`."] = field(
        default_factory=list
    )
    created_at: datetime | None = None


@dataclass(kw_only=True)
class DiskSnapshot:
    """A snapshot of a disk."""

    name: str
    disk: Annotated[str, "The disk that it was taken of, which may since have been removed."]
    state: Annotated[Literal["creating", "ready", "failed"], "Only a `ready` one can be restored."]
    method: SnapshotMethod
    origin: Annotated[
        SnapshotOrigin,
        "`stop`: taken when a pod stopped, and pruned in time. `restore`: what a restore replaced.",
    ]
    size_bytes: Annotated[int, "Of the disk. This counts towards the storage quota."]
    created_at: datetime
    message: Annotated[str | None, "What is under way, or what went wrong, in words."] = None
    checksum: Annotated[str | None, "A copy's SHA-256, over its files' names and contents."] = None


@dataclass(kw_only=True)
class StorageQuota:
    """One limit on storage, and how much of it is used."""

    group: Annotated[str | None, "The group whose members share it. Null: your own."]
    allowed_bytes: int
    used_bytes: int


@dataclass(kw_only=True)
class Storage:
    """Your use of storage, and its limits."""

    used_bytes: Annotated[int, "The sizes of your disks and of the snapshots that count."]
    quotas: Annotated[list[StorageQuota], "Empty: no limit."]
    default_size_bytes: Annotated[int, "Of a new disk."]
    may_create: Annotated[bool, "Whether this hub has named disks."]
    snapshots_kept_at_stop: Annotated[int, "For each disk. 0: none is taken when a pod stops."]


@dataclass(kw_only=True)
class SharedVolumeView:
    """`/shared`, or the volume of a group."""

    name: str
    mount_path: str
    kind: Literal["everyone", "group"]
    writable_path: Annotated[str | None, "Where you can write. Null: you only read it."]
    groups: Annotated[list[str], "Those of yours through which you have it."]
    state: Literal["not_created", "pending", "ready", "lost"]
    size_bytes: int | None
