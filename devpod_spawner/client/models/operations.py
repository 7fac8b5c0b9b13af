"""Bad nodes, changed quotas, announcements, and what an admin sees of a job."""

from ...core.api.results import operations as results
from .. import formats
from ..records import Record

_SCOPES = {"user": "{}", "members": "each of {}", "group": "{} together", "default": "everyone's default"}


class BadNode(Record, results.BadNode):
    """A node that is out, or flagged."""

    def cells(self) -> dict[str, str]:
        return {
            "Node": self.name,
            "State": "out" if self.out else "flagged",
            "Since": formats.short_time(self.since),
            "By": self.by or "",
            "Why": f"{self.out} ({self.flag})" if self.out and self.flag else self.out or self.flag or "",
        }


class QuotaChange(Record, results.QuotaChange):
    """One limit that an admin has set on top of the settings."""

    def cells(self) -> dict[str, str]:
        return {
            "For": _SCOPES[self.scope].format(self.name),
            "Limit": f"gpus {self.gpu_type}" if self.gpu_type else self.limit.replace("_", "-"),
            "Allowed": self._amount(self.allowed),
            "In settings": "-" if self.in_settings is None else self._amount(self.in_settings),
            "Until": formats.short_time(self.until) if self.until else "removed",
            "By": self.by,
            "Reason": self.reason,
        }

    def _amount(self, value: float) -> str:
        return formats.size(int(value)) if self.limit == "storage" else f"{value:,.10g}"


class Announcement(Record, results.Announcement):
    """A message from the admins to everyone."""

    def cells(self) -> dict[str, str]:
        return {"ID": self.id, "Until": formats.short_time(self.until), "Message": self.message}


class JobEvent(Record, results.JobEvent):
    """A change of a job's state, or one of Kubernetes' events about its pods."""

    def cells(self) -> dict[str, str]:
        return {
            "When": f"{self.at.astimezone():%b %d %H:%M:%S}",
            "State": self.state or "",
            "Node": self.node or "",
            "What": ": ".join(filter(None, [self.reason, self.message])),
        }


class InspectedAttempt(Record, results.InspectedAttempt):
    """One launch of a job that has ended."""

    def cells(self) -> dict[str, str]:
        return {
            "Attempt": str(self.attempt or "no start"),
            "Ended": formats.short_time(self.finished_at),
            "Nodes": formats.some_nodes(self.nodes),
            "Failed on": self.failed_node or "",
            "Exit": "" if self.exit_code is None else str(self.exit_code),
            "Why": self.cause or self.reason or "",
        }


class JobPart(Record, results.JobPart):
    """A preparation, a trial or a step."""

    def cells(self) -> dict[str, str]:
        return {"Part": self.id, "State": self.state, "Why": (self.reason or "").replace("_", " ")}


class InspectedJob(Record, results.InspectedJob):
    """What an admin may know of anyone's job."""

    attempts: list[InspectedAttempt]
    events: list[JobEvent]
    parts: list[JobPart]

    def summary(self) -> list[str]:
        why = f" ({self.reason.replace('_', ' ')})" if self.reason else ""
        where = f" on {formats.some_nodes(self.nodes)}" if self.nodes else ""
        return [
            f"{self.owner}'s {self.kind} {self.id}: {self.state}{why}. {self.cause or ''}".strip(),
            f"{formats.gpu_choice(self.gpu_type, self.gpus)}{where}, with the image {self.image}",
        ]
