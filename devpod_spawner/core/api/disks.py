"""What the API says of disks and their snapshots. Fields may be added, never renamed or removed."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

DiskState = Literal["not_created", "pending", "ready", "lost", "copying", "failed"]
SnapshotMethod = Literal["volume_snapshot", "copy"]
SnapshotOrigin = Literal["manual", "stop", "restore"]


class Disk(BaseModel):
    name: str
    mount_path: str
    state: DiskState = Field(
        description="`pending`: usable, and gets its volume at first use. `copying`: being filled by a clone "
        "or a restore. `failed`: that copy was cut short, so it can only be removed."
    )
    claim: str | None
    size_bytes: int | None
    access_mode: str | None
    storage_class: str | None
    shared: bool
    read_only: bool
    kind: Literal["standard", "named", "operator"] = Field(
        "standard",
        description="`standard`: yours, in every pod. `named`: a workspace that you made, for `up --disk`. "
        "`operator`: on a claim of the operator's, which you cannot resize, copy or remove.",
    )
    message: str | None = Field(None, description="What is under way, or what went wrong, in words.")
    failed_restore: str | None = Field(
        None, description="Why the last restore onto it failed. The disk is as it was before."
    )
    used_bytes: int | None = Field(None, description="As last measured by a pod. Null: not yet measured.")
    used_percent: float | None = None
    measured_at: datetime | None = None
    warning: str | None = Field(None, description="Set when it is nearly full, with the next step.")
    growing_to_bytes: int | None = Field(None, description="The size asked for, until it has been reached.")
    can_grow: bool = False
    snapshot_method: SnapshotMethod | None = None
    used_by: list[str] = Field(
        default_factory=list, description="What mounts it or waits to, such as `the pod default`."
    )
    created_at: datetime | None = None


class DiskSnapshot(BaseModel):
    name: str
    disk: str = Field(description="The disk that it was taken of, which may since have been removed.")
    state: Literal["creating", "ready", "failed"] = Field(description="Only a `ready` one can be restored.")
    method: SnapshotMethod
    origin: SnapshotOrigin = Field(
        description="`stop`: taken when a pod stopped, and pruned in time. `restore`: what a restore replaced."
    )
    size_bytes: int = Field(description="Of the disk. This counts towards the storage quota.")
    created_at: datetime
    message: str | None = Field(None, description="What is under way, or what went wrong, in words.")
    checksum: str | None = Field(None, description="A copy's SHA-256, over its files' names and contents.")


class StorageQuota(BaseModel):
    group: str | None = Field(description="The group whose members share it. Null: your own.")
    allowed_bytes: int
    used_bytes: int


class Storage(BaseModel):
    used_bytes: int = Field(description="The sizes of your disks and of the snapshots that count.")
    quotas: list[StorageQuota] = Field(description="Empty: no limit.")
    default_size_bytes: int = Field(description="Of a new disk.")
    may_create: bool = Field(description="Whether this hub has named disks.")
    snapshots_kept_at_stop: int = Field(description="For each disk. 0: none is taken when a pod stops.")
