"""Why a pod has no node yet, going by its disks, the scheduler and the autoscalers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.gpu_labels import is_gpu_resource
from devpod_spawner.core.objects import (
    Node,
    Obj,
    chosen_nodes,
    claims_of,
    condition,
    created_at,
    labels_of,
    moment,
    phase_of,
    pod_requests,
)
from devpod_spawner.core.pods import final_causes
from devpod_spawner.core.pods.events import detail, first_seen, is_recent, last_seen, latest
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.queue.scheduling_gates import gate_message

_FINDING_A_NODE = Progress("node", "Finding a node")
_TIMEOUT_ON_A_CHOSEN_NODE = timedelta(seconds=8)
_TIMEOUT_FOR_A_SILENT_NODE = timedelta(seconds=90)
# The Cluster Autoscaler looks at pending pods every ten seconds.
_TIMEOUT_FOR_AN_AUTOSCALER = timedelta(seconds=25)
# From asking for a node until its GPUs are offered: a boot, a driver and a device plugin.
_TIME_FOR_A_NEW_NODE = timedelta(minutes=30)
# A first pod is made just after its claims.
_CLAIMS_HEAD_START = timedelta(seconds=5)
_KARPENTER = re.compile(r"karpenter|eks-auto-mode")
_LACKS_A_DISK = re.compile(r'unbound immediate|non-existent pv|persistentvolume(claim)? "[^"]+" not found')


def diagnose_pending(
    pod: Obj, events: Sequence[Obj], unbound: Sequence[str], nodes: Iterable[Node], now: datetime
) -> Progress | Refusal:
    if gated := gate_message(pod):
        return Progress("node", gated, is_gated=True)
    if trouble := _disk_trouble(pod, events, now):
        return trouble
    scheduled = condition(pod, "PodScheduled")
    said = scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else ""
    if unbound and (not said or "unbound" in said):
        return Progress("disks", "Creating your disks")
    # The scheduler's word stands until its next try, up to ten seconds after the last disk is bound.
    if not said or "unbound immediate" in said or pod["status"].get("nominatedNodeName"):
        return _FINDING_A_NODE

    why = detail({"message": re.split(r"\.? (?:no new claims|preemption:)", said)[0]})
    lasted = now - _rejected_since(pod, scheduled, events)
    waiting = Progress("node", f"Waiting for a node. The scheduler says: {why}")
    if chosen := chosen_nodes(pod):
        if lasted < _TIMEOUT_ON_A_CHOSEN_NODE:
            return _FINDING_A_NODE
        is_settling = any(node.name in chosen and _may_come_back(node, pod, now) for node in nodes)
        if is_settling or not final_causes.is_final_on_its_node(said):
            return waiting
        message = f"No node can take the pod: {why}. Try again, or tell your administrator."
        return Refusal("unschedulable", message)
    if answer := _autoscalers_answer(pod, events, nodes, now):
        return answer
    if names.GPU_TYPE in labels_of(pod):
        return Progress("node", "Waiting for the cluster to add a node. This can take minutes.")
    return _FINDING_A_NODE if lasted < _TIMEOUT_FOR_AN_AUTOSCALER else waiting


def claim_to_touch(pod: Obj, claims: Mapping[str, Obj]) -> str | None:
    """A claim of ours that the pod mounts, if the scheduler still misses a disk although all are bound."""
    if not _LACKS_A_DISK.search(condition(pod, "PodScheduled").get("message", "")):
        return None
    mounted = sorted(claims_of(pod["spec"]))
    if any(phase_of(claims.get(name, {})) != "Bound" for name in mounted):
        return None
    return next((name for name in mounted if names.OWNER in labels_of(claims[name])), None)


def _disk_trouble(pod: Obj, events: Sequence[Obj], now: datetime) -> Progress | Refusal | None:
    outcomes = (each for each in events if each["reason"] in ("ProvisioningFailed", "ProvisioningSucceeded"))
    last_outcome = {each["involvedObject"]["name"]: each for each in outcomes}
    failures = {name: each for name, each in last_outcome.items() if each["reason"] == "ProvisioningFailed"}
    for claim, failure in failures.items():
        # A claim outlives a failed start, and what stopped that one may have been mended since.
        is_of_this_start = (last_seen(failure) or now) >= created_at(pod) - _CLAIMS_HEAD_START
        if is_of_this_start and final_causes.is_final_provisioning(failure["message"]):
            message = f"The disk {claim} cannot be made: {detail(failure)}. Tell your administrator."
            return Refusal("disk_unavailable", message)
    if not failures:
        return None
    claim = min(failures)
    message = f"Still creating the disk {claim}. Its storage says: {detail(failures[claim])}"
    return Progress("disks", message, is_retrying=True)


def _rejected_since(pod: Obj, scheduled: Obj, events: Sequence[Obj]) -> datetime:
    """Since when the scheduler has had its present reason. The condition's own time is that of its first."""
    tries = [each for each in events if each["reason"] == "FailedScheduling" and not _is_karpenters(each)]
    same = [each for each in tries if each["message"][:200] == scheduled["message"][:200]]
    times = [
        created_at(pod),
        moment(scheduled.get("lastTransitionTime")),
        min(filter(None, map(first_seen, same)), default=None),
        *(last_seen(each) for each in tries if each not in same),
    ]
    return max(filter(None, times))


