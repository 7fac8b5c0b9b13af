"""What was asked, what was broken and what was seen, as plain values. Times are in seconds since 1970."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from devpod_spawner.core import names
from devpod_spawner.core.containers import SIDECAR, main_container
from devpod_spawner.core.objects import (
    Obj,
    allocation_key,
    annotations_of,
    chosen_nodes,
    condition,
    container_status,
    labels_of,
)
from devpod_spawner.core.pods.diagnosis import main_status
from devpod_spawner.core.units import amount

Answer = Literal["accepted", "refused", "unknown"]
"""After a 5xx, or no answer, the request may have been carried out or not."""

ACTIVE = ("queued", "starting", "running")
IDLE_POD = "idle"
"""Every pod of another name keeps its GPU busy."""
LEASE_MARK = "example.com/asked-for"
"""Each start of a user asks for another lease, which this annotation shows. So a pod tells whose it is."""
POD_UID = "CHAOS_POD_UID"
"""The variable by which a session or a cell tells which pod it is in."""


@dataclass
class Start:
    """A user's request for a dev pod, and what they did to it later."""

    user: str
    pod: str
    lease: str
    answer: Answer = "unknown"
    nodes: int = 1
    stop: Answer = "refused"
    """The best that any stop has got since."""
    extended: int = 0
    perhaps_extended: int = 0
    resizes: list[tuple[int, Answer]] = field(default_factory=list)
    """The bytes of memory that each asked for, unless it was refused."""
    ending: Obj | None = None
    """The pod as the hub showed it, if it was found ended with no stop asked for."""


@dataclass
class Submit:
    """A user's request for a job or a pipeline, and any cancel."""

    user: str
    name: str
    nodes: int
    answer: Answer = "unknown"
    cancel: Answer = "refused"
    preemptible: bool = False
    """Its first attempt runs until it is ended."""
    gpus: int = 1
    steps: tuple[str, ...] = ()
    """The names of a pipeline's, each of which comes after the one before."""


@dataclass
class Session:
    """An SSH session that has reached a pod, and the lines that went each way."""

    user: str
    heard_at: float
    pod: str = ""
    sent: list[str] = field(default_factory=list)
    received: list[str] = field(default_factory=list)
    closed_at: float | None = None


@dataclass(frozen=True)
class Cell:
    """A cell that added a number to a notebook's list, with the pod that ran it and all that the list then held."""

    user: str
    pod: str
    numbers: frozenset[int]


@dataclass
class Copy:
    """A user's request to copy a disk, with the files that the copy must have."""

    user: str
    name: str
    makes: Literal["disk", "snapshot"]
    files: dict[str, str]
    answer: Answer = "unknown"


@dataclass
class Journal:
    """All that users asked for and that faults did."""

    starts: list[Start] = field(default_factory=list)
    submits: list[Submit] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    """The checksums of those that are known to have been written, by user and name."""
    sessions: list[Session] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)
    answers: list[tuple[str, Answer]] = field(default_factory=list)
    errors: list[tuple[str, str]] = field(default_factory=list)
    """The requests that the hub failed on or forbade, each with its answer."""
    deleted_by_hand: dict[str, float] = field(default_factory=dict)
    """By uid, with the last time until then at which the hub was watching pods."""
    lost_nodes: list[tuple[str, float, float]] = field(default_factory=list)
    """Each with the times from and until."""
    cut_connections: list[tuple[str | None, float, float]] = field(default_factory=list)
    """Likewise the uid of each pod whose sidecar was killed, and None for each restart of the proxy."""

    def accepted(self) -> Counter[str]:
        return Counter(kind for kind, answer in list(self.answers) if answer == "accepted")


