"""A dev pod, and what its probe says."""

from ...core.api import results
from .. import formats
from ..records import Record
from .queue import NO_PLACE, Place, note


class Activity(Record, results.Activity):
    """Whether a running pod or job is in use."""

    def summary(self) -> str:
        state = f"idle {formats.between(self.idle_since)}".strip() if self.state == "idle" else self.state
        if self.stops_at:
            return f"{state}, stops in {formats.until(self.stops_at)}"
        return f"{state}, exempt {formats.until(self.exempt_until)}" if self.exempt_until else state


class PodRank(Record, results.PodRank):
    """One node of a pod that has several."""


class Program(Record, results.Program):
    """Something that runs in a pod, and ends with it."""

    def cells(self) -> dict[str, str]:
        state = "busy, may be ended" if self.busy and self.agreed else "busy" if self.busy else "idle"
        return {"Program": self.title, "Kind": self.kind, "State": state}


class Resize(Record, results.Resize):
    """A pod's change of size."""

    queue: Place | None
    programs: list[Program]

    @property
    def active(self) -> bool:
        """Whether it waits or is under way."""
        return self.state not in ("preview", "done", "failed")

    @property
    def in_the_way(self) -> list[Program]:
        """The busy programs that it would wait for."""
        return [each for each in self.programs if each.busy and not each.agreed]


class Pod(Record, results.Pod):
    """A dev pod, in any state."""

    queue: Place | None
    resize: Resize | None
    activity: Activity | None
    ranks: list[PodRank]

    @property
    def active(self) -> bool:
        """Whether it is waiting, starting, running or still stopping."""
        return self.state not in ("stopped", "failed")

    @property
    def workspace(self) -> str:
        """The workspace in words, or nothing for the usual one."""
        if not self.persist:
            return "a scratch workspace"
        return "" if self.disk in (None, "workspace") else f"the disk {self.disk}"

    @property
    def lost_by_stopping(self) -> str:
        """A warning of what a stop would lose for good, beyond running programs. Empty if nothing."""
        if self.queue:
            booked = self.queue.booked_for
            return (
                f"Pod {self.name} will lose its booking for {formats.local_time(booked)}." if booked else ""
            )
        if self.persist or not self.active or self.stage == "stopping":
            return ""
        return f"Pod {self.name} has a scratch workspace: all that is in {self.home} will be lost."

    def cells(self) -> dict[str, str]:
        why_unknown = self.activity.detail if self.activity and self.activity.state == "unknown" else None
        lost = " ".join(f"Rank {each.rank} is lost. {each.message}" for each in self.ranks if each.message)
        resizing = self.resize.message if self.resize and self.resize.active else None
        return {
            "Name": self.name,
            "State": "stopping" if self.stage == "stopping" else self.state,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus, self.nodes) if self.active else "",
            "Time left": formats.until(self.expires_at) if self.active else "",
            "Activity": self.activity.summary() if self.activity else "",
            **(self.queue.cells() if self.queue else NO_PLACE),
            "Disk": self.workspace and (self.disk or "scratch"),
            "Age": formats.between(self.started_at) if self.active else "",
            "SSH host": self.ssh_host,
            "Note": note(self.reason, self.message or resizing or lost or why_unknown),
            "Image": self.image or "",
            "Node port": f"{self.node_address}:{self.ssh_node_port}" if self.ssh_node_port else "",
            "Restarts": str(self.restarts or ""),
        }
