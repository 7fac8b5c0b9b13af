"""What the API answers with, declared once for the hub, openapi.json and the client.

Fields may be added, never renamed or removed. Give a new one a default, which the client uses with an
older hub. The text in `Annotated` is a field's description in openapi.json.

The client imports this package, so it keeps to the standard library of Python 3.10.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal

PodState = Literal["queued", "starting", "running", "stopped", "failed"]
JobState = Literal["queued", "starting", "running", "succeeded", "failed", "cancelled"]
Purpose = Literal["kernel", "shell"]
Stage = Literal["checking", "node", "disks", "image", "jupyter", "stopping"]


@dataclass(kw_only=True)
class Error:
    """Why a request was refused."""

    message: Annotated[str, "The cause and the next step, in plain words."]
    reason: Annotated[str, "A stable code, such as `no_such_gpu_type`."]
    field: Annotated[str | None, "The part of the request at fault, such as `data.0.url`."] = None


@dataclass(kw_only=True)
class Me:
    """The caller."""

    name: str
    admin: bool
    groups: list[str]
    token_expires_at: datetime | None
    version: Annotated[str, "The hub's version of devpod-spawner."]


@dataclass(kw_only=True)
class Size:
    """A number of GPUs that one pod can have, with its CPU and memory."""

    count: int
    cpu: float
    memory_bytes: int
    fits: Annotated[bool, "Whether a pod of this size could start now."]
    can_wait: Annotated[bool, "It does not fit now, but may be asked for, and will wait."] = False
    over_quota: Annotated[bool, "Your quota never allows it. A preemptible job may have it."] = False
    why_not: str | None = None


@dataclass(kw_only=True)
class Gpu:
    """A GPU type, and how many are free."""

    name: str
    title: str
    resource: str
    memory_gb: int | None
    total: int
    free: int
    shared: bool
    can_grow: Annotated[bool, "Whether the pool can add a node."]
    sizes: list[Size]


@dataclass(kw_only=True)
class Image:
    """An image on the operator's list."""

    name: str
    title: str
    image: str
    default: bool
    architectures: Annotated[list[str], "Those it declares. Empty: not known."] = field(default_factory=list)


@dataclass(kw_only=True)
class Profile:
    """An entry of KubeSpawner's `profile_list`."""

    slug: str
    title: str
    default: bool
    options: Annotated[dict[str, list[str]], "The choices of each option."]


@dataclass(kw_only=True)
class ImagePolicy:
    """Which images you may run."""

    allow: Annotated[Literal["list", "patterns", "any"], "What you may run beyond the list."]
    patterns: list[str]


@dataclass(kw_only=True)
class Activity:
    """What a running pod's or job's probe says."""

    state: Annotated[
        Literal["active", "idle", "unknown"],
        "`idle`: no person and no compute just now. `unknown` is never culled.",
    ]
    detail: Annotated[str, "What is active, or why that is unknown, in words."]
    idle_since: datetime | None = None
    stops_at: Annotated[datetime | None, "When it will be culled, once its user is warned."] = None
    exempt_until: datetime | None = None
    gpu_percent: Annotated[float | None, "The mean over its GPUs, in the last sample."] = None
    gpu_memory_bytes: int | None = None
    cpu_cores: float | None = None
    history: Annotated[
        list[float | None],
        "GPU use in percent, oldest first: 48 means of ten samples, or 4 hours by default. Null: unknown.",
    ] = field(default_factory=list)


@dataclass(kw_only=True)
class Outlook:
    """When a waiting request is likely to start, and by when."""

    likely_start: Annotated[
        datetime | None, "Going by past run times. Null for a booking, a preemptible job or an unknown start."
    ] = None
    likely_from: Annotated[
        datetime | None, "At least four starts in five are from here to `likely_until`."
    ] = None
    likely_until: datetime | None = None
    latest_start: Annotated[
        datetime | None, "What to count on: the first `estimated_start`, or the present one if later or held."
    ] = None


