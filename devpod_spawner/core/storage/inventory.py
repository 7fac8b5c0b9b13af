"""One user's disks and snapshots at one moment, and what the API says of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from devpod_spawner.core import names
from devpod_spawner.core.api.results import disks as disk_results
from devpod_spawner.core.api.results.disks import SnapshotMethod
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.objects import Obj, annotations_of, is_terminating, labels_of, name_of
from devpod_spawner.core.pods.final_causes import is_storage_busy
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.claims import find_class, is_bound, requested_size
from devpod_spawner.core.storage.disks import (
    Disk,
    disk_view,
    other_workspaces,
    plan_disks,
    planned_shape,
    size_of,
)
from devpod_spawner.core.storage.records import Shape, SnapshotNote, copy_state_of, note_of
from devpod_spawner.core.storage.use import Use, warning
from devpod_spawner.core.units import describe_size
from devpod_spawner.core.users.notices import plain
from devpod_spawner.core.users.people import Person

NO_PROVISIONER = "kubernetes.io/no-provisioner"
SnapshotState = Literal["creating", "ready", "failed"]

_DEFAULT_SNAPSHOT_CLASS = "snapshot.storage.kubernetes.io/is-default-class"
# Its snapshots are archives of the live files, which it restores as root's.
_DRIVERS_THAT_LOSE_OWNERS = ("nfs.csi.k8s.io",)
# The snapshot controller reports errors that pass by themselves, too.
_TIMEOUT_FOR_AN_ERROR = timedelta(seconds=20)
_TIMEOUT_FOR_BUSY_STORAGE = timedelta(hours=1)
_TIMEOUT_FOR_SILENCE = timedelta(minutes=10)


@dataclass(frozen=True)
class Snapshot:
    """A snapshot of a disk, which is a VolumeSnapshot or a copy."""

    obj: Obj
    """A VolumeSnapshot, or the claim that holds a copy."""
    note: SnapshotNote
    method: SnapshotMethod

    @property
    def owner(self) -> str:
        return labels_of(self.obj)[names.OWNER]

    def status(self, now: datetime) -> tuple[SnapshotState, str | None]:
        status = self.obj.get("status") or {}
        if self.method == "copy":
            if copy_state := copy_state_of(self.obj):
                why = copy_state.failure
                return ("failed", why) if why else ("creating", "Copying and verifying")
            return ("failed", "It has lost its volume.") if status.get("phase") == "Lost" else ("ready", None)
        if status.get("readyToUse"):
            return "ready", None
        age = now - self.note.taken_at
        if error := status.get("error"):
            said = f"The storage says: {plain(error.get('message', 'no detail'), 400).rstrip('.')}."
            is_busy = is_storage_busy(error.get("message", ""))
            timeout = _TIMEOUT_FOR_BUSY_STORAGE if is_busy else _TIMEOUT_FOR_AN_ERROR
            return "failed" if age > timeout else "creating", said
        if not status and age > _TIMEOUT_FOR_SILENCE:
            return "failed", "No snapshot controller took it up. Tell your administrator."
        return "creating", "The storage is taking it"

    def claim_being_read(self, now: datetime) -> str | None:
        """The claim whose writes could still end up in this snapshot, if any."""
        if self.status(now)[0] != "creating":
            return None
        if copy_state := copy_state_of(self.obj):
            return copy_state.from_claim
        is_cut = (self.obj.get("status") or {}).get("creationTime")
        return None if is_cut else str(self.obj["spec"]["source"]["persistentVolumeClaimName"])

    def view(self, now: datetime) -> disk_results.DiskSnapshot:
        state, message = self.status(now)
        return disk_results.DiskSnapshot(
            **self.note.model_dump(include={"name", "disk", "origin", "checksum"}),
            state=state,
            message=message,
            method=self.method,
            size_bytes=self.note.shape.size,
            created_at=self.note.taken_at,
        )


def snapshots_among(claims: Iterable[Obj], volume_snapshots: Iterable[Obj]) -> list[Snapshot]:
    """The snapshots among these objects, newest first."""
    kinds: list[tuple[SnapshotMethod, Iterable[Obj]]] = [
        ("copy", claims),
        ("volume_snapshot", volume_snapshots),
    ]
    found = (
        Snapshot(obj, note, method)
        for method, objects in kinds
        for obj in objects
        if not is_terminating(obj) and (note := note_of(obj))
    )
    return sorted(found, key=lambda each: each.note.taken_at, reverse=True)


@dataclass(frozen=True)
class Classes:
    """What the cluster's storage can do."""

    settings: Settings
    storage: Mapping[str, Obj]
    snapshot: Sequence[Obj]

    def of(self, disk: Disk) -> Obj | None:
        if disk.existing:
            return self.of_claim(disk.existing)
        return find_class(disk.settings.storage_class, self.storage)

    def of_claim(self, claim: Obj) -> Obj | None:
        return self.storage.get(claim["spec"].get("storageClassName") or "")

    def can_grow(self, claim: Obj) -> bool:
        return bool((self.of_claim(claim) or {}).get("allowVolumeExpansion"))

    def always_copies(self, storage_class: Obj) -> bool:
        """Whether its snapshots are copies even if it has a VolumeSnapshotClass."""
        is_chosen = self.settings.storage.snapshot_method == "copy"
        return is_chosen or storage_class.get("provisioner") in _DRIVERS_THAT_LOSE_OWNERS

    def snapshot_class(self, storage_class: Obj | None) -> str | None:
        if storage_class is None or self.always_copies(storage_class):
            return None
        fitting = sorted(
            (annotations_of(each).get(_DEFAULT_SNAPSHOT_CLASS) != "true", name_of(each))
            for each in self.snapshot
            if each["driver"] == storage_class.get("provisioner")
        )
        return fitting[0][1] if fitting else None

    def snapshot_class_of_claim(self, claim: Obj) -> str | None:
        """A claim's VolumeSnapshotClass. None while it has no volume to cut from: a copy's pod gets it one."""
        return self.snapshot_class(self.of_claim(claim)) if is_bound(claim) else None

    def shape_of(self, claim: Obj, volume_name: str) -> Shape:
        """The shape for a claim like this one, or like a new disk of its kind where its class makes no volumes."""
        size = max(size_of(claim), requested_size(claim))
        found, folder = self.of_claim(claim), annotations_of(claim).get(names.FOLDER)
        if found is None or found.get("provisioner") == NO_PROVISIONER:
            planned = planned_shape(self.settings.volumes[volume_name])
            return planned.model_copy(update={"size": size, "folder": folder})
        mode = claim["spec"]["accessModes"][0]
        return Shape(size=size, access_mode=mode, storage_class=name_of(found), folder=folder)


