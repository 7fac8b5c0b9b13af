"""What an admin's actions leave behind."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from .. import formats
from ..records import Record
from .board import Work


@dataclass(frozen=True)
class Culled(Record):
    pods: list[Work]
    gpus: dict[str, int]
    spared: list[str]
    dry_run: bool

    _parts: ClassVar = {"pods": Work}


@dataclass(frozen=True)
class Offboarded(Record):
    user: str
    tokens: int
    keys: int
    pods: int
    jobs: int
    notes: list[str]


@dataclass(frozen=True)
class BlockedUser(Record):
    """Someone who is kept out of the hub, or soon will be."""

    user: str
    state: str
    since: datetime
    message: str

    def cells(self) -> dict[str, str]:
        return {
            "User": self.user,
            "State": self.state.replace("_", " "),
            "Since": formats.short_time(self.since),
            "Why": self.message,
        }


@dataclass(frozen=True)
class AuditEntry(Record):
    id: int
    at: datetime
    actor: str
    action: str
    user: str | None
    target: str | None
    reason: str
    detail: str | None

    def cells(self) -> dict[str, str]:
        return {
            "When": formats.short_time(self.at),
            "Admin": self.actor,
            "Action": self.action,
            "User": self.user or "",
            "Target": self.target or "",
            "Note": self.reason + (f" ({formats.with_local_times(self.detail)})" if self.detail else ""),
        }


@dataclass(frozen=True)
class LeftDisk(Record):
    """A disk whose user was deleted."""

    claim: str
    disk: str
    owner: str
    size_bytes: int | None
    snapshot: str | None = None

    def cells(self) -> dict[str, str]:
        return {
            "Claim": self.claim,
            "Disk": f"{self.disk} (snapshot {self.snapshot})" if self.snapshot else self.disk,
            "Owner": self.owner,
            "Size": formats.size(self.size_bytes),
        }
