"""Results of the admin API and of the board."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from devpod_spawner.core.api.results import Activity, Job, Pod, Purpose, Waiting


@dataclass(kw_only=True)
class Work:
    """A dev pod or a job that holds its place on nodes."""

    id: Annotated[str, "A job's id, or `USER/POD`."]
    kind: Literal["pod", "job"]
    owner: str
    name: Annotated[str, "The pod's name or the job's id."]
    state: Literal["starting", "running", "stopping"]
    gpu_type: str | None
    gpus: Annotated[int, "On all its nodes together."]
    nodes: list[str]
    preemptible: bool
    started_at: datetime
    expires_at: datetime | None
    activity: Activity | None
    may_manage: bool
    interactive: Annotated[Purpose | None, "Set for a job that is a GPU kernel or a shell."] = None


@dataclass(kw_only=True)
class WorkPage:
    """A page of running pods and jobs."""

    total: int
    items: list[Work]


@dataclass(kw_only=True)
class QueueRow(Waiting):
    """A waiting request in a list of everyone's."""

    may_manage: bool


@dataclass(kw_only=True)
class TypeTotals:
    """The GPUs of one type, counted by what holds them."""

    gpu_type: str
    title: str
    total: int
    held: Annotated[int, "By our pods and jobs."]
    idle: Annotated[int, "The part of `held` with no person and no compute."]
    unknown: Annotated[int, "The part of `held` whose probe says nothing."]
    foreign: Annotated[int, "Held by pods that are not ours."]
    free: Annotated[int, "What a new pod or job could have. Users see the same count."]
    unavailable: Annotated[
        int, "Held by nothing, but out of service, tainted, beyond a ResourceQuota or short of CPU or memory."
    ]
    waiting: Annotated[int, "Requests, without bookings."]


@dataclass(kw_only=True)
class IdleUser:
    """One user's idle GPU-hours."""

    user: str
    idle_gpu_hours: float
    gpu_hours: float


@dataclass(kw_only=True)
class Summary:
    """The totals of the admin panel, and what you may do there."""

    types: list[TypeTotals]
    idle_users: Annotated[list[IdleUser], "Over the last 7 days, the most idle first."]
    idle_mode: Literal["cull", "report", "off"]
    idle_after_seconds: int
    covers_everyone: Annotated[bool, "False for a group lead."]
    may_manage: Annotated[bool, "Whether you may warn, stop and extend anyone else's work."]
    may_reorder: Annotated[bool, "Whether you may move a request to the front."]
    may_offboard: Annotated[bool, "Whether you may offboard anyone."]


@dataclass(kw_only=True)
class Seat:
    """Some of a node's GPUs, and who has them."""

    gpus: int
    kind: Annotated[Literal["pod", "job", "foreign", "hidden"], "`hidden`: outside your scopes."]
    owner: str | None = None
    name: str | None = None
    activity: Literal["active", "idle", "unknown"] | None = None
    expires_at: datetime | None = None


@dataclass(kw_only=True)
class NodeRow:
    """A GPU node, and who has its GPUs."""

    name: str
    gpu_type: str
    gpus: int
    in_service: bool
    free: Annotated[int, "Those that a new pod or job could have."]
    seats: list[Seat]
    note: Annotated[str | None, "Why the hub has it out of service, in words that follow its name."] = None


@dataclass(kw_only=True)
class NodePage:
    """A page of GPU nodes."""

    total: int
    items: list[NodeRow]


@dataclass(kw_only=True)
class Bar:
    """A lease, a booking, an expected run, a maintenance or a reservation on the timeline."""

    kind: Literal["lease", "job", "booking", "held", "waiting", "maintenance", "reservation"]
    owner: Annotated[str, "For a reservation, its group. Empty for a maintenance."]
    name: Annotated[str, "For those two, their reason."]
    gpu_type: str
    gpus: int
    start: Annotated[datetime | None, "Null: unknown."]
    end: datetime | None


@dataclass(kw_only=True)
class Timeline:
    """What holds GPUs now, and what is planned."""

    now: datetime
    total: int
    bars: list[Bar]


@dataclass(kw_only=True)
class Culled:
    """The pods that a cull stopped, or would stop."""

    pods: list[Work]
    gpus: Annotated[dict[str, int], "How many come back, by type."]
    spared: Annotated[list[str], "The ids that were to go and did not: they woke, or had gone."]
    dry_run: bool


@dataclass(kw_only=True)
class Offboarded:
    """How much was ended in offboarding a user."""

    user: str
    tokens: int
    keys: int
    pods: int
    jobs: int
    notes: Annotated[list[str], "What is left to do, or was left alone."]


@dataclass(kw_only=True)
class BlockedUser:
    """Someone who is kept out of the hub, or soon will be."""

    user: str
    state: Annotated[
        Literal["blocked", "deleted", "left", "sign_in_needed", "unchecked"],
        "`left`: no longer a member on GitHub. `unchecked`: let in for now, until they must sign in.",
    ]
    since: datetime
    message: str


@dataclass(kw_only=True)
class AuditEntry:
    """One action of an admin."""

    id: int
    at: datetime
    actor: str
    action: str
    user: str | None
    target: str | None
    reason: str
    detail: str | None


@dataclass(kw_only=True)
class LeftDisk:
    """A disk or a snapshot whose user was deleted."""

    claim: str
    disk: str
    owner: str
    size_bytes: int | None
    snapshot: Annotated[str | None, "Its name, if this is a snapshot of that disk."] = None


@dataclass(kw_only=True)
class Overview:
    """Everyone's pods and jobs."""

    pods: list[Pod]
    jobs: list[Job]
    left_disks: Annotated[list[LeftDisk], "Disks whose user was deleted."]