@dataclass(kw_only=True)
class Place(Outlook):
    """A waiting request's place in the queue."""

    position: Annotated[int | None, "From 1, among those for its GPU type. A booking has none."]
    estimated_start: Annotated[datetime | None, "If all that is ahead runs to its end. Null: unknown."]
    held: Annotated[bool, "No extension or priority can make that start later."]
    booked_for: datetime | None


@dataclass(kw_only=True)
class PodRank:
    """One node of a dev pod that has several."""

    rank: int
    state: Literal["starting", "running", "stopping", "lost"]
    message: Annotated[str | None, "Why it is lost."]
    hostname: Annotated[str, "Its name among the pod's nodes, such as `rank-1`."]
    ssh_host: Annotated[str, "Its name from outside: `devpod-NAME_RANK`."]
    node: str | None
    kubernetes_name: str | None


@dataclass(kw_only=True)
class Program:
    """Something that runs in a dev pod, and ends with it."""

    id: str
    kind: Annotated[Literal["kernel", "command", "job", "unknown"], "`unknown`: the pod does not say."]
    title: Annotated[str, "A notebook's name, or a command line."]
    busy: bool
    agreed: Annotated[bool, "Its user has said that it may be ended while it is busy."] = False


@dataclass(kw_only=True)
class Resize:
    """A dev pod's change of size."""

    state: Annotated[
        Literal["preview", "waiting", "blocked", "warning", "stopping", "starting", "done", "failed"],
        "`blocked`: its turn has come, and a program is busy. `preview` is a dry run's.",
    ]
    message: Annotated[str, "Where it stands, in words."]
    gpu_type: Annotated[str | None, "This and the next four are the new size."]
    gpus: int
    nodes: int
    cpu: float | None
    memory_bytes: int | None
    expires_at: Annotated[datetime | None, "The lease's end, where the pod keeps it."] = None
    duration_seconds: Annotated[int | None, "The new lease, where it gets one."] = None
    queue: Annotated[Place | None, "While it must wait for its turn."] = None
    stops_at: Annotated[datetime | None, "When the warning is over."] = None
    programs: Annotated[list[Program], "What will end."] = field(default_factory=list)


@dataclass(kw_only=True)
class Pod:
    """A dev pod, in any state."""

    name: Annotated[str, "`default`, or the name of a named server."]
    owner: str
    state: PodState
    stage: Annotated[Stage | None, "What a starting or stopping pod waits for."] = None
    reason: Annotated[
        str | None,
        "A stable code. While it waits, as in `Waiting`. After a stop: `stopped`, `cancelled`, `expired`, `idle`, "
        "`resized`, `maintenance`, `evicted`, `deleted`, `stopped_by_admin`, `culled_by_admin` or `offboarded`. "
        "After a failure: that of a refusal, or one such as `image_not_found`, `cannot_start`, `mount_failed`, "
        "`unschedulable`, `cannot_grow` or `start_timeout`. While it runs: `jupyter_config_skipped`, "
        "`jupyter_failing` or `jupyter_frozen`.",
    ] = None
    message: Annotated[str | None, "The stage or the reason, in words."] = None
    notices: Annotated[list[str], "What the user should know of this start."] = field(default_factory=list)
    gpu_type: str | None = None
    gpus: Annotated[int, "On each node, as are `cpu` and `memory_bytes`."] = 0
    nodes: int = 1
    ranks: Annotated[list[PodRank], "Empty for a pod of one node."] = field(default_factory=list)
    profiling: bool = False
    cpu: float | None = None
    memory_bytes: int | None = None
    image: str | None = None
    node: str | None = None
    kubernetes_name: str | None = None
    started_at: datetime | None = None
    expires_at: datetime | None = None
    queue: Annotated[Place | None, "While it is `queued`. `reason` and `message` say why."] = None
    resize: Annotated[Resize | None, "One that waits, is under way or has just ended."] = None
    activity: Activity | None = None
    last_activity: datetime | None = None
    restarts: int = 0
    url: Annotated[str, "JupyterLab. Absolute, or a path on the hub's host."]
    tensorboard_url: str
    home: Annotated[str, "The folder that editors open."]
    disk: Annotated[str | None, "The workspace, while it is active and has a lasting one."] = None
    persist: Annotated[bool, "False: its workspace is scratch, and is lost when it stops."] = True
    request: Annotated[
        dict[str, Any] | None,
        "The options of its last accepted start, with its extensions, which `again` repeats.",
    ] = None
    ssh_host: Annotated[str, "`devpod` or `devpod-NAME`."]
    ssh_ready: bool = False
    ssh_node_port: int | None = None
    node_address: Annotated[str | None, "Where `ssh_node_port` listens."] = None


