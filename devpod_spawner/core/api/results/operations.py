"""Results of an operator's daily work: bad nodes, changed quotas, announcements, and why a job failed.

The first three are also stored as they are, so a new field needs a default.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from devpod_spawner.core.api.results import JobState

QuotaScope = Literal["user", "members", "group", "default"]
QuotaLimit = Literal["gpus", "gpus_by_type", "pod_gpus", "pods", "waiting", "weekly_gpu_hours", "storage"]


@dataclass(kw_only=True)
class BadNode:
    """A node that an admin has taken out, or that the hub has flagged."""

    name: str
    out: Annotated[str | None, "Why it was taken out. Null: it still takes work."] = None
    by: Annotated[str | None, "Who took it out."] = None
    flag: Annotated[str | None, "Why the hub suspects it."] = None
    since: datetime


@dataclass(kw_only=True)
class QuotaChange:
    """One limit that an admin has set on top of `DevPod.quotas`."""

    scope: Annotated[
        QuotaScope, "One user, each of a group's members, a group together, or everyone's default."
    ]
    name: Annotated[str | None, "The user or the group."]
    limit: QuotaLimit
    gpu_type: Annotated[str | None, "For `gpus_by_type`."]
    allowed: Annotated[float, "For `storage`, in bytes."]
    in_settings: Annotated[float | None, "What the settings have in its place, if anything."] = None
    until: Annotated[datetime | None, "Null: until it is removed."]
    by: str
    reason: str


@dataclass(kw_only=True)
class Announcement:
    """A message from the admins to everyone."""

    id: str
    message: Annotated[str, "Plain text, on one line."]
    at: datetime
    until: datetime


@dataclass(kw_only=True)
class JobEvent:
    """A change of a job's state, or one of Kubernetes' events about its pods."""

    at: datetime
    state: Annotated[JobState | None, "The new state. Null for an event."] = None
    reason: str | None = None
    message: Annotated[str | None, "What Kubernetes said."] = None
    node: str | None = None


@dataclass(kw_only=True)
class InspectedAttempt:
    """One launch of a job that has ended."""

    attempt: Annotated[int | None, "Null if its command never began."]
    finished_at: datetime
    nodes: list[str]
    failed_node: str | None
    failed_rank: int | None
    exit_code: int | None
    reason: str | None
    cause: str | None


@dataclass(kw_only=True)
class JobPart:
    """A job's preparation, a sweep's trial or a pipeline's step, which can be inspected in turn."""

    id: str
    state: JobState
    reason: str | None


@dataclass(kw_only=True)
class InspectedJob:
    """What an admin may know of anyone's job. It has nothing of its command, variables, code or output."""

    id: str
    kind: Literal["job", "sweep", "pipeline"]
    owner: str
    state: JobState
    reason: str | None
    cause: Annotated[str | None, "Why it ended or waits, in words."]
    exit_code: int | None
    gpu_type: str | None
    gpus: Annotated[int, "On each node."]
    image: str
    nodes: Annotated[list[str], "Those of its latest launch."]
    attempts: list[InspectedAttempt]
    events: Annotated[list[JobEvent], "The last 100, oldest first."]
    parts: Annotated[list[JobPart], "Up to 50 that have not succeeded, the failed first."]
