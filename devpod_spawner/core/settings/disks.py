"""The operator's rules for users' disks and their snapshots."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from devpod_spawner.core.settings.types import Duration, Quantity, Section, duration_field


class StopSnapshotSettings(Section):
    """`DevPod.storage.snapshots_at_stop`."""

    keep: NonNegativeInt = Field(0, description="How many are kept of each disk. 0: none is taken.")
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
        "to the image. Default: [by the node's size](disks.md#temporary-files).",
    )
    warn_percent: float = Field(90, gt=0, le=100, description="A disk this full gets a warning.")
    snapshot_method: Literal["auto", "copy"] = Field(
        "auto", description="`auto` takes VolumeSnapshots where the class has them. `copy` never does."
    )
    snapshots_at_stop: StopSnapshotSettings = Field(
        StopSnapshotSettings(), description="A snapshot each time that a dev pod stops, for whatever reason."
    )
    max_copies: PositiveInt = Field(8, description="Copies that run at once, on the whole hub.")
    copy_timeout: Duration = duration_field("24h", "A copy that takes longer has failed.")
