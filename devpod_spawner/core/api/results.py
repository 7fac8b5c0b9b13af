"""What the API answers with. Fields may be added, never renamed or removed."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from devpod_spawner.core.api import disks as disk_results

PodState = Literal["queued", "starting", "running", "stopped", "failed"]
JobState = Literal["queued", "starting", "running", "succeeded", "failed", "cancelled"]
Stage = Literal["checking", "node", "disks", "image", "jupyter", "stopping"]
Disk = disk_results.Disk


class Error(BaseModel):
    message: str = Field(description="The cause and the next step, in plain words.")
    reason: str = Field(description="A stable code, such as `no_such_gpu_type`.")
    field: str | None = Field(None, description="The part of the request at fault, such as `data.0.url`.")


class Me(BaseModel):
    name: str
    admin: bool
    groups: list[str]
    token_expires_at: datetime | None
    version: str = Field(description="The hub's version of devpod-spawner.")


class Size(BaseModel):
    count: int
    cpu: float
    memory_bytes: int
    fits: bool = Field(description="Whether a pod of this size could start now.")
    can_wait: bool = Field(False, description="It does not fit now, but may be asked for, and will wait.")
    why_not: str | None = None


class Gpu(BaseModel):
    name: str
    title: str
    resource: str
    memory_gb: int | None
    total: int
    free: int
    shared: bool
    can_grow: bool = Field(description="Whether the pool can add a node.")
    sizes: list[Size]


class Image(BaseModel):
    name: str
    title: str
    image: str
    default: bool
    architectures: list[str] = Field(default_factory=list, description="Those it declares. Empty: not known.")


class Profile(BaseModel):
    """An entry of KubeSpawner's `profile_list`."""

    slug: str
    title: str
    default: bool
    options: dict[str, list[str]] = Field(description="The choices of each option.")


class ImagePolicy(BaseModel):
    allow: Literal["list", "patterns", "any"] = Field(description="What you may run beyond the list.")
    patterns: list[str]


class Activity(BaseModel):
    """What a running pod's or job's probe says."""

    state: Literal["active", "idle", "unknown"] = Field(
        description="`idle`: no person and no compute just now. `unknown` is never culled."
    )
    detail: str = Field(description="What is active, or why that is unknown, in words.")
    idle_since: datetime | None = None
    stops_at: datetime | None = Field(None, description="When it will be culled, once its user is warned.")
    exempt_until: datetime | None = None
    gpu_percent: float | None = Field(None, description="The mean over its GPUs, in the last sample.")
    gpu_memory_bytes: int | None = None
    cpu_cores: float | None = None
    history: list[float | None] = Field(
        default_factory=list,
        description="GPU use in percent over the last hours, oldest first. Null: unknown.",
    )


class Place(BaseModel):
    """Where a request that waits stands."""

    position: int | None = Field(description="From 1, among those for its GPU type. A booking has none.")
    estimated_start: datetime | None = Field(
        description="If all that is ahead runs to its end. Null: unknown."
    )
    held: bool = Field(description="No extension or priority can make that start later.")
    booked_for: datetime | None


class PodRank(BaseModel):
    """One node of a dev pod that has several."""

    rank: int
    state: Literal["starting", "running", "stopping", "lost"]
    message: str | None = Field(description="Why it is lost.")
    hostname: str = Field(description="Its name among the pod's nodes, such as `rank-1`.")
    ssh_host: str = Field(description="Its name from outside: `devpod-NAME_RANK`.")
    node: str | None
    kubernetes_name: str | None


