"""Kubernetes objects, read as the plain JSON that the API sends."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from devpod_spawner.core import names
from devpod_spawner.core.units import amount

Obj = dict[str, Any]
Resources = Mapping[str, int]
LOCAL_DISK = "ephemeral-storage"


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def labels_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def chosen_nodes(pod: Obj) -> list[str]:
    """The nodes that admission pinned this pod, or its whole job, to."""
    return [node for node in annotations_of(pod).get(names.NODE, "").split(",") if node]


def allocation_key(pod: Obj) -> str:
    """The key that all the pods of one job launch or one dev pod have in common."""
    labels = labels_of(pod)
    return labels.get(names.LAUNCH) or labels.get(names.HEAD) or str(pod["metadata"].get("uid", ""))


def is_terminating(obj: Obj) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def phase_of(obj: Obj) -> str:
    return str(obj.get("status", {}).get("phase") or "")


def pod_name_of(pod: Obj) -> str:
    """The name by which a dev pod's user knows it."""
    return names.pod_of_server(annotations_of(pod).get(names.HUB_SERVER, ""))


def has_ended(pod: Obj) -> bool:
    return phase_of(pod) in ("Succeeded", "Failed")


def drop_managed_fields(obj: Obj) -> None:
    """Drop the bulky record of who wrote what. An ended pod keeps its status' entries, which date that end."""
    entries = obj["metadata"].pop("managedFields", ())
    if has_ended(obj):
        obj["metadata"]["managedFields"] = [
            {"time": each["time"]}
            for each in entries
            if each.get("subresource") == "status" and "time" in each
        ]


def reported_ended_at(pod: Obj) -> datetime | None:
    """When an ended pod's status was last written, after `drop_managed_fields`."""
    entries = pod["metadata"].get("managedFields", ())
    return max((datetime.fromisoformat(each["time"]) for each in entries), default=None)


def condition(obj: Obj, kind: str) -> Obj:
    return next((each for each in obj.get("status", {}).get("conditions") or [] if each["type"] == kind), {})


def container_named(spec: Obj, name: str) -> Obj:
    """The container or init container of this name. Empty if there is none."""
    containers: list[Obj] = spec["containers"] + spec.get("initContainers", [])
    return next((each for each in containers if each["name"] == name), {})


def container_status(pod: Obj, name: str) -> Obj:
    return next((each for each in container_statuses(pod) if each["name"] == name), {})


def container_statuses(pod: Obj) -> list[Obj]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def termination_of(status: Obj) -> Obj:
    """How the container with this status ended. Empty if it has not."""
    ended: Obj = status.get("state", {}).get("terminated") or {}
    return ended


def container_time(state: Obj, key: str) -> datetime | None:
    """The `startedAt` or `finishedAt` of a container's state. None if it never ran, which is dated 1970."""
    at = moment(state.get(key))
    return at if at and at.year > 1970 else None


def moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def created_at(obj: Obj) -> datetime:
    return datetime.fromisoformat(obj["metadata"]["creationTimestamp"])


def amounts(quantities: Mapping[str, Any] | None) -> Counter[str]:
    return Counter({resource: amount(resource, value) for resource, value in (quantities or {}).items()})


def container_requests(container: Obj) -> Counter[str]:
    resources = container.get("resources") or {}
    # A limit with no request is the request too.
    return amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})


