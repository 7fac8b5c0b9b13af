"""A dev pod's change of size: what it asks for, what is stored of it, and its next step."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests.resizes import ResizePod
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj, labels_of, pod_requests
from devpod_spawner.core.pods.repeats import pod_again
from devpod_spawner.core.pods.view import size_facts
from devpod_spawner.core.queue.allocations import Allocation, blocked_by
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.core.storage.choice import SCRATCH, workspace_of_pod

WARNING = timedelta(seconds=10)
# A warning that is older than this is given again.
_WARNING_LASTS = timedelta(seconds=40)
# With less of a lease left, the new pod would hardly have started by its end.
LEAST_LEASE = timedelta(minutes=1)
# The ten seconds for which a pod's own programs stay busy, and the longest pause of a probe.
_BUSY_SECONDS = 15

UNKNOWN = results.Program(
    id="unknown", kind="unknown", title="Whatever runs in it: it does not say", busy=True
)


class Size(BaseModel):
    """What a pod has on each of its nodes."""

    gpu_type: str | None
    gpus: int
    nodes: int
    cpu: float | None
    memory_bytes: int | None

    @classmethod
    def of(cls, pod: Obj, nodes: int) -> "Size":
        return cls(nodes=nodes, **size_facts(pod))

    def __str__(self) -> str:
        has = [f"{self.gpus} × {self.gpu_type}" if self.gpus else "no GPU"]
        has += [f"{self.cpu:g} CPU"] if self.cpu else []
        has += [f"{round(self.memory_bytes / 2**30, 1):g} GiB"] if self.memory_bytes else []
        return ", ".join(has) + f" on each of {self.nodes} nodes" * (self.nodes > 1)


class ResizeRecord(BaseModel):
    """A resize that waits or is under way. It is stored, so a later release must be able to read it."""

    model_config = ConfigDict(frozen=True)

    id: str
    """That of its item in the queue."""
    pod_uid: str
    state: Literal["waiting", "blocked", "warning", "stopping", "starting"] = "waiting"
    size: Size
    request: ResourceRequest
    old_size: Size
    old_request: ResourceRequest
    old_options: dict[str, Any]
    agreed: list[str] = []
    """The ids of the programs that may be ended while they are busy."""
    stops_at: datetime | None = None

    @property
    def has_stopped_the_pod(self) -> bool:
        return self.state in ("stopping", "starting")

    def but(self, **changes: object) -> "ResizeRecord":
        return self.model_copy(update=changes)


class ResizeOutcome(BaseModel):
    """How a pod's last resize went. It is stored in the record's place, for a client that is still waiting."""

    request_id: str
    """That of the queue's item that the pod then started by."""
    result: results.Resize


def attached_program(job: Allocation, quiet_seconds: float) -> results.Program:
    """A GPU kernel or a shell, as one of the programs that end with its dev pod."""
    kind: Literal["kernel", "command"] = "kernel" if job.interactive == "kernel" else "command"
    return results.Program(id=job.name, kind=kind, title=job.title, busy=quiet_seconds < _BUSY_SECONDS)


def check_can_resize(name: str, pod: Obj) -> None:
    if names.KIND not in labels_of(pod):
        raise Refusal("conflict", f"The pod {name} is from before this plugin. Stop it and start it again.")
    if workspace_of_pod(pod) == SCRATCH:
        raise Refusal(
            "conflict",
            f"The pod {name} has a scratch workspace, which a resize would lose. Copy what you need to "
            "another disk, stop the pod, and start it at the new size.",
        )


def resized_options(name: str, last: Mapping[str, Any] | None, asked: ResizePod, has: str) -> dict[str, Any]:
    """The options of the new pod: those of the running one, with the size changed. It `has` one of its types."""
    given = asked.model_dump(include={"gpu", "cpu", "memory", "duration"}, exclude_none=True)
    if not given.keys() - {"duration"}:
        message = "Give the new GPUs, CPU or memory. For more time at this size, extend the pod."
        raise Refusal("bad_request", message, "gpu")
    if "," in (asked.gpu or ""):
        raise Refusal("bad_gpu_list", "A resize takes one GPU type. Keep one.", "gpu")
    options = pod_again(name, last, given)
    if "," in (options.get("gpu") or ""):
        options["gpu"] = has
    dropped = {"at", "duration"} - given.keys()
    if (asked.gpu or "").strip().lower() in ("cpu", "none"):
        dropped |= {"profiling"}
    elif last and "nodes" in last:
        options["nodes"] = last["nodes"]
    return {option: value for option, value in options.items() if option not in dropped}


def can_keep_end(pod: Allocation, request: ResourceRequest, longest: timedelta | None) -> bool:
    """Whether the new pod can go on under the old one's lease. `longest` is the most for its GPU type."""
    if pod.expires_at is None or bool(pod.gpus) != bool(request.gpus):
        return False
    return pod.gpu_type == request.gpu_type or not longest or pod.expires_at - pod.leased_since <= longest


def request_for_old_size(pod: Obj, size: Size, new: ResourceRequest) -> ResourceRequest:
    """What the pod would need to come back as it is. Its own node affinity holds it to one node, and is left out."""
    spec = pod["spec"]
    return ResourceRequest(
        **size.model_dump(include={"gpu_type", "gpus", "nodes"}),
        **new.model_dump(include={"claims", "grace", "priority", "image"}),
        blocked_gpus=blocked_by(pod),
        requests=pod_requests(spec),
        tolerations=spec.get("tolerations", []),
        node_selector=spec.get("nodeSelector", {}),
    )


def still_agreed(agreed: Collection[str], programs: Sequence[results.Program]) -> list[str]:
    """What is left of a user's word. It covers the cell that a kernel was running, and no later one."""
    if UNKNOWN in programs:
        return sorted(agreed)
    return sorted(each.id for each in programs if each.id in agreed and (each.busy or each.kind == "command"))


def in_the_way(programs: Sequence[results.Program], agreed: Collection[str]) -> list[results.Program]:
    return [each for each in programs if each.busy and each.id not in agreed]


class Step(Enum):
    """What to do about a resize whose pod still runs."""

    NOTHING = auto()
    WAIT = auto()
    BLOCK = auto()
    WARN = auto()
    STOP = auto()


def next_step(
    record: ResizeRecord, pod: Allocation, programs: Sequence[results.Program], is_ready: bool, now: datetime
) -> Step:
    busy = in_the_way(programs, record.agreed)
    if record.state == "blocked":
        return Step.NOTHING if busy else Step.WAIT
    is_too_late = record.request.keeps_end and pod.expires_at and pod.expires_at - now < LEAST_LEASE
    if not is_ready or is_too_late:
        return Step.NOTHING if record.state == "waiting" else Step.WAIT
    if record.state == "waiting" or record.stops_at is None or now > record.stops_at + _WARNING_LASTS:
        return Step.BLOCK if busy else Step.WARN
    if busy == [UNKNOWN]:  # one lost answer costs no turn
        return Step.NOTHING
    if busy:
        return Step.BLOCK
    return Step.STOP if now >= record.stops_at else Step.NOTHING
