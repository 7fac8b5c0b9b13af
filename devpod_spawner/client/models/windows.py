"""Maintenance, and reservations for groups."""

from ...core.api.results import windows as results
from .. import formats
from ..records import Record

_EFFECTS = {"stopped": "is stopped", "stays": "stays until", "delayed": "starts late"}


class Affected(Record, results.Affected):
    """A pod or a job that crosses a new maintenance or reservation."""

    def cells(self) -> dict[str, str]:
        return {
            "User": self.owner,
            "Work": f"{self.kind} {self.name}",
            "Effect": _EFFECTS.get(self.effect, self.effect),
            "When": formats.short_time(self.at) or "unknown",
        }


class Window(Record, results.Window):
    """A maintenance, or a group's reservation."""

    def cells(self) -> dict[str, str]:
        missing = f" ({self.missing_gpus} missing)" if self.missing_gpus else ""
        return {
            "ID": self.id,
            "Group": self.group or "",
            "GPUs": f"{self.gpu_type}:{self.gpus}{missing}" if self.gpus else "all" if self.group else "",
            "From": formats.short_time(self.start),
            "To": formats.short_time(self.end) or "no end",
            "Nodes": ",".join(self.nodes),
            "Reason": self.reason,
        }


class NewWindow(Window, results.NewWindow):
    """A maintenance or a reservation that was just added, and whom it affects."""

    affected: list[Affected]
