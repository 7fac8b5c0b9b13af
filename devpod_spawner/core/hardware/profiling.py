"""Who may profile, and which nodes are set aside for it."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.objects import Node, Obj
from devpod_spawner.core.settings.hardware import ProfilingSettings
from devpod_spawner.core.storage.affinity import VolumeAffinity

DEDICATED_LABEL = "gpu.monitoring/profiling-dedicated"
DEDICATED = {DEDICATED_LABEL: "true"}
# For operators who keep other work off those nodes altogether.
TOLERATION = {"key": DEDICATED_LABEL, "operator": "Exists", "effect": "NoSchedule"}


def is_dedicated(node: Node) -> bool:
    return selects_dedicated(node.labels)


def selects_dedicated(selector: Mapping[str, str]) -> bool:
    return selector.get(DEDICATED_LABEL) == "true"


def tolerations_for(nodes: Iterable[Node]) -> list[Obj]:
    """What a pod must tolerate to follow its disk, which a profiling pod may have left on one of these nodes."""
    taints = (taint for node in nodes for taint in node.taints)
    return [dict(TOLERATION)] if any(taint["key"] == DEDICATED_LABEL for taint in taints) else []


def new_node_would_do(selector: Mapping[str, str], gpu: GpuType) -> bool:
    """Whether a pool's next node suits a selector for profiling. Only the labels of its pool are known."""
    return not selects_dedicated(selector) or selects_dedicated(gpu.settings.node_selector)


def may_profile(settings: ProfilingSettings, groups: Collection[str]) -> bool:
    return any(group in groups for group in settings.groups)


def check_profiling(settings: ProfilingSettings, gpu: GpuChoice | None, groups: Collection[str]) -> None:
    if not may_profile(settings, groups):
        message = (
            f"Profiling is only for members of {' or '.join(settings.groups)}. "
            "Leave it out, or ask your administrator to add you."
            if settings.groups
            else "This hub allows nobody to profile. Leave it out, or ask your administrator to set "
            "DevPod.profiling.groups."
        )
        raise Refusal("profiling_not_allowed", message, "profiling")
    if gpu is None:
        raise Refusal(
            "bad_request", "Profiling runs on GPU nodes. Choose a GPU too, or leave it out.", "profiling"
        )


def too_few_dedicated(choice: GpuChoice, size: int, catalog: Mapping[str, GpuType]) -> Refusal | None:
    """Why `size` nodes for profiling are never to be had, if so."""
    gpu = choice.type
    have = sum(map(is_dedicated, choice.large_enough(gpu.nodes)))
    if have >= size:
        return None
    if have:
        fact = f"This needs {size} profiling nodes with {choice} each, and the cluster has {have}."
        return Refusal("no_profiling_nodes", f"{fact} Ask for fewer.", "nodes")
    open_to_all = (each for each in catalog.values() if each is not gpu and not each.settings.groups)
    others = [each.name for each in open_to_all if any(map(is_dedicated, each.nodes))]
    advice = f"Choose {' or '.join(others)}, or ask" if others else "Ask"
    return Refusal(
        "no_profiling_nodes",
        f"No node with {choice} is set aside for profiling. "
        f"{advice} your administrator to label one {DEDICATED_LABEL}=true.",
        "profiling",
    )


def disk_out_of_reach(gpu: GpuType, affinities: Sequence[VolumeAffinity]) -> Refusal | None:
    for affinity in affinities:
        if not any(affinity.reaches_when_idle(node) for node in gpu.nodes if is_dedicated(node)):
            return Refusal(
                "disk_elsewhere",
                f"The disk {affinity.claim} is {affinity.place}, where no {gpu.title} node is set aside for profiling. "
                "Leave profiling out, or ask your administrator to move the disk.",
                "profiling",
            )
    return None
