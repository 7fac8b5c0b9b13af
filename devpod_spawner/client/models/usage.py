"""GPU-hours, and the runs that they come from."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from .. import formats
from ..records import Record


@dataclass(frozen=True)
class UsageRow(Record):
    user: str | None
    group: str | None
    gpu_type: str
    gpu_hours: float
    preemptible_gpu_hours: float
    idle_gpu_hours: float
    cost: float | None
    currency: str | None = None

    def cells(self) -> dict[str, str]:
        return {
            "User": self.user or "",
            "Group": self.group or "",
            "Type": self.gpu_type,
            "GPU-hours": formats.number(self.gpu_hours),
            "Idle": formats.number(self.idle_gpu_hours),
            "Preemptible": formats.number(self.preemptible_gpu_hours),
            "Cost": formats.money(self.cost),
        }


@dataclass(frozen=True)
class Usage(Record):
    since: datetime
    until: datetime
    gpu_hours: float
    cost: float | None
    currency: str | None
    rows: list[UsageRow]

    _parts: ClassVar = {"rows": UsageRow}

    def summary(self) -> str:
        cost = "" if self.cost is None else f", {formats.money(self.cost)} {self.currency or ''}".rstrip()
        if len(currencies := sorted({row.currency for row in self.rows if row.currency})) > 1:
            cost = f", priced in {' and '.join(currencies)} (the CSV tells each row's)"
        period = f"{formats.local_time(self.since)} to {formats.local_time(self.until)}"
        return f"{formats.number(self.gpu_hours)} GPU-hours{cost}, from {period}."


@dataclass(frozen=True)
class Run(Record):
    """One run of a dev pod, or one attempt of a job."""

    kind: str
    name: str
    owner: str
    gpu_type: str | None
    gpus: int
    preemptible: bool
    started_at: datetime
    ended_at: datetime | None
    gpu_hours: float
    cost: float | None
    reason: str | None
    charged_gpus: int = 0
    group: str | None = None
    currency: str | None = None

    def cells(self) -> dict[str, str]:
        return {
            "ID": self.name,
            "Kind": self.kind,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus),
            "Started": formats.short_time(self.started_at),
            "Ran": formats.between(self.started_at, self.ended_at),
            "GPU-hours": formats.number(self.gpu_hours),
            "Outcome": (self.reason or "ended").replace("_", " ") if self.ended_at else "running",
            "Cost": formats.money(self.cost),
            "Preemptible": "yes" * self.preemptible,
            "Counted as": f"{self.charged_gpus} GPUs" if self.charged_gpus > self.gpus else "",
        }


class UsersRun(Run):
    """A run in a list of everyone's."""

    def cells(self) -> dict[str, str]:
        return {"User": self.owner, **super().cells()}
