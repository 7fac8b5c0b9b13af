"""Requests about disks and snapshots."""

from pydantic import Field

from devpod_spawner.core.api.requests import Query, Request, Short

_NEW_NAME = "Up to 24 lower-case letters, digits and hyphens, starting with a letter."


class CreateDisk(Request):
    """Make an empty named workspace."""

    name: Short = Field(description=_NEW_NAME)
    size: Short | None = Field(None, description="Such as `200Gi`. Default: the size of a new workspace.")


class ResizeDisk(Request):
    """Grow a disk."""

    size: Short = Field(description="The new size, such as `200Gi`. A disk can only grow.")


class TakeSnapshot(Request):
    """Take a snapshot of a disk."""

    name: Short | None = Field(
        None, description="As for a disk, but up to 63 characters. Default: the disk's name and the time."
    )


class CloneDisk(Request):
    """Copy a disk to a new one."""

    name: Short = Field(description=f"Of the new disk. {_NEW_NAME}")


class RestoreSnapshot(Request):
    """Put a snapshot's files on a disk."""

    to: Short | None = Field(
        None,
        description="A new disk, or one of yours that is not in use, whose files are then kept as a snapshot. "
        "Default: the disk that the snapshot was taken of.",
    )


class ConfirmRemoval(Query):
    """The confirmation for deleting a disk or a snapshot."""

    confirm: Short = Field("", description="The name again. A removal cannot be undone.")