class Pod(BaseModel):
    name: str = Field(description="`default`, or the name of a named server.")
    owner: str
    state: PodState
    stage: Stage | None = Field(None, description="What a starting or stopping pod waits for.")
    reason: str | None = Field(None, description="A stable code for why it waits, failed or stopped.")
    message: str | None = Field(None, description="The stage or the reason, in words.")
    notices: list[str] = Field(default_factory=list, description="What the user should know of this start.")
    gpu_type: str | None = None
    gpus: int = Field(0, description="On each node, as are `cpu` and `memory_bytes`.")
    nodes: int = 1
    ranks: list[PodRank] = Field(default_factory=list, description="Empty for a pod of one node.")
    profiling: bool = False
    cpu: float | None = None
    memory_bytes: int | None = None
    image: str | None = None
    node: str | None = None
    kubernetes_name: str | None = None
    started_at: datetime | None = None
    expires_at: datetime | None = None
    queue: Place | None = Field(None, description="While it is `queued`. `reason` and `message` say why.")
    activity: Activity | None = None
    last_activity: datetime | None = None
    restarts: int = 0
    url: str = Field(description="JupyterLab. Absolute, or a path on the hub's host.")
    tensorboard_url: str
    home: str = Field(description="The folder that editors open.")
    disk: str | None = Field(None, description="The workspace, while it is active and has a lasting one.")
    persist: bool = Field(True, description="False: its workspace is scratch, and is lost when it stops.")
    request: dict[str, Any] | None = Field(
        None,
        description="The options of its last accepted start, with its extensions, which `again` repeats.",
    )
    ssh_host: str = Field(description="`devpod` or `devpod-NAME`.")
    ssh_ready: bool = False
    ssh_node_port: int | None = None
    node_address: str | None = Field(None, description="Where `ssh_node_port` listens.")


class Rank(BaseModel):
    """One node of a job's latest attempt."""

    rank: int
    state: Literal["starting", "running", "succeeded", "failed", "stopped"]
    node: str | None = None
    exit_code: int | None = None
    message: str | None = None


class Attempt(BaseModel):
    """One that has ended."""

    attempt: int
    reason: str | None
    message: str | None
    exit_code: int | None
    failed_rank: int | None
    started_at: datetime | None
    finished_at: datetime
    ran_seconds: float | None = Field(None, description="From its first rank's start to its last rank's end.")


class Job(BaseModel):
    """A job, or a sweep, which is listed, awaited and cancelled as one."""

    id: str
    kind: Literal["job", "sweep"]
    name: str | None
    owner: str
    state: JobState
    exit_code: int | None = Field(description="Of the first rank to fail. A sweep's is 0 or 1.")
    reason: str | None
    message: str | None
    failed_rank: int | None
    last_lines: list[str] = Field(description="The end of the failed rank's output.")
    gpu_type: str | None
    gpus: int = Field(description="On each node.")
    nodes: int
    launcher: str
    image: str
    command: list[str]
    node: str | None = Field(description="That of rank 0.")
    ranks: list[Rank]
    attempt: int = Field(description="The latest that has begun, from 1. 0 before the first.")
    attempts: list[Attempt]
    ran_seconds: float | None = Field(None, description="The sum over `attempts`. Null for a sweep.")
    attempt_started_at: datetime | None = Field(
        None, description="Of the attempt under way, which is not in that sum."
    )
    warnings: list[str] = Field(
        default_factory=list, description="What may bear on its results: it ran again, or ran edited code."
    )
    retries: int
    requeue: bool = True
    output_dir: str | None
    snapshot: str | None
    git_commit: str | None
    git_dirty: bool
    sweep: str | None = Field(description="The sweep that this is a trial of.")
    parameters: dict[str, str]
    results: dict[str, str | float | int | bool | None] = Field(
        description="What rank 0 left in `results.json` in its output folder."
    )
    trial_counts: dict[str, int] = Field(description="A sweep's trials, by state.")
    notices: list[str] = Field(description="What the user should know of its disks.")
    priority: str | None = Field(None, description="Its priority class.")
    preemptible: bool = False
    profiling: bool = False
    time_limit_seconds: int | None = None
    expires_at: datetime | None = Field(None, description="When the attempt under way reaches the limit.")
    queue: Place | None = Field(None, description="While it is `queued`. A sweep's is its next trial's.")
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Waiting(Place):
    """A dev pod or a job in the queue, or a booking."""

    id: str = Field(description="A job's own id, or one that stands for a waiting pod.")
    kind: Literal["pod", "job"]
    name: str | None = Field(description="The pod's name, or the job's if it has one.")
    owner: str
    gpu_type: str | None
    gpus: int = Field(description="On each node.")
    nodes: int
    duration_seconds: int | None
    priority: str | None
    preemptible: bool
    moved: Literal["front", "back"] | None = Field(description="Where an admin has put it.")
    queued_at: datetime
    reason: str
    message: str
    planned_nodes: list[str] = Field(description="Where it is expected to run.")


