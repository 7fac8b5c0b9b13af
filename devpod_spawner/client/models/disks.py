"""Disks, their snapshots, and the volumes that users have in common."""

from ...core.api.results import disks as disk_results
from .. import formats
from ..records import Record

_ORIGINS = {"stop": "taken at a stop", "restore": "what a restore replaced"}


class Disk(Record, disk_results.Disk):
    """One of your disks, with its size and use."""

    def cells(self) -> dict[str, str]:
        growing = f", growing to {formats.size(self.growing_to_bytes)}" if self.growing_to_bytes else ""
        percent = "" if self.used_percent is None else f" ({self.used_percent:.0f}%)"
        notes = (
            ["nearly full"] * bool(self.warning) + ["shared"] * self.shared + ["read-only"] * self.read_only
        )
        return {
            "Name": self.name,
            "Path": self.mount_path,
            "Size": formats.size(self.size_bytes) + growing,
            "Used": formats.size(self.used_bytes) + percent,
            "State": self.state.replace("_", " "),
            "Held by": ", ".join(self.used_by),
            "Note": ", ".join(filter(None, [*notes, self.message])),
            "Access": self.access_mode or "",
            "Class": self.storage_class or "",
        }


class DiskSnapshot(Record, disk_results.DiskSnapshot):
    """A snapshot of a disk."""

    def cells(self) -> dict[str, str]:
        return {
            "Name": self.name,
            "Disk": self.disk,
            "State": self.state,
            "Taken": formats.short_time(self.created_at),
            "Size": formats.size(self.size_bytes),
            "Method": self.method.replace("_", " "),
            "Note": self.message or _ORIGINS.get(self.origin, ""),
        }


class StorageQuota(Record, disk_results.StorageQuota):
    """One limit on storage, and how much of it is used."""

    def summary(self) -> str:
        whose = f"Storage quota of the group {self.group}" if self.group else "Storage quota"
        return f"{whose}: {formats.size(self.used_bytes)} of {formats.size(self.allowed_bytes)}."


class Storage(Record, disk_results.Storage):
    """Your use of storage, and its limits."""

    quotas: list[StorageQuota]


class SharedVolume(Record, disk_results.SharedVolumeView):
    """`/shared`, or the volume of a group."""

    def summary(self) -> str:
        readers = f"for {', '.join(self.groups)}" if self.groups else "all can read it"
        own = f"you write to {self.writable_path}" if self.writable_path else "you only read it"
        return f"{self.mount_path}: {readers}; {own}."

    def cells(self) -> dict[str, str]:
        return {
            "Path": self.mount_path,
            "You write to": self.writable_path or "nothing",
            "Shared with": ", ".join(self.groups) or "everyone",
            "Size": formats.size(self.size_bytes),
            "State": self.state.replace("_", " "),
        }
