"""What is written on claims and VolumeSnapshots. A later release must be able to read these models."""

from datetime import datetime

from pydantic import BaseModel

from devpod_spawner.core import names
from devpod_spawner.core.api.results.disks import SnapshotOrigin
from devpod_spawner.core.objects import Obj, annotations_of


class Shape(BaseModel):
    """What a claim is made from."""

    size: int
    access_mode: str
    storage_class: str | None
    folder: str | None = None
    """Where on the claim the files are, if not at its root."""


class SnapshotNote(BaseModel):
    """What a snapshot is of, kept in an annotation on it."""

    name: str
    disk: str
    origin: SnapshotOrigin
    taken_at: datetime
    shape: Shape
    checksum: str | None = None
    stopped_pod: str | None = None
    """The uid of the pod at whose stop it was taken."""
    stopped_claim: str | None = None
    """The uid of the claim that it was taken of then. A later disk of that name has another."""


class CopyState(BaseModel):
    """How a copy into a claim stands. The claim has it until it is whole, so no crash passes a part off as whole."""

    source: str
    """In words."""
    from_claim: str | None = None
    from_volume_snapshot: str | None = None
    expected_checksum: str | None = None
    runner: Obj
    """Who the copy runs as, and where it may."""
    replaces: str | None = None
    """The claim that is the disk until this one is whole, and is then kept as the snapshot `kept`."""
    kept: SnapshotNote | None = None
    attempts: int = 0
    is_verified: bool = False
    checksum: str | None = None
    failure: str | None = None


def copy_state_of(claim: Obj) -> CopyState | None:
    text = annotations_of(claim).get(names.COPY_STATE)
    return CopyState.model_validate_json(text) if text else None


def note_of(obj: Obj) -> SnapshotNote | None:
    text = annotations_of(obj).get(names.SNAPSHOT)
    return SnapshotNote.model_validate_json(text) if text else None


def awaits_copy(claim: Obj) -> bool:
    """Whether a copy into this claim is under way, or has failed."""
    return names.COPY_STATE in annotations_of(claim)


def was_handed_over(claim: Obj) -> bool:
    return names.HANDED_OVER_AT in annotations_of(claim)


def is_snapshot(obj: Obj) -> bool:
    return names.SNAPSHOT in annotations_of(obj)
