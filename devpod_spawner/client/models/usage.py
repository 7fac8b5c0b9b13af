"""GPU-hours, and the runs that they come from."""

from typing import ClassVar

from ...core.api.results import usage as usage_results
from .. import formats
from ..records import Record


class UsageRow(Record, usage_results.UsageRow):
    """The GPU-hours of one user or group on one type."""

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


class Usage(Record, usage_results.Usage):
    """GPU-hours and their cost over a period."""

    rows: list[UsageRow]

    def summary(self) -> str:
        cost = "" if self.cost is None else f", {formats.money(self.cost)} {self.currency or ''}".rstrip()
        if len(currencies := sorted({row.currency for row in self.rows if row.currency})) > 1:
            cost = f", priced in {' and '.join(currencies)} (the CSV tells each row's)"
        period = f"{formats.local_time(self.since)} to {formats.local_time(self.until)}"
        return f"{formats.number(self.gpu_hours)} GPU-hours{cost}, from {period}."


class Run(Record, usage_results.Run):
    """One run of a dev pod, or one attempt of a job."""

    _fallbacks: ClassVar = {"charged_gpus": 0, "group": None, "currency": None}

    def cells(self) -> dict[str, str]:
        return {
            "ID": self.name,
            "Kind": self.interactive or self.kind,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus),
            "Started": formats.short_time(self.started_at),
            "Ran": formats.between(self.started_at, self.ended_at),
            "GPU-hours": formats.number(self.gpu_hours),
            "Outcome": (self.reason or "ended").replace("_", " ") if self.ended_at else "running",
            "Node": formats.some_nodes(self.nodes),
            "Cost": formats.money(self.cost),
            "Preemptible": "yes" * self.preemptible,
            "Counted as": f"{self.charged_gpus} GPUs" if self.charged_gpus > self.gpus else "",
        }


class UsersRun(Run):
    """A run in a list of everyone's."""

    def cells(self) -> dict[str, str]:
        return {"User": self.owner, **super().cells()}
