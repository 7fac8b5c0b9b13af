"""Jobs and sweeps."""

import math
import re
import shlex
from collections.abc import Sequence
from datetime import timedelta

from ...core.api import results
from ...core.durations import format_duration
from .. import formats
from ..errors import DevPodError
from ..records import Record
from .pods import Activity
from .queue import NO_PLACE, Place


def _cell(value: object) -> str:
    return "" if value is None else str(value)


class Rank(Record, results.Rank):
    """One node of a job's latest attempt."""

    def cells(self) -> dict[str, str]:
        cells = {
            "Rank": self.rank,
            "State": self.state,
            "Exit": self.exit_code,
            "Node": self.node,
            "Note": self.message,
        }
        return {heading: _cell(value) for heading, value in cells.items()}


class Attempt(Record, results.Attempt):
    """An attempt of a job that has ended."""

    def cells(self) -> dict[str, str]:
        ran = formats.between(self.started_at, self.finished_at)
        if self.ran_seconds is not None:  # the first release's hub does not send it
            ran = format_duration(self.ran_seconds, rough=True)
        return {
            "Attempt": str(self.attempt),
            "Exit": _cell(self.exit_code),
            "Ran": ran,
            "Node": self.failed_node or formats.some_nodes(self.nodes),
            "Note": _cell(self.message),
        }


class Step(Record, results.Step):
    """One step of a pipeline."""

    def cells(self) -> dict[str, str]:
        return {
            "Step": self.name,
            "ID": self.job,
            "State": self.stage or self.state,
            "After": ", ".join([*self.after, *(f"{name} (any end)" for name in self.after_any)]),
            "Reason": "" if self.reason == self.state else _cell(self.reason),
            "Reused": "yes" * self.reused,
        }


class Job(Record, results.Job):
    """A job, or a sweep or a pipeline of them."""

    ranks: list[Rank]
    attempts: list[Attempt]
    steps: list[Step]
    queue: Place | None
    activity: Activity | None

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    def _ran(self) -> str:
        """How long it has run, without the waits between its attempts."""
        if self.ran_seconds is None or not self.started_at:
            return formats.between(self.started_at, self.finished_at)
        if self.attempt_started_at:
            return formats.between(self.attempt_started_at - timedelta(seconds=self.ran_seconds))
        return format_duration(self.ran_seconds, rough=True)

    def _gpus(self) -> str:
        if self.gpu_choices and not (self.ranks or self.attempts):
            return f"{self.nodes} × " * (self.nodes > 1) + ",".join(self.gpu_choices)
        return formats.gpu_choice(self.gpu_type, self.gpus, self.nodes)

    def cells(self) -> dict[str, str]:
        ended = sum(self.trial_counts.get(state, 0) for state in ("succeeded", "failed", "cancelled"))
        command = shlex.join(self.command) or f"({', '.join(step.name for step in self.steps)})"
        return {
            "ID": self.id,
            "Kind": self.interactive or "",
            "State": self.stage or self.state,
            "Exit": _cell(self.exit_code),
            "GPUs": "" if self.steps else self._gpus(),
            "Time left": "" if self.finished or self.stage else formats.until(self.expires_at),
            **(self.queue.cells() if self.queue else NO_PLACE),
            "Trials": f"{ended}/{sum(self.trial_counts.values())}" if self.kind == "sweep" else "",
            "Name": self.name or "",
            "Pipeline": self.pipeline or "",
            "Submitted": formats.ago(self.submitted_at),
            "Command": "" if self.interactive else command,
            "Ran": self._ran(),
            "Reason": "" if self.reason in ("exit_code", self.state) else _cell(self.reason),
            "Preemptible": "yes" * self.preemptible,
        }


class Trial(Job):
    """A job of a sweep, which tables show by its parameters and results."""

    def cells(self) -> dict[str, str]:
        usual = super().cells()
        cells = {heading: usual[heading] for heading in ("ID", "State")}
        cells |= {"GPUs": usual["GPUs"]} if self.gpu_choices else {}
        for heading, value in (*self.parameters.items(), *sorted(self.results.items())):
            while heading in cells or heading in usual:
                heading += "'"
            cells[heading] = f"{value:.6g}" if isinstance(value, float) else _cell(value)
        return cells | {heading: usual[heading] for heading in ("Exit", "Ran", "Reason")}


def by_result(trials: Sequence[Trial], sort: str) -> list[Trial]:
    """Trials by `min:NAME`, which is also `NAME`, or by `max:NAME`. Those with no such number come last."""
    name, sign = re.sub(r"^(min|max):", "", sort), -1 if sort.startswith("max:") else 1
    if (known := sorted({key for trial in trials for key in trial.results})) and name not in known:
        raise DevPodError(
            f"No trial has the result {name}. They have: {', '.join(known)}.", "bad_usage", "sort"
        )

    def place(trial: Trial) -> float:
        return sign * value if isinstance(value := trial.results.get(name), (int, float)) else math.inf

    return sorted(trials, key=place)