@dataclass(frozen=True)
class SeenPod:
    """A pod's life, as the witness saw it."""

    uid: str
    name: str
    kind: str
    user: str
    work: str
    """The name of its dev pod, or the id of its job."""
    run: str
    """The ranks of one launch, or of one dev pod, share it."""
    lease: str = ""
    gpus: int = 0
    nodes: tuple[str, ...] = ()
    """The one that it is on, or else those that it may go to."""
    created_at: float = 0
    bound_at: float | None = None
    has_run: bool = False
    sidecar: str | None = None
    """The id of that container, while it runs."""
    first_expiry: float | None = None
    expiry: float | None = None
    seen_at: float = 0
    in_use_until: float | None = None
    """When it finished or was told to."""
    freed_by: float | None = None
    is_gone: bool = False
    first_bound_at: float | None = None
    """A scheduler that misses the answer to its bind marks the pod unscheduled, and the kubelet dates it anew."""
    rank: int = 0
    """Within a dev pod."""
    service: str = ""
    """The name of what its ranks share."""
    memory: int = 0
    is_resized: bool = False
    """It then has the `lease` and the `first_expiry` of the pod that it replaces."""
    is_preemptible: bool = False
    sidecar_restarts: int = 0

    @classmethod
    def read(cls, pod: Obj, now: float) -> "SeenPod":
        metadata, labels, notes = pod["metadata"], labels_of(pod), annotations_of(pod)
        main, sidecar = main_status(pod).get("state", {}), container_status(pod, SIDECAR)
        node, deadline = pod["spec"].get("nodeName"), seconds(metadata.get("deletionTimestamp"))
        ends = (
            deadline and deadline - metadata.get("deletionGracePeriodSeconds", 0),
            seconds(main.get("terminated", {}).get("finishedAt")),
        )
        scheduled = condition(pod, "PodScheduled")
        bound_at = seconds(scheduled.get("lastTransitionTime")) if node else None
        is_disputed = node and scheduled.get("status") != "True"
        return cls(
            uid=metadata["uid"],
            name=metadata["name"],
            kind=labels.get(names.KIND, ""),
            user=notes.get(names.USER, ""),
            work=labels.get(names.JOB) or names.pod_of_server(notes.get(names.HUB_SERVER, "")),
            run=allocation_key(pod),
            lease=notes.get(LEASE_MARK, ""),
            gpus=int(labels.get(names.GPUS, 0)),
            nodes=(node,) if node else tuple(chosen_nodes(pod)),
            created_at=seconds(metadata["creationTimestamp"]) or now,
            bound_at=bound_at,
            first_bound_at=seconds(metadata["creationTimestamp"]) if is_disputed else bound_at,
            has_run="running" in main,
            sidecar=sidecar["containerID"].partition("://")[2]
            if "running" in sidecar.get("state", {})
            else None,
            first_expiry=seconds(notes.get(names.EXPIRES_AT)),
            expiry=seconds(notes.get(names.EXPIRES_AT)),
            seen_at=now,
            in_use_until=min(filter(None, ends), default=None),
            rank=int(labels.get(names.RANK, 0)),
            service=labels.get(names.LAUNCH) or labels.get(names.PEERS, ""),
            memory=amount("memory", main_container(pod)["resources"].get("requests", {}).get("memory", "0")),
            is_resized=names.LEASED_SINCE in notes,
            is_preemptible=names.PREEMPTIBLE in labels,
            sidecar_restarts=sidecar.get("restartCount", 0),
        )

    @property
    def is_live(self) -> bool:
        return not (self.freed_by or self.in_use_until)


@dataclass
class Account:
    """What the hub tells one user, and what is on their disks."""

    pods: dict[str, Obj] = field(default_factory=dict)
    jobs: list[Obj] = field(default_factory=list)
    disks: dict[str, Obj] = field(default_factory=dict)
    snapshots: dict[str, Obj] = field(default_factory=dict)
    silent_pods: set[str] = field(default_factory=set)
    """Said to run, but not answering through the proxy."""
    without_ssh: set[str] = field(default_factory=set)
    """Said to run, but not echoing over SSH."""
    checksums: dict[str, dict[str, str]] = field(default_factory=dict)
    """By disk and file."""
    job_runs: Counter[tuple[str, int]] = field(default_factory=Counter)
    """How often each command was begun, by the job's name and the rank."""


@dataclass
class Survey:
    """One look at everything. Work goes on meanwhile, so its parts may be a moment apart."""

    accounts: dict[str, Account]
    pods: list[SeenPod]
    confirmed_pods: set[str]
    objects: dict[str, list[Obj]]
    gpus_of_node: dict[str, int]
    free_gpus: int
    history: list[Obj]
    gpu_hours: float
    hours_read: tuple[float, float]
    """Before the history was asked for, and after the sum had come."""
    refused_services: set[str] = field(default_factory=set)


def seconds(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None
