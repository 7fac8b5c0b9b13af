"""A user's view of how GPUs are shared: the queue, their limits and their notices."""

from ...core.api import results
from ...core.durations import format_duration
from .. import formats
from ..records import Record
from .queue import Place, note


class Waiting(Place, results.Waiting):
    """A dev pod or a job in the queue, or a booking."""

    def cells(self) -> dict[str, str]:
        priority = [self.priority, self.preemptible and "preemptible", self.moved and f"moved {self.moved}"]
        return {
            "ID": str(self.name) if self.kind == "pod" else self.id,
            "Kind": self.interactive or self.kind,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus, self.nodes),
            **super().cells(),
            "For": format_duration(self.duration_seconds) if self.duration_seconds else "",
            "Waited": "" if self.booked_for else formats.between(self.queued_at),
            "Priority": ", ".join(each for each in priority if each),
            "Name": "" if self.kind == "pod" else self.name or "",
            "Note": note(self.reason, self.message),
        }


class Forecast(Record, results.Forecast):
    """When a dev pod that you asked for now would start."""


class Lease(Record, results.Lease):
    """The default and the longest time on one GPU type, for pods and for jobs."""

    def cells(self) -> dict[str, str]:
        seconds = {
            "Pod default": self.default_seconds,
            "Pod at most": self.max_seconds,
            "Job default": self.job_default_seconds,
            "Job at most": self.job_max_seconds,
        }
        spans = {heading: format_duration(each) if each else "no limit" for heading, each in seconds.items()}
        return {"Lease on": self.gpu_type, **spans}


class Quota(Record, results.Quota):
    """One quota, and how much of it is used."""

    def cells(self) -> dict[str, str]:
        return {
            "Quota": self.title,
            "Used": formats.number(self.used),
            "Set aside": formats.number(self.set_aside) if self.set_aside else "",
            "Allowed": formats.number(self.allowed),
            "Shared by": self.group or "",
        }


class Limits(Record, results.Limits):
    """Your leases, quotas and rights."""

    leases: list[Lease]
    quotas: list[Quota]


class Notice(Record, results.Notice):
    """Something that the hub or an admin has told you."""

    def cells(self) -> dict[str, str]:
        return {
            "When": formats.short_time(self.at),
            "Kind": self.kind.replace("_", " "),
            "About": self.pod or self.job or "",
            "Note": formats.with_local_times(self.message),
        }