@dataclass(frozen=True)
class Inventory:
    """One user's disks and snapshots at one moment."""

    settings: Settings
    person: Person
    home_names: Collection[str]
    claims: Mapping[str, Obj]
    """All of the namespace, as are `volume_snapshots`."""
    volume_snapshots: Collection[Obj]
    classes: Classes
    now: datetime

    @cached_property
    def disks(self) -> list[Disk]:
        return [
            *plan_disks(self.settings, self.person, "", self.claims, self.home_names),
            *other_workspaces(self.settings, self.person, self.claims, self.home_names),
        ]

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        owner = self.person.owner
        return snapshots_among(owned_by(owner, self.claims.values()), owned_by(owner, self.volume_snapshots))

    def find_disk(self, name: str) -> Disk | None:
        return next((disk for disk in self.disks if disk.title == name), None)

    def disk(self, name: str) -> Disk:
        if found := self.find_disk(name):
            return found
        known = [disk.title for disk in self.disks]
        message = f"You have no disk {quoted(name)}.{suggestion(name, known)} Yours are: {', '.join(known)}."
        raise Refusal("no_such_disk", message)

    def snapshot(self, name: str) -> Snapshot:
        known = {each.note.name: each for each in self.snapshots}
        if name not in known:
            raise Refusal(
                "no_such_snapshot",
                f"You have no snapshot {quoted(name)}.{suggestion(name, known)} "
                "See the list (`devpodctl disk snapshots`).",
            )
        return known[name]

    def view(self, disk: Disk, use: Use | None, used_by: Sequence[str]) -> disk_results.Disk:
        view, claim = disk_view(disk), disk.existing
        if not disk.is_personal:
            return view
        storage_class = self.classes.of(disk)
        view.used_by = list(used_by)
        view.can_grow = claim is None or self.classes.can_grow(claim)
        view.snapshot_method = "volume_snapshot" if self.classes.snapshot_class(storage_class) else "copy"
        if claim and (growth := _growth(claim)):
            view.growing_to_bytes, view.message = requested_size(claim), growth
        if claim and use:
            size, mark = size_of(claim), self.settings.storage.warn_percent
            view.used_bytes, view.used_percent = use.used, use.percent(size)
            view.measured_at = use.measured_at
            view.warning = warning(disk.title, use, size, mark, can_grow=view.can_grow)
        if copy_state := disk.copy_state:
            view.state = "failed" if copy_state.failure else "copying"
            view.message = copy_state.failure or f"Being filled from {copy_state.source}"
        elif disk.incoming and (failed := copy_state_of(disk.incoming)):
            view.failed_restore = failed.failure
            view.message = f"The restore failed, and the disk is as it was. {failed.failure}"
        return view


def owned_by(owner: str, objects: Iterable[Obj]) -> list[Obj]:
    return [obj for obj in objects if labels_of(obj).get(names.OWNER) == owner]


def _growth(claim: Obj) -> str | None:
    if not is_bound(claim) or requested_size(claim) <= size_of(claim):
        return None
    goal = describe_size(requested_size(claim))
    conditions = {each["type"]: each for each in claim["status"].get("conditions") or []}
    if error := next((each for kind, each in conditions.items() if kind.endswith("ResizeError")), None):
        return (
            f"It has not grown to {goal}. The storage says: {plain(error.get('message', 'no detail'), 400)}"
        )
    if "FileSystemResizePending" in conditions:
        return f"It grows to {goal} once a pod has it mounted"
    return f"Growing to {goal}"
