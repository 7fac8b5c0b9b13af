"""The results of an admin's actions, and the audit log."""

from ...core.api.results import admin as admin_results
from ...core.api.results import admin_disks
from .. import formats
from ..records import Record
from .board import Work


class Culled(Record, admin_results.Culled):
    """The pods that a cull stopped, or would stop."""

    pods: list[Work]


class Offboarded(Record, admin_results.Offboarded):
    """How much was ended in offboarding a user."""


class BlockedUser(Record, admin_results.BlockedUser):
    """Someone who is kept out of the hub, or soon will be."""

    def cells(self) -> dict[str, str]:
        return {
            "User": self.user,
            "State": self.state.replace("_", " "),
            "Since": formats.short_time(self.since),
            "Why": self.message,
        }


class AuditEntry(Record, admin_results.AuditEntry):
    """One action of an admin."""

    def cells(self) -> dict[str, str]:
        return {
            "When": formats.short_time(self.at),
            "Admin": self.actor,
            "Action": self.action,
            "User": self.user or "",
            "Target": self.target or "",
            "Note": self.reason + (f" ({formats.with_local_times(self.detail)})" if self.detail else ""),
        }


class LeftDisk(Record, admin_results.LeftDisk):
    """A disk or a snapshot whose user was deleted."""

    def cells(self) -> dict[str, str]:
        return {
            "Claim": self.claim,
            "Disk": f"{self.disk} (snapshot {self.snapshot})" if self.snapshot else self.disk,
            "Owner": self.owner,
            "Size": formats.size(self.size_bytes),
        }


class UsersDisk(LeftDisk, admin_disks.UsersDisk):
    """Someone's disk or snapshot."""

    def cells(self) -> dict[str, str]:
        return super().cells() | {
            "Owner": f"{self.owner} (deleted)" if self.owner_is_deleted else self.owner,
            "Used": "" if self.used_bytes is None else formats.size(self.used_bytes),
        }


class GivenDisk(Record, admin_disks.GivenDisk):
    """A disk that has a new owner."""
