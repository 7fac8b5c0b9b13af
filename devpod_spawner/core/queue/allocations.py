"""Who holds what: our dev pods and job launches, read from their Kubernetes objects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from devpod_spawner.core import names
from devpod_spawner.core.api.results import Purpose
from devpod_spawner.core.objects import (
    Obj,
    allocation_key,
    annotations_of,
    chosen_nodes,
    has_ended,
    is_terminating,
    labels_of,
    moment,
)
from devpod_spawner.core.queue.leases import Work
from devpod_spawner.core.queue.scheduling_gates import (
    began_at,
    deferred_length,
    gate_message,
    has_deferred_lease,
    suspension_message,
)

# A deadline that has passed ends a pod gracefully and, unlike deleting it, keeps its status and its log.
STOP_DEADLINE = 1
_PURPOSES: dict[str, Purpose] = {"kernel": "kernel", "shell": "shell"}


@dataclass(frozen=True, slots=True)
class Allocation:
    """A dev pod or a job's launch that has not ended, and what it holds until when."""

    key: str
    """A dev pod's uid (that of its rank 0), or the name of a job's launch."""
    kind: Literal["pod", "job"]
    owner: str
    name: str
    """The pod's name as its user knows it, or the job's id."""
    gpu_type: str | None
    gpus: int
    """Its GPUs on all its nodes together."""
    nodes: tuple[str, ...]
    started_at: datetime
    expires_at: datetime | None
    grace: timedelta
    preemptible: bool
    stopping: bool
    pods: Sequence[Obj]
    """Its pods that have not ended. A dev pod's rank 0 is the first. A job has none in its first moment."""
    passed: str | None = None
    """The waiting request that it went ahead of, if any."""
    blocked_gpus: int = 0
    """Other GPUs, whose CPU or memory it has."""
    waits_for: str | None = None
    """In words, the scheduling gate or the suspension that holds it back."""
    has_begun: bool = True
    """False while it is held back, and until its lease has been written anew. Meanwhile it has no end."""
    interactive: Purpose | None = None
    attached_to: str | None = None
    """The key of the dev pod that an interactive job ends with."""

    @property
    def work(self) -> Work:
        return self.interactive or self.kind

    @property
    def title(self) -> str:
        """Such as `pod default` or `GPU kernel b7k2m9xq4`."""
        return f"{'GPU ' * bool(self.interactive)}{self.work} {self.name}"

    @property
    def charged_gpus(self) -> int:
        return self.gpus + self.blocked_gpus

    @property
    def leased_since(self) -> datetime:
        """When its lease began, which for a resized pod may be before it started."""
        kept = moment(annotations_of(self.pods[0]).get(names.LEASED_SINCE)) if self.pods else None
        return kept or self.started_at

    def gone_by(self, now: datetime) -> datetime | None:
        """When its pods will have gone at the latest, or None if it has no end."""
        if self.stopping:
            told_at = min(now, self.expires_at or now)
            return max(filter(None, map(_killed_at, self.pods)), default=told_at + self.grace)
        return self.expires_at + self.grace if self.expires_at else None


def length_of(allocation: Allocation) -> float:
    """The seconds from its start to the end of its lease."""
    if allocation.expires_at:
        return (allocation.expires_at - allocation.started_at).total_seconds()
    return deferred_length(allocation.pods, allocation.started_at).total_seconds() or math.inf


def pod_allocation(pod: Obj) -> Allocation:
    name = names.pod_of_server(annotations_of(pod).get(names.HUB_SERVER, ""))
    return _allocation("pod", name, pod, pod, [pod], size=1)


