"""Who has the GPUs, and whether they use them."""

from typing import ClassVar

from ...core.api.results import admin as admin_results
from .. import formats
from ..records import Record
from .pods import Activity
from .sharing import Waiting

MAP_LEGEND = "# held   z held, idle   ? held, use unknown   x not ours, or hidden   . free   - unavailable"
_SEAT_MARKS = {"idle": "z", "unknown": "?"}
_LONGEST_MAP = 16


class Work(Record, admin_results.Work):
    """A dev pod or a job that holds its place on nodes."""

    activity: Activity | None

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
            "Kind": f"{'preemptible ' * self.preemptible}{self.interactive or self.kind}",
            "Age": formats.between(self.started_at),
            "Nodes": ", ".join(self.nodes),
        }


class WorkPage(Record, admin_results.WorkPage):
    """A page of running pods and jobs."""

    items: list[Work]


class QueueRow(Waiting, admin_results.QueueRow):
    """A waiting request in a list of everyone's."""

    @property
    def target(self) -> str:
        """Its name in an admin's actions."""
        return f"{self.owner}/{self.name}" if self.kind == "pod" else self.id

    def cells(self) -> dict[str, str]:
        usual = {heading: cell for heading, cell in super().cells().items() if heading not in ("ID", "Kind")}
        return {"ID": self.target, "User": self.owner, **usual}


class TypeTotals(Record, admin_results.TypeTotals):
    """The GPUs of one type, counted by what holds them."""

    _fallbacks: ClassVar = {"unavailable": 0}

    def cells(self) -> dict[str, str]:
        counts = {"Total": self.total, "Free": self.free, "Held": self.held, "Idle": self.idle}
        counts |= {"Unknown": self.unknown, "Not ours": self.foreign, "Waiting": self.waiting}
        counts |= {"Unavailable": self.unavailable} if self.unavailable else {}
        return {
            "Type": self.gpu_type,
            **{key: str(count) for key, count in counts.items()},
            "Model": self.title,
        }


class IdleUser(Record, admin_results.IdleUser):
    """One user's idle GPU-hours."""

    def cells(self) -> dict[str, str]:
        return {
            "User": self.user,
            "Idle GPU-hours": formats.number(self.idle_gpu_hours),
            "GPU-hours in 7 days": formats.number(self.gpu_hours),
        }


class Summary(Record, admin_results.Summary):
    """The totals of the admin panel, and what you may do there."""

    types: list[TypeTotals]
    idle_users: list[IdleUser]


class Seat(Record, admin_results.Seat):
    """Some of a node's GPUs, and who has them."""

    def marks(self) -> str:
        return self.gpus * (_SEAT_MARKS.get(self.activity or "", "#") if self.owner else "x")

    def holder(self) -> str:
        if not self.owner:
            return "not ours" if self.kind == "foreign" else self.kind
        return f"{self.owner}/{self.name}" if self.kind == "pod" else f"{self.owner}'s {self.name}"


class NodeRow(Record, admin_results.NodeRow):
    """A GPU node, and who has its GPUs."""

    seats: list[Seat]
    _fallbacks: ClassVar = {"free": 0}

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


class NodePage(Record, admin_results.NodePage):
    """A page of GPU nodes."""

    items: list[NodeRow]


class Bar(Record, admin_results.Bar):
    """A lease, a booking or an expected run on the timeline."""

    def cells(self) -> dict[str, str]:
        return {
            "User": self.owner,
            "Name": self.name,
            "Kind": self.kind,
            "GPUs": formats.gpu_choice(self.gpu_type, self.gpus),
            "From": formats.short_time(self.start) or "unknown",
            "To": formats.short_time(self.end),
        }


class Timeline(Record, admin_results.Timeline):
    """What holds GPUs now, and what is planned."""

    bars: list[Bar]