class Forecast(BaseModel):
    """What a dev pod that you asked for now would meet."""

    starts_now: bool
    position: int | None
    estimated_start: datetime | None
    message: str | None = Field(description="Why it would wait.")


class Lease(BaseModel):
    gpu_type: str = Field(description="Or `cpu`.")
    default_seconds: int | None
    max_seconds: int | None
    job_default_seconds: int
    job_max_seconds: int


class Quota(BaseModel):
    group: str | None = Field(description="The group whose members share it. Null: your own.")
    limit: Literal["gpus", "gpus_by_type", "pod_gpus", "pods", "waiting", "weekly_gpu_hours"]
    gpu_type: str | None = None
    title: str = Field(description="What is counted, in words.")
    allowed: float
    used: float


class Limits(BaseModel):
    leases: list[Lease]
    quotas: list[Quota]
    priorities: list[str] = Field(description="The priority classes that you may ask for.")
    may_book: bool
    may_profile: bool = False
    max_pod_nodes: int = Field(1, description="The most nodes that one dev pod may have.")
    warning_seconds: list[int] = Field(description="How long before a lease ends you are warned.")


class Notice(BaseModel):
    """Something that the hub or an admin has told you."""

    id: int
    at: datetime
    kind: str = Field(description="Such as `lease_ending`, `idle_warning`, `culled`, `started`, `admin`.")
    message: str
    pod: str | None
    job: str | None


class LogRecord(BaseModel):
    """One line of a log stream. `{}` only keeps the connection alive; a whole stream ends with `end`."""

    attempt: int | None = None
    rank: int | None = None
    offset: int | None = Field(None, description="Where `data` begins in that rank's log.")
    data: str | None = Field(None, description="Base64.")
    note: str | None = Field(None, description="Says that a part of the log is not to be had, and why.")
    end: bool | None = None


class Launcher(BaseModel):
    name: str
    summary: str


class Secret(BaseModel):
    """Its value is never shown again."""

    kind: Literal["variable", "registry"]
    name: str
    updated_at: datetime


class Key(BaseModel):
    id: str = Field(description="Safe in a URL.")
    source: Literal["github", "added"]
    title: str
    type: str
    fingerprint: str = Field(description="As `ssh-keygen -l` prints it: `SHA256:…`.")
    key: str = Field(description="Type and key, with no comment.")
    added_at: datetime


class SshAccess(BaseModel):
    user: str
    host_key: str = Field(description="Type and key. The same for all of a user's pods, for good.")
    host_key_alias: str = Field(description="A name for that key in known_hosts, unique to it.")


class Ticket(BaseModel):
    url: str = Field(
        description="Where it is taken. Absolute (`http` or `https`), or a path on the hub's host."
    )
    ticket: str = Field(description="Goes in the `X-Devpod-Ticket` header.")
    expires_at: datetime


class DryRun(BaseModel):
    manifests: list[dict[str, Any]]
    warnings: list[str] = Field(
        default_factory=list, description="Why it would wait, or be refused, just now."
    )


class LoginCode(BaseModel):
    device_code: str
    user_code: str
    verification_url: str = Field(description="Absolute, or a path on the hub's host.")
    interval: float
    expires_in: int


class LoginResult(BaseModel):
    state: Literal["pending", "approved"]
    token: str | None = None
    user: str | None = None
    expires_at: datetime | None = None
    admin: bool = Field(False, description="Whether the token carries admin rights.")


class LeftDisk(BaseModel):
    claim: str
    disk: str
    owner: str
    size_bytes: int | None
    snapshot: str | None = Field(None, description="Its name, if this is a snapshot of that disk.")


class Overview(BaseModel):
    pods: list[Pod]
    jobs: list[Job]
    left_disks: list[LeftDisk] = Field(description="Disks whose user was deleted.")
