"""What profiling and a fast network add to a pod that is otherwise finished."""

from collections.abc import Mapping

from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.fabric import fabric_requests
from devpod_spawner.core.hardware.profiling import DEDICATED, DEDICATED_LABEL, TOLERATION, selects_dedicated
from devpod_spawner.core.manifests.parts import set_env, tolerate
from devpod_spawner.core.manifests.privileges import grant
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, annotations_of
from devpod_spawner.core.units import as_quantity

_AWAY_FROM_DEDICATED = {"key": DEDICATED_LABEL, "operator": "NotIn", "values": ["true"]}


def follow_profiling(pod: Obj, workload: Workload) -> None:
    """Send profiling to its nodes, and other work elsewhere if the scheduler has the choice."""
    spec, settings = pod["spec"], workload.settings.profiling
    if workload.profiling:
        pod["metadata"]["labels"][names.PROFILING] = "true"
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | DEDICATED
        tolerate(spec, [dict(TOLERATION)])
        grant(spec, settings.capabilities, workload.settings, image_is_listed=workload.image_is_listed)
        if settings.unconfined:
            spec["containers"][0]["securityContext"]["seccompProfile"] = {"type": "Unconfined"}
    elif settings.groups:
        affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", []).append(
            {"weight": 100, "preference": {"matchExpressions": [dict(_AWAY_FROM_DEDICATED)]}}
        )


def check_selector(selector: Mapping[str, str], workload: Workload) -> None:
    """Refuse to select profiling nodes without profiling: their driver opens the counters to any pod."""
    if selects_dedicated(selector) and not workload.profiling:
        raise Refusal(
            "not_allowed",
            "Those nodes are set aside for profiling. Ask for profiling instead of selecting them.",
            f"node_selector.{DEDICATED_LABEL}",
        )


def join_fabric(pod: Obj, workload: Workload, nodes: int) -> None:
    """Give one of `nodes` pods its part of the GPU type's fast network. `Ranks.place` must follow."""
    fabric = workload.gpu.type.settings.fabric if workload.gpu else None
    if nodes == 1 or not (workload.gpu and fabric):
        return
    spec, main = pod["spec"], pod["spec"]["containers"][0]
    share = {resource: as_quantity(resource, n) for resource, n in fabric_requests(workload.gpu).items()}
    for part in ("requests", "limits"):
        main["resources"][part] |= share
    set_env(main, fabric.env)
    if fabric.ipc_lock:
        grant(spec, ["IPC_LOCK"], workload.settings, image_is_listed=workload.image_is_listed)
    pod["metadata"]["annotations"] = annotations_of(pod) | fabric.annotations
    if fabric.topology_key:
        pod["metadata"]["annotations"][names.TOPOLOGY_KEY] = fabric.topology_key


def hardware_selectors(pod: Obj) -> list[str]:
    """The node labels by which profiling, or a fabric's domain, may hold this pod to GPU nodes."""
    key = annotations_of(pod).get(names.TOPOLOGY_KEY)
    return [DEDICATED_LABEL, key] if key else [DEDICATED_LABEL]