def _autoscalers_answer(
    pod: Obj, events: Sequence[Obj], nodes: Iterable[Node], now: datetime
) -> Progress | Refusal | None:
    adding = latest(events, "TriggeredScaleUp", "Nominated")
    answer = next((each for each in reversed(events) if each is adding or _declines(each)), None)
    if answer is None:
        return None
    if answer is adding:
        return Progress("node", "The cluster is adding a node. This can take minutes.")
    # A new node counts towards its pool's limit before its GPUs appear, so the autoscaler declines meanwhile.
    is_coming = bool(adding) and now - (last_seen(adding) or now) < _TIME_FOR_A_NEW_NODE
    if (
        not is_coming
        and final_causes.is_final_for_autoscaler(answer["message"])
        and is_recent(answer, now)
        and now - (first_seen(answer) or created_at(pod)) >= _TIMEOUT_FOR_AN_AUTOSCALER
        and not any(_is_joining(node, pod, now) for node in nodes)
    ):
        return Refusal(
            "cannot_grow",
            f"The cluster will not add a node: {detail(answer)}. Choose another type, or try again later.",
        )
    return Progress("node", f"Waiting for a new node to be ready. The autoscaler says: {detail(answer)}")


def _declines(event: Obj) -> bool:
    if event["reason"] == "FailedScheduling":
        return _is_karpenters(event)
    return event["reason"] in ("NotTriggerScaleUp", "FailedScaleUp")


def _is_karpenters(event: Obj) -> bool:
    reporter = event.get("source", {}).get("component") or event.get("reportingComponent") or ""
    return bool(_KARPENTER.match(reporter))


def _may_come_back(node: Node, pod: Obj, now: datetime) -> bool:
    """Whether a node may soon take the pod. The scheduler no longer names the taint of one that is not Ready."""
    if node.down_since:
        return now - node.down_since < _TIMEOUT_FOR_A_SILENT_NODE
    return _lacks_its_gpus(node, pod)


def _is_joining(node: Node, pod: Obj, now: datetime) -> bool:
    """Whether it is new and may yet take the pod. Its labels say nothing, as they come with its GPUs."""
    is_new = node.created_at is not None and now - node.created_at < _TIME_FOR_A_NEW_NODE
    return is_new and (not node.in_service or _lacks_its_gpus(node, pod))


def _lacks_its_gpus(node: Node, pod: Obj) -> bool:
    """Whether the pod wants GPUs and the node offers none at all, as before its device plugin runs."""
    if names.GPU_TYPE not in labels_of(pod):
        return False
    wanted = {name for name in pod_requests(pod["spec"]) if "/" in name}
    return not any(n and (name in wanted or is_gpu_resource(name)) for name, n in node.allocatable.items())
