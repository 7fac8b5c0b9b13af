"""Jobs and sweeps."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar

from .. import formats
from ..records import Record
from .queue import NO_PLACE, Place


def _cell(value: object) -> str:
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Rank(Record):
    rank: int
    state: str
    node: str | None
    exit_code: int | None
    message: str | None

    def cells(self) -> dict[str, str]:
        cells = {
            "Rank": self.rank,
            "State": self.state,
            "Exit": self.exit_code,
            "Node": self.node,
            "Note": self.message,
        }
        return {heading: _cell(value) for heading, value in cells.items()}


@dataclass(frozen=True)
class Attempt(Record):
    attempt: int
    reason: str | None
    message: str | None
    exit_code: int | None
    failed_rank: int | None
    started_at: datetime | None
    finished_at: datetime
    ran_seconds: float | None = None

    def cells(self) -> dict[str, str]:
        ran = formats.between(self.started_at, self.finished_at)
        if self.ran_seconds is not None:
            ran = formats.span(self.ran_seconds)
        return {
            "Attempt": str(self.attempt),
            "Exit": _cell(self.exit_code),
            "Ran": ran,
            "Note": _cell(self.message),
        }


@dataclass(frozen=True)
class Job(Record):
    """A job, or a sweep of them."""

    id: str
    kind: str
    name: str | None
    owner: str
    state: str
    exit_code: int | None
    reason: str | None
    message: str | None
    failed_rank: int | None
    last_lines: list[str]
    notices: list[str]
    gpu_type: str | None
    gpus: int
    nodes: int
    launcher: str
    image: str
    command: list[str]
    node: str | None
    ranks: list[Rank]
    attempt: int
    attempts: list[Attempt]
    retries: int
    output_dir: str | None
    snapshot: str | None
    git_commit: str | None
    git_dirty: bool
    sweep: str | None
    parameters: dict[str, str]
    results: dict[str, str | float | bool | None]
    trial_counts: dict[str, int]
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    priority: str | None = None
    preemptible: bool = False
    time_limit_seconds: int | None = None
    expires_at: datetime | None = None
    queue: Place | None = None
    profiling: bool = False
    requeue: bool = True
    ran_seconds: float | None = None
    attempt_started_at: datetime | None = None
    warnings: Sequence[str] = ()

    _parts: ClassVar = {"ranks": Rank, "attempts": Attempt, "queue": Place}

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    def _ran(self) -> str:
        """Without the waits between its attempts."""
        if self.ran_seconds is None or not self.started_at:
            return formats.between(self.started_at, self.finished_at)
        if self.attempt_started_at:
            return formats.between(self.attempt_started_at - timedelta(seconds=self.ran_seconds))
        return formats.span(self.ran_seconds)

    def cells(self) -> dict[str, str]:
        ended = sum(self.trial_counts.get(state, 0) for state in ("succeeded", "failed", "cancelled"))
        return {
            "ID": self.id,
            "State": self.state,
            "Exit": _cell(self.exit_code),
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus, self.nodes),
            "Time left": "" if self.finished else formats.until(self.expires_at),
            **(self.queue.cells() if self.queue else NO_PLACE),
            "Trials": f"{ended}/{sum(self.trial_counts.values())}" if self.kind == "sweep" else "",
            "Name": self.name or "",
            "Submitted": formats.ago(self.submitted_at),
            "Command": shlex.join(self.command),
            "Ran": self._ran(),
            "Reason": "" if self.reason in ("exit_code", self.state) else _cell(self.reason),
            "Preemptible": "yes" * self.preemptible,
        }


class Trial(Job):
    """A job of a sweep, which tables show by its parameters and results."""

    def cells(self) -> dict[str, str]:
        usual = super().cells()
        cells = {heading: usual[heading] for heading in ("ID", "State")}
        for heading, value in (*self.parameters.items(), *sorted(self.results.items())):
            while heading in cells or heading in usual:
                heading += "'"
            cells[heading] = f"{value:.6g}" if isinstance(value, float) else _cell(value)
        return cells | {heading: usual[heading] for heading in ("Exit", "Ran", "Reason")}