def pod_requests(spec: Obj) -> Counter[str]:
    """What the scheduler sets aside for a pod: sidecars add up, other init containers run alone."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or []:
        if container.get("restartPolicy") == "Always":
            running += container_requests(container)
        else:
            peak |= running + container_requests(container)
    for container in spec["containers"]:
        running += container_requests(container)
    return (running | peak | container_requests(spec)) + amounts(spec.get("overhead")) + Counter(pods=1)


def claims_of(spec: Obj) -> frozenset[str]:
    volumes = spec.get("volumes") or []
    return frozenset(
        v["persistentVolumeClaim"]["claimName"] for v in volumes if v.get("persistentVolumeClaim")
    )


@dataclass(frozen=True, slots=True)
class Node:
    """What scheduling needs to know of a Kubernetes node."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Obj, ...]
    allocatable: Resources
    in_service: bool
    address: str | None
    down_since: datetime | None = None
    has_strict_groups: bool = False
    created_at: datetime | None = None
    images: Mapping[str, int] = field(default_factory=dict)
    """The sizes of its images, by each of their names. A kubelet lists only its 50 largest."""
    closed: str | None = None
    """Why the hub itself has it out of service, in words that follow its name. Only a `Capacity` knows."""
    is_out: bool = False
    """An admin has taken it out. Unlike a cordon or a maintenance, that is not expected to pass."""

    @classmethod
    def read(cls, node: Obj) -> "Node":
        spec, status = node.get("spec", {}), node.get("status", {})
        addresses = {each["type"]: each["address"] for each in status.get("addresses", [])}
        ready = condition(node, "Ready")
        return cls(
            name=name_of(node),
            labels=labels_of(node),
            taints=tuple(spec.get("taints", [])),
            allocatable=amounts(status.get("allocatable")),
            in_service=ready.get("status") == "True" and not spec.get("unschedulable"),
            down_since=None if ready.get("status") == "True" else moment(ready.get("lastTransitionTime")),
            address=addresses.get("ExternalIP") or addresses.get("InternalIP"),
            has_strict_groups=bool(status.get("features", {}).get("supplementalGroupsPolicy")),
            created_at=moment(node["metadata"].get("creationTimestamp")),
            images={
                sys.intern(name): image.get("sizeBytes", 0)
                for image in status.get("images") or ()
                for name in image.get("names") or ()
            },
        )

    def matches_labels(self, selector: Mapping[str, str]) -> bool:
        return all(self.labels.get(key) == value for key, value in selector.items())

    def matches_any(self, terms: Iterable[Obj]) -> bool:
        """Whether one of these nodeSelectorTerms holds."""
        return any(
            all(_holds(each, self.labels) for each in term.get("matchExpressions") or [])
            and all(_holds(each, {"metadata.name": self.name}) for each in term.get("matchFields") or [])
            for term in terms
        )

    def blocking_taint(self, tolerations: Iterable[Obj]) -> Obj | None:
        for taint in self.taints:
            if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(t, taint) for t in tolerations):
                return taint
        return None


def _holds(requirement: Obj, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(requirement["key"]), requirement.get("values") or []
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            if value is None or not value.isdecimal():
                return False
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])


def _tolerates(toleration: Obj, taint: Obj) -> bool:
    if toleration.get("effect") not in (None, "", taint["effect"]):
        return False
    if toleration.get("operator") == "Exists":
        return toleration.get("key") in (None, "", taint["key"])
    return (toleration.get("key"), toleration.get("value") or "") == (taint["key"], taint.get("value", ""))


@dataclass(frozen=True, slots=True)
class Load:
    """What a pod takes from a node. With no node, it waits for a pool to grow."""

    node: str | None
    requests: Resources
    daemon: bool = False
    gpu_type: str | None = None
    claims: frozenset[str] = frozenset()
    allocation: str | None = None
    """The key of the dev pod or job launch that it is part of. Other pods have none."""

    @classmethod
    def read(cls, pod: Obj, *, in_our_namespace: bool) -> "Load | None":
        spec = pod["spec"]
        ours = in_our_namespace and names.KIND in labels_of(pod)
        placeholder = spec.get("priority", 0) < 0 and not ours
        if has_ended(pod) or placeholder or not (ours or spec.get("nodeName")):
            return None
        chosen = chosen_nodes(pod)
        if len(chosen) > 1 and not spec.get("nodeName"):
            return None  # its Job holds all of those nodes until its ranks are bound
        return cls(
            node=spec.get("nodeName") or next(iter(chosen), None),
            requests=pod_requests(spec),
            daemon=any(
                o["kind"] in ("DaemonSet", "Node") for o in pod["metadata"].get("ownerReferences", [])
            ),
            gpu_type=labels_of(pod).get(names.GPU_TYPE) if ours else None,
            claims=claims_of(spec) if in_our_namespace else frozenset(),
            allocation=allocation_key(pod) if ours and labels_of(pod)[names.KIND] in ("pod", "job") else None,
        )


def reservations(job: Obj, pods: Sequence[Obj]) -> list[Load]:
    """The loads of a Job's ranks that its `pods` do not show yet: they are made, and bound, a moment after it."""
    template = job["spec"]["template"]
    chosen = chosen_nodes(template)
    nodes: list[str | None] = [None] * (job["spec"]["completions"] - len(pods))
    if len(chosen) > 1:
        bound = {pod["spec"].get("nodeName") for pod in pods}
        nodes = [node for node in chosen if node not in bound]
    elif chosen:
        nodes = [] if pods else [chosen[0]]
    if not nodes:
        return []
    spec, gpu_type = template["spec"], labels_of(template).get(names.GPU_TYPE)
    each = Load(None, pod_requests(spec), False, gpu_type, claims_of(spec), allocation_key(template))
    return [replace(each, node=node) for node in nodes]
