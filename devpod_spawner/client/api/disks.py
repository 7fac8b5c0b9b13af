"""Disks and their snapshots. The hub does the copying, so a wait that is left loses nothing."""

import time
from collections.abc import Callable

from ..errors import DevPodError
from ..models.disks import Disk, DiskSnapshot, SharedVolume, Storage
from ..records import Records
from ..text import stay_quiet
from ..transport.hub import route
from .base import Calls, given, with_query

# Some classes finish growing only when a pod next mounts the disk.
_GROWTH_SECONDS = 10


class DiskCalls(Calls):
    """The methods of `Client` for disks and snapshots."""

    def disks(self) -> Records[Disk]:
        """Your disks, with their size and their use as a pod last measured it."""
        return self._list(Disk, "disks")

    def disk(self, name: str) -> Disk:
        """One disk, as it is now."""
        return self._read(Disk, route("disks", name))

    def storage(self) -> Storage:
        """What your disks and snapshots take of your storage quota."""
        return self._read(Storage, "storage")

    def shared_volumes(self) -> Records[SharedVolume]:
        """`/shared` and your groups' volumes, and where you can write in each."""
        return self._list(SharedVolume, "shared-volumes")

    def create_disk(self, name: str, *, size: str | None = None) -> Disk:
        """Make an empty workspace for `up(disk=name)`, such as `create_disk("thesis", size="200Gi")`."""
        return Disk.from_json(self._hub.call("POST", "disks", given(name=name, size=size)))

    def resize_disk(self, name: str, size: str, *, wait: bool = True) -> Disk:
        """Grow a disk. If that takes over 10 s, the result still has `growing_to_bytes`."""
        disk = Disk.from_json(self._hub.call("POST", route("disks", name, "resize"), {"size": size}))
        end = time.monotonic() + (_GROWTH_SECONDS if wait else 0)
        return self._watch(
            disk, route("disks", name), lambda disk: bool(disk.growing_to_bytes) and time.monotonic() < end
        )

    def clone_disk(
        self, name: str, to: str, *, wait: bool = True, on_progress: Callable[[Disk], None] = stay_quiet
    ) -> Disk:
        """Copy a disk to a new one, and return that. If the copy fails, it raises with the reason `copy_failed`."""
        disk = Disk.from_json(self._hub.call("POST", route("disks", name, "clone"), {"name": to}))
        return self._await_copy(disk, on_progress) if wait else disk

    def remove_disk(self, name: str, *, confirm: str) -> None:
        """Delete a disk for good. `confirm` is its name again. Its snapshots stay."""
        self._hub.call("DELETE", with_query(route("disks", name), {"confirm": confirm}))

    def disk_snapshots(self, disk: str | None = None) -> Records[DiskSnapshot]:
        """Your snapshots, or those of one disk, newest first."""
        return Records(
            each for each in self._list(DiskSnapshot, "disk-snapshots") if disk in (None, each.disk)
        )

    def disk_snapshot(self, name: str) -> DiskSnapshot:
        """One snapshot, as it is now."""
        return self._read(DiskSnapshot, route("disk-snapshots", name))

    def snapshot_disk(
        self,
        disk: str,
        name: str | None = None,
        *,
        wait: bool = True,
        on_progress: Callable[[DiskSnapshot], None] = stay_quiet,
    ) -> DiskSnapshot:
        """Take a snapshot. `name` defaults to the disk's name and the time. A failure raises `snapshot_failed`."""
        answer = self._hub.call("POST", route("disks", disk, "snapshots"), given(name=name))
        snapshot = DiskSnapshot.from_json(answer)
        path = route("disk-snapshots", snapshot.name)
        snapshot = self._watch(snapshot, path, lambda each: wait and each.state == "creating", on_progress)
        if snapshot.state == "failed":
            why = snapshot.message or ""
            raise DevPodError(f"The snapshot {snapshot.name} was not taken. {why}".strip(), "snapshot_failed")
        return snapshot

    def restore_snapshot(
        self,
        name: str,
        *,
        to: str | None = None,
        wait: bool = True,
        on_progress: Callable[[Disk], None] = stay_quiet,
    ) -> Disk:
        """Restore to the snapshot's own disk, or `to` another or a new one. Files that it replaces are kept
        as a snapshot. If the copy fails, it raises with the reason `copy_failed`."""
        answer = self._hub.call("POST", route("disk-snapshots", name, "restore"), given(to=to))
        disk = Disk.from_json(answer)
        return self._await_copy(disk, on_progress) if wait else disk

    def remove_snapshot(self, name: str, *, confirm: str) -> None:
        """Delete a snapshot for good. `confirm` is its name again."""
        self._hub.call("DELETE", with_query(route("disk-snapshots", name), {"confirm": confirm}))

    def _await_copy(self, disk: Disk, on_progress: Callable[[Disk], None]) -> Disk:
        disk = self._watch(disk, route("disks", disk.name), lambda each: each.state == "copying", on_progress)
        if disk.failed_restore or disk.state not in ("ready", "pending"):
            why = disk.message or disk.failed_restore or f"It is {disk.state.replace('_', ' ')}."
            raise DevPodError(f"The copy to the disk {disk.name} did not finish. {why}", "copy_failed")
        return disk