@dataclass(kw_only=True)
class Rank:
    """One node of a job's latest attempt."""

    rank: int
    state: Literal["starting", "running", "succeeded", "failed", "stopped"]
    node: str | None = None
    exit_code: int | None = None
    message: str | None = None


@dataclass(kw_only=True)
class Attempt:
    """An attempt of a job that has ended."""

    attempt: int
    reason: Annotated[
        str | None,
        "As a job's. Also `unplaced` if it did not get all its nodes, or `unknown` if a restore lost its record.",
    ]
    message: str | None
    exit_code: int | None
    failed_rank: int | None
    started_at: datetime | None
    finished_at: datetime
    ran_seconds: Annotated[float | None, "From its first rank's start to its last rank's end."] = None
    nodes: Annotated[list[str], "Where its ranks were, in their order."] = field(default_factory=list)
    failed_node: Annotated[str | None, "That of `failed_rank`."] = None


@dataclass(kw_only=True)
class Step:
    """One step of a pipeline."""

    name: str
    job: Annotated[str, "The id of its job or sweep."]
    state: JobState
    reason: str | None
    after: Annotated[list[str], "The names of steps, and the ids of other jobs, that must succeed first."]
    after_any: Annotated[list[str], "Those that must only have ended."]
    reused: Annotated[bool, "It is of an earlier run of the pipeline, and was not repeated."]
    stage: Literal["stopping"] | None = None


@dataclass(kw_only=True)
class Job:
    """A job, or a sweep or a pipeline, which is listed, awaited and cancelled as one."""

    id: str
    kind: Literal["job", "sweep", "pipeline"]
    name: str | None
    owner: str
    state: JobState
    stage: Annotated[Literal["stopping"] | None, "Set from a cancel or a failure until its ranks end."] = None
    exit_code: Annotated[int | None, "Of the first rank to fail. A sweep's is 0 or 1."]
    reason: Annotated[
        str | None,
        "A stable code. While it waits, as in `Waiting`. After a failure: `exit_code`, `out_of_memory`, "
        "`time_limit`, `node_lost`, `preempted`, `maintenance`, `evicted`, `deleted` (someone deleted its pod), "
        "`peer_missing` (a rank never started), `image_not_found`, `cannot_start`, `mount_failed`, `start_timeout`, "
        "`environment_failed`, `collection_failed` (outputs were not copied off scratch), a sweep's "
        "`trials_failed` or a pipeline's `step_failed`. After a cancel: `cancelled` or `dependency_failed`.",
    ]
    message: str | None
    failed_rank: int | None
    last_lines: Annotated[list[str], "The end of the failed rank's output."]
    gpu_type: str | None
    gpus: Annotated[int, "On each node."]
    nodes: int
    launcher: str
    image: str
    command: list[str]
    node: Annotated[str | None, "That of rank 0."]
    ranks: list[Rank]
    attempt: Annotated[int, "The latest that has begun, from 1. 0 before the first."]
    attempts: list[Attempt]
    ran_seconds: Annotated[float | None, "The sum over `attempts`. Null for a sweep."] = None
    attempt_started_at: Annotated[datetime | None, "Of the attempt under way, which is not in that sum."] = (
        None
    )
    warnings: Annotated[list[str], "What may bear on its results: it ran again, or ran edited code."] = field(
        default_factory=list
    )
    retries: int
    requeue: bool = True
    requeues: Annotated[int, "How often it may be queued again at its time limit."] = 0
    requeued: Annotated[int, "How often it was."] = 0
    after: Annotated[list[str], "The ids of the jobs that must succeed first."] = field(default_factory=list)
    after_any: Annotated[list[str], "Those that must only have ended."] = field(default_factory=list)
    pipeline: Annotated[str | None, "The pipeline that it is part of. `name` is then its step's."] = None
    steps: Annotated[list[Step], "A pipeline's, in order."] = field(default_factory=list)
    best: Annotated[str | None, "What makes a sweep's best trial, such as `min:loss`."] = None
    best_trial: Annotated[str | None, "That trial's id, once the sweep has ended."] = None
    rerun_of: str | None = None
    output_id: Annotated[str | None, "The id that its output folder is named after, if not its own."] = None
    output_dir: str | None
    snapshot: str | None
    git_commit: str | None
    git_dirty: bool
    sweep: Annotated[str | None, "The sweep that this is a trial of."]
    parameters: dict[str, str]
    results: Annotated[
        dict[str, str | float | int | bool | None],
        "What rank 0 left in `results.json` in its output folder. Nested values are named like `eval.loss`, "
        "`NaN` and `Infinity` are text, and lists are left out.",
    ]
    trial_counts: Annotated[dict[str, int], "A sweep's trials, by state."]
    notices: Annotated[list[str], "What the user should know of its disks, or of a maintenance ahead."]
    priority: Annotated[str | None, "Its priority class."] = None
    preemptible: bool = False
    profiling: bool = False
    interactive: Annotated[Purpose | None, "Set for a GPU kernel or a shell."] = None
    pod: Annotated[str | None, "The dev pod that an interactive job goes with."] = None
    address: Annotated[str | None, "Where that pod reaches it."] = None
    activity: Annotated[Activity | None, "Of an interactive job that runs."] = None
    time_limit_seconds: Annotated[int | None, "With `min_time`, what it got once it has started."] = None
    asked_time_seconds: Annotated[int | None, "The limit that it asked for, if it got less."] = None
    min_time_seconds: Annotated[int | None, "The least time that it takes to start sooner."] = None
    gpu_choices: Annotated[
        list[str],
        "If it named several types, each as `h100:2`. `gpu_type` is settled once it has `ranks` or `attempts`.",
    ] = field(default_factory=list)
    expires_at: Annotated[datetime | None, "When the attempt under way reaches the limit."] = None
    queue: Annotated[Place | None, "While it is `queued`. A sweep's is its next trial's."] = None
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