def multi_node_allocation(head: Obj | None, peers: Sequence[Obj]) -> Allocation:
    """One allocation for a dev pod and its live peers, which can outlast their head by a moment."""
    if head is None:
        return replace(_with_peers(pod_allocation(peers[0]), peers[1:]), stopping=True, pods=peers)
    alone = pod_allocation(head)
    # A peer that goes by itself holds its GPUs until it has gone, but does not stop the others.
    staying = [peer for peer in peers if alone.stopping or not is_stopping(peer)]
    return replace(_with_peers(alone, peers), pods=[head, *staying])


def _with_peers(allocation: Allocation, peers: Sequence[Obj]) -> Allocation:
    others = [pod_allocation(peer) for peer in peers]
    nodes = {node for each in (allocation, *others) for node in each.nodes}
    has_begun = allocation.has_begun and all(each.has_begun for each in others)
    return replace(
        allocation,
        gpus=allocation.gpus + sum(each.gpus for each in others),
        blocked_gpus=allocation.blocked_gpus + sum(each.blocked_gpus for each in others),
        nodes=tuple(sorted(nodes)),
        waits_for=allocation.waits_for or gate_message(*peers),
        has_begun=has_begun,
        expires_at=allocation.expires_at if has_begun else None,
    )


def job_allocation(job: Obj | None, pods: Sequence[Obj]) -> Allocation:
    """The allocation of a launch. `job` is None once it is deleted, as its pods outlast it by their grace period."""
    live = [pod for pod in pods if not has_ended(pod)]
    sample = live[0] if live or job is None else job["spec"]["template"]
    size = job["spec"]["completions"] - (len(pods) - len(live)) if job else len(live)
    return _allocation("job", labels_of(sample)[names.JOB], job or sample, sample, live, size)


def _allocation(
    kind: Literal["pod", "job"], name: str, whole: Obj, sample: Obj, pods: Sequence[Obj], size: int
) -> Allocation:
    labels = labels_of(sample)
    bound = [pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")]
    began = max(map(began_at, (whole, *(pod for pod in pods if names.BEGAN_AT in annotations_of(pod)))))
    waits_for = gate_message(*pods) or suspension_message(whole)
    has_begun = not (waits_for or any(map(has_deferred_lease, pods)))
    return Allocation(
        key=allocation_key(sample),
        kind=kind,
        owner=labels[names.OWNER],
        name=name,
        gpu_type=labels.get(names.GPU_TYPE),
        gpus=int(labels.get(names.GPUS, 0)) * size,
        nodes=tuple(sorted(bound if len(bound) == size else chosen_nodes(sample) or bound)),
        started_at=began,
        expires_at=expiry_of(sample) if has_begun else None,
        grace=grace_of(sample["spec"]),
        preemptible=names.PREEMPTIBLE in labels,
        stopping=any(map(is_stopping, pods)),
        pods=pods,
        passed=annotations_of(sample).get(names.PASSED),
        blocked_gpus=blocked_by(sample) * size,
        waits_for=waits_for,
        has_begun=has_begun,
        interactive=purpose_of(sample),
        attached_to=labels.get(names.ATTACHED_TO),
    )


def purpose_of(pod: Obj) -> Purpose | None:
    return _PURPOSES.get(labels_of(pod).get(names.INTERACTIVE, ""))


def _killed_at(pod: Obj) -> datetime | None:
    if stopped_at := moment(annotations_of(pod).get(names.STOPPED_AT)):
        return stopped_at + grace_of(pod["spec"])
    return moment(pod["metadata"].get("deletionTimestamp"))


def blocked_by(pod: Obj) -> int:
    return int(annotations_of(pod).get(names.BLOCKED_GPUS, 0))


def expiry_of(pod: Obj) -> datetime | None:
    return None if gate_message(pod) else moment(annotations_of(pod).get(names.EXPIRES_AT))


def grace_of(spec: Obj) -> timedelta:
    return timedelta(seconds=spec.get("terminationGracePeriodSeconds", 30))


def is_stopping(pod: Obj) -> bool:
    return is_terminating(pod) or pod["spec"].get("activeDeadlineSeconds") == STOP_DEADLINE
