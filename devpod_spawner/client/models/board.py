"""Who has the GPUs, and whether they use them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from .. import formats
from ..records import Record
from .pods import Activity
from .sharing import Waiting

MAP_LEGEND = "# held   z held, idle   ? held, use unknown   x not ours, or hidden   . free   - unavailable"
_SEAT_MARKS = {"idle": "z", "unknown": "?"}
_LONGEST_MAP = 16


@dataclass(frozen=True)
class Work(Record):
    """A dev pod or a job that holds its place on nodes."""

    id: str
    kind: str
    owner: str
    name: str
    state: str
    gpu_type: str | None
    gpus: int
    nodes: list[str]
    preemptible: bool
    started_at: datetime
    expires_at: datetime | None
    activity: Activity | None
    may_manage: bool

    _parts: ClassVar = {"activity": Activity}

    def cells(self) -> dict[str, str]:
        activity = self.activity
        return {
            "ID": self.id,
            "User": self.owner,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus),
            "State": "" if self.state == "running" else self.state,
            "Activity": activity.summary() if activity else "",
            "Time left": formats.until(self.expires_at),
            "Use": "" if not activity or activity.gpu_percent is None else f"{activity.gpu_percent:.0f}%",
            "Lately": formats.sparkline(activity.history) if activity else "",
            "Kind": f"{'preemptible ' * self.preemptible}{self.kind}",
            "Age": formats.between(self.started_at),
            "Nodes": ", ".join(self.nodes),
        }


@dataclass(frozen=True)
class WorkPage(Record):
    total: int
    items: list[Work]

    _parts: ClassVar = {"items": Work}


@dataclass(frozen=True)
class QueueRow(Waiting):
    """A request in a list of everyone's."""

    may_manage: bool

    @property
    def target(self) -> str:
        """What an admin's actions call it."""
        return f"{self.owner}/{self.name}" if self.kind == "pod" else self.id

    def cells(self) -> dict[str, str]:
        usual = {heading: cell for heading, cell in super().cells().items() if heading not in ("ID", "Kind")}
        return {"ID": self.target, "User": self.owner, **usual}


@dataclass(frozen=True)
class TypeTotals(Record):
    gpu_type: str
    title: str
    total: int
    held: int
    idle: int
    unknown: int
    foreign: int
    free: int
    waiting: int
    unavailable: int = 0

    def cells(self) -> dict[str, str]:
        counts = {"Total": self.total, "Free": self.free, "Held": self.held, "Idle": self.idle}
        counts |= {"Unknown": self.unknown, "Not ours": self.foreign, "Waiting": self.waiting}
        counts |= {"Unavailable": self.unavailable} if self.unavailable else {}
        return {
            "Type": self.gpu_type,
            **{key: str(count) for key, count in counts.items()},
            "Model": self.title,
        }


@dataclass(frozen=True)
class IdleUser(Record):
    user: str
    idle_gpu_hours: float
    gpu_hours: float

    def cells(self) -> dict[str, str]:
        return {
            "User": self.user,
            "Idle GPU-hours": formats.number(self.idle_gpu_hours),
            "GPU-hours in 7 days": formats.number(self.gpu_hours),
        }


@dataclass(frozen=True)
class Summary(Record):
    types: list[TypeTotals]
    idle_users: list[IdleUser]
    idle_mode: str
    idle_after_seconds: int
    covers_everyone: bool
    may_manage: bool
    may_reorder: bool
    may_offboard: bool

    _parts: ClassVar = {"types": TypeTotals, "idle_users": IdleUser}


@dataclass(frozen=True)
class Seat(Record):
    """Some of a node's GPUs, and who has them."""

    gpus: int
    kind: str
    owner: str | None
    name: str | None
    activity: str | None
    expires_at: datetime | None

    def marks(self) -> str:
        return self.gpus * (_SEAT_MARKS.get(self.activity or "", "#") if self.owner else "x")

    def holder(self) -> str:
        if not self.owner:
            return "not ours" if self.kind == "foreign" else self.kind
        return f"{self.owner}/{self.name}" if self.kind == "pod" else f"{self.owner}'s {self.name}"


@dataclass(frozen=True)
class NodeRow(Record):
    name: str
    gpu_type: str
    gpus: int
    in_service: bool
    seats: list[Seat]
    free: int = 0

    _parts: ClassVar = {"seats": Seat}

    def cells(self) -> dict[str, str]:
        marks = ("".join(seat.marks() for seat in self.seats) + "." * self.free).ljust(self.gpus, "-")
        width = min(len(marks), _LONGEST_MAP)  # a shared card may be offered hundreds of times
        return {
            "Node": self.name,
            "Type": self.gpu_type,
            "Free": f"{self.free}/{self.gpus}" if self.in_service else "out of service",
            "Map": "".join(marks[index * len(marks) // width] for index in range(width)),
            "Held by": ", ".join(f"{seat.holder()} ({seat.gpus})" for seat in self.seats),
        }


@dataclass(frozen=True)
class NodePage(Record):
    total: int
    items: list[NodeRow]

    _parts: ClassVar = {"items": NodeRow}


@dataclass(frozen=True)
class Bar(Record):
    kind: str
    owner: str
    name: str
    gpu_type: str
    gpus: int
    start: datetime | None
    end: datetime | None

    def cells(self) -> dict[str, str]:
        return {
            "User": self.owner,
            "Name": self.name,
            "Kind": self.kind,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus),
            "From": formats.short_time(self.start) or "unknown",
            "To": formats.short_time(self.end),
        }


@dataclass(frozen=True)
class Timeline(Record):
    now: datetime
    total: int
    bars: list[Bar]

    _parts: ClassVar = {"bars": Bar}