@dataclass(kw_only=True)
class Waiting(Place):
    """A dev pod or a job in the queue, or a booking."""

    id: Annotated[str, "A job's own id, or one that stands for a waiting pod."]
    kind: Literal["pod", "job"]
    name: Annotated[str | None, "The pod's name, or the job's if it has one."]
    owner: str
    gpu_type: str | None
    gpus: Annotated[int, "On each node."]
    nodes: int
    duration_seconds: int | None
    priority: str | None
    preemptible: bool
    moved: Annotated[Literal["front", "back"] | None, "Where an admin has put it."]
    queued_at: datetime
    reason: Annotated[str, "A stable code, such as `no_free_gpus`. The page docs/queue.md lists them."]
    message: str
    planned_nodes: Annotated[list[str], "Where it is expected to run."]
    interactive: Annotated[Purpose | None, "Set for a job that is a GPU kernel or a shell."] = None


@dataclass(kw_only=True)
class Forecast(Outlook):
    """When a dev pod that you asked for now would start."""

    starts_now: bool
    position: int | None
    estimated_start: datetime | None
    message: Annotated[str | None, "Why it would wait."]


@dataclass(kw_only=True)
class Lease:
    """The default and the longest time on one GPU type, for pods and for jobs."""

    gpu_type: Annotated[str, "Or `cpu`."]
    default_seconds: int | None
    max_seconds: int | None
    job_default_seconds: int
    job_max_seconds: int


@dataclass(kw_only=True)
class Extension:
    """The most time that could be added to a pod or a job now."""

    most_seconds: int
    reason: Annotated[
        str, "What prevents more: `lease_too_long`, `weekly_budget`, `long_work` or `would_delay`."
    ]
    message: str


