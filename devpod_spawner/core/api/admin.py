"""What the admin API takes and gives. Fields may be added, never renamed or removed."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from devpod_spawner.core.api.requests import Query, Request, Short
from devpod_spawner.core.api.results import Activity, Waiting

Reason = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$"
    ),
]


class Act(Request):
    reason: Reason = Field(description="Goes to the user and the audit log.")


class Extend(Act):
    by: Short = Field(description="A duration, such as `2h`.")


class Exempt(Act):
    duration: Short | None = Field(description="How long it is not culled. Null ends the exemption.")


class Move(Act):
    to: Literal["front", "back", "normal"]


class Cull(Request):
    idle_for: Short | None = Field(None, description="Default: `idle.after`.")
    dry_run: bool = Field(False, description="Say who would go, and stop nobody.")
    only: list[Short] | None = Field(
        None, max_length=10_000, description="The ids from a preview. Those that have woken since are spared."
    )
    reason: Reason | None = Field(None, description="Needed unless `dry_run` is set.")


class RemoveDisk(Query):
    reason: Reason | None = Field(None, description="Goes to the audit log.")


class ListWork(Query):
    search: Short | None = Field(None, description="Part of the user, the name or the node.")
    kind: Literal["pod", "job"] | None = None
    gpu_type: Short | None = None
    activity: Literal["active", "idle", "unknown"] | None = None
    sort: Literal["owner", "name", "gpus", "use", "idle", "left", "started"] = "gpus"
    descending: bool = True
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=10_000)


class ListNodes(Query):
    search: Short | None = Field(None, description="Part of the node's name, or of a user on it.")
    gpu_type: Short | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=10_000)


class ReadTimeline(Query):
    hours: int = Field(48, ge=1, le=24 * 366)
    gpu_type: Short | None = None
    limit: int = Field(200, ge=1, le=10_000)


class ListAllQueue(Query):
    gpu_type: Short | None = None
    offset: int = Field(0, ge=0)
    limit: int = Field(200, ge=1, le=10_000)


class ReadAudit(Query):
    user: Short | None = None
    before: int | None = Field(
        None, ge=1, lt=2**31, description="Only entries older than the one with this id."
    )
    limit: int = Field(100, ge=1, le=10_000)


class Work(BaseModel):
    """A dev pod or a job that holds its place on nodes."""

    id: str = Field(description="A job's id, or `USER/POD`.")
    kind: Literal["pod", "job"]
    owner: str
    name: str = Field(description="The pod's name or the job's id.")
    state: Literal["starting", "running", "stopping"]
    gpu_type: str | None
    gpus: int = Field(description="On all its nodes together.")
    nodes: list[str]
    preemptible: bool
    started_at: datetime
    expires_at: datetime | None
    activity: Activity | None
    may_manage: bool


class WorkPage(BaseModel):
    total: int
    items: list[Work]


class QueueRow(Waiting):
    may_manage: bool


class TypeTotals(BaseModel):
    gpu_type: str
    title: str
    total: int
    held: int = Field(description="By our pods and jobs.")
    idle: int = Field(description="The part of `held` with no person and no compute.")
    unknown: int = Field(description="The part of `held` whose probe says nothing.")
    foreign: int = Field(description="Held by pods that are not ours.")
    free: int = Field(description="What a new pod or job could have. Users see the same count.")
    unavailable: int = Field(
        description="Held by nothing, but out of service, tainted, beyond a ResourceQuota or short of CPU or memory."
    )
    waiting: int = Field(description="Requests, without bookings.")


class IdleUser(BaseModel):
    user: str
    idle_gpu_hours: float
    gpu_hours: float


class Summary(BaseModel):
    types: list[TypeTotals]
    idle_users: list[IdleUser] = Field(description="Over the last 7 days, the most idle first.")
    idle_mode: Literal["cull", "report", "off"]
    idle_after_seconds: int
    covers_everyone: bool = Field(description="False for a group lead.")
    may_manage: bool = Field(description="Whether you may warn, stop and extend anyone else's work.")
    may_reorder: bool = Field(description="Whether you may move a request to the front.")
    may_offboard: bool = Field(description="Whether you may offboard anyone.")


class Seat(BaseModel):
    """Some of a node's GPUs, and who has them."""

    gpus: int
    kind: Literal["pod", "job", "foreign", "hidden"] = Field(description="`hidden`: outside your scopes.")
    owner: str | None = None
    name: str | None = None
    activity: Literal["active", "idle", "unknown"] | None = None
    expires_at: datetime | None = None


class NodeRow(BaseModel):
    name: str
    gpu_type: str
    gpus: int
    in_service: bool
    free: int = Field(description="Those that a new pod or job could have.")
    seats: list[Seat]


class NodePage(BaseModel):
    total: int
    items: list[NodeRow]


class Bar(BaseModel):
    kind: Literal["lease", "job", "booking", "held", "waiting"]
    owner: str
    name: str
    gpu_type: str
    gpus: int
    start: datetime | None = Field(description="Null: unknown.")
    end: datetime | None


class Timeline(BaseModel):
    now: datetime
    total: int
    bars: list[Bar]


class Culled(BaseModel):
    pods: list[Work]
    gpus: dict[str, int] = Field(description="How many come back, by type.")
    spared: list[str] = Field(description="The ids that were to go and did not: they woke, or had gone.")
    dry_run: bool


class Offboarded(BaseModel):
    user: str
    tokens: int
    keys: int
    pods: int
    jobs: int
    notes: list[str] = Field(description="What is left to do, or was left alone.")


class BlockedUser(BaseModel):
    """Someone who is kept out of the hub, or soon will be."""

    user: str
    state: Literal["blocked", "deleted", "left", "sign_in_needed", "unchecked"] = Field(
        description="`left`: no longer a member on GitHub. `unchecked`: let in for now, until they must sign in."
    )
    since: datetime
    message: str


class AuditEntry(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    user: str | None
    target: str | None
    reason: str
    detail: str | None