@dataclass(kw_only=True)
class Quota:
    """One quota, and how much of it is used."""

    group: Annotated[str | None, "The group whose members share it. Null: your own."]
    limit: Literal["gpus", "gpus_by_type", "pod_gpus", "pods", "waiting", "weekly_gpu_hours"]
    gpu_type: str | None = None
    title: Annotated[str, "What is counted, in words."]
    allowed: float
    used: float
    set_aside: Annotated[
        float, "Of a budget: what leases, bookings and held starts may yet use this week."
    ] = 0


@dataclass(kw_only=True)
class Limits:
    """Your leases, quotas and rights."""

    leases: list[Lease]
    quotas: list[Quota]
    priorities: Annotated[list[str], "The priority classes that you may ask for."]
    may_book: bool
    may_profile: bool = False
    max_pod_nodes: Annotated[int, "The most nodes that one dev pod may have."] = 1
    warning_seconds: Annotated[list[int], "How long before a lease ends you are warned."]


@dataclass(kw_only=True)
class Notice:
    """Something that the hub or an admin has told you."""

    id: int
    at: datetime
    kind: Annotated[
        str,
        "Of a pod or a job: `lease_ending`, `expired`, `idle_warning`, `culled`, `started`, `start_failed`, "
        "`evicted`, `node_lost`, `preempted`, `requeued`, `code_edited` or `maintenance`. Of a resize: "
        "`resize_warning`, `resize_blocked`, `resized`, `resize_failed` or `resize_ended`. Others: "
        "`disk_nearly_full`, `disk_copy_failed`, `shared`, `reservation`, `admin`, and `not_sent` when one of your "
        "addresses took no notice for a day.",
    ]
    message: str
    pod: str | None
    job: str | None


@dataclass(kw_only=True)
class LogRecord:
    """One line of a log stream. `{}` only keeps the connection alive; a whole stream ends with `end`."""

    attempt: int | None = None
    rank: int | None = None
    offset: Annotated[int | None, "Where `data` begins in that rank's log."] = None
    data: Annotated[str | None, "Base64."] = None
    note: Annotated[str | None, "Says that a part of the log is not to be had, and why."] = None
    end: bool | None = None


@dataclass(kw_only=True)
class Launcher:
    """A way to start a job's processes, such as torchrun."""

    name: str
    summary: str


@dataclass(kw_only=True)
class Secret:
    """A variable or a registry login. Its value is never shown again."""

    kind: Literal["variable", "registry"]
    name: str
    updated_at: datetime


@dataclass(kw_only=True)
class Key:
    """An SSH public key."""

    id: Annotated[str, "Safe in a URL."]
    source: Literal["github", "added"]
    title: str
    type: str
    fingerprint: Annotated[str, "As `ssh-keygen -l` prints it: `SHA256:…`."]
    key: Annotated[str, "Type and key, with no comment."]
    added_at: datetime


@dataclass(kw_only=True)
class SshAccess:
    """What ssh needs to know of your pods."""

    user: str
    host_key: Annotated[str, "Type and key. The same for all of a user's pods, for good."]
    host_key_alias: Annotated[str, "A name for that key in known_hosts, unique to it."]


@dataclass(kw_only=True)
class Ticket:
    """A short-lived pass for connecting to one pod."""

    url: Annotated[str, "Where it is taken. Absolute (`http` or `https`), or a path on the hub's host."]
    ticket: Annotated[str, "Goes in the `X-Devpod-Ticket` header."]
    expires_at: datetime


@dataclass(kw_only=True)
class DryRun:
    """The Kubernetes objects that a request would create."""

    manifests: list[dict[str, Any]]
    warnings: Annotated[list[str], "Why it would wait, or be refused, just now."] = field(
        default_factory=list
    )


@dataclass(kw_only=True)
class LoginCode:
    """A login that waits for approval in a browser."""

    device_code: str
    user_code: str
    verification_url: Annotated[str, "Absolute, or a path on the hub's host."]
    interval: float
    expires_in: int


@dataclass(kw_only=True)
class LoginResult:
    """The state of such a login, with the token once it is approved."""

    state: Literal["pending", "approved"]
    token: str | None = None
    user: str | None = None
    expires_at: datetime | None = None
    admin: Annotated[bool, "Whether the token carries admin rights."] = False
