"""Processor architectures: their labels, the affinity that holds a pod to some, and the refusal of other images."""

from collections.abc import Collection, Iterable, Sequence

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.objects import Node, Obj
from devpod_spawner.core.storage.affinity import VolumeAffinity

ARCH = "kubernetes.io/arch"


def architecture_of(node: Node) -> str:
    return node.labels.get(ARCH, "unknown")


def held_terms(terms: Sequence[Obj], architectures: Collection[str]) -> list[Obj]:
    """Narrow node affinity terms to these architectures. Terms are alternatives, so each gets the condition."""
    if not architectures:
        return list(terms)
    condition = {"key": ARCH, "operator": "In", "values": sorted(architectures)}
    return [
        term | {"matchExpressions": [*(term.get("matchExpressions") or []), condition]}
        for term in terms or [{}]
    ]


def hold_to(spec: Obj, architectures: Collection[str]) -> None:
    """Keep a pod to these architectures, also where the scheduler or an autoscaler chooses its node."""
    if architectures:
        affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required["nodeSelectorTerms"] = held_terms(required.get("nodeSelectorTerms") or [], architectures)


def required_by(terms: Sequence[Obj]) -> frozenset[str] | None:
    """The architectures that these terms hold a pod to. None: any."""
    allowed: set[str] = set()
    for term in terms:
        lists = [each["values"] for each in term.get("matchExpressions") or [] if _is_ours(each)]
        if not lists:
            return None
        allowed |= set(lists[0]).intersection(*lists)
    return frozenset(allowed) if terms else None


def without_architectures(terms: Sequence[Obj]) -> list[Obj]:
    return [
        term | {"matchExpressions": [e for e in term.get("matchExpressions") or [] if not _is_ours(e)]}
        for term in terms
    ]


def _is_ours(expression: Obj) -> bool:
    return (expression["key"], expression["operator"]) == (ARCH, "In")


def of_pool(gpu: GpuType) -> set[str]:
    """The architectures of a pool's nodes, and so of a new one. Empty for an empty pool that does not say."""
    declared = gpu.settings.node_selector.get(ARCH)
    return {declared} if declared else set(map(architecture_of, gpu.nodes))


def suits_pool(gpu: GpuType, supported: Collection[str] | None) -> bool:
    found = of_pool(gpu)
    return supported is None or not found or not found.isdisjoint(supported)


def in_words(architectures: Iterable[str]) -> str:
    return " or ".join(sorted(set(architectures)))


def misfit_on_gpus(
    supported: Collection[str], choice: GpuChoice, affinities: Sequence[VolumeAffinity], size: int = 1
) -> Refusal | None:
    """Refuse an image that too few nodes of a GPU type, or none beside its disks, could run."""
    gpu, pool = choice.type, choice.type.settings
    fit = [node for node in gpu.nodes if architecture_of(node) in supported]
    if not suits_pool(gpu, supported):
        return _refusal(supported, f"the {gpu.title} nodes are {in_words(of_pool(gpu))}", "another GPU type")
    if len(fit) == len(gpu.nodes):
        return None
    to_come = max(0, (pool.max_nodes or 0) - len(gpu.nodes))
    large_enough = sum(node.allocatable.get(gpu.resource, 0) >= choice.count for node in fit) + to_come
    if size > max(1, large_enough):
        return _refusal(
            supported, f"only {large_enough} of the {gpu.title} nodes would do", "ask for fewer nodes"
        )
    for affinity in affinities:
        reached = [node for node in gpu.nodes if affinity.reaches_when_idle(node)]
        could_follow = to_come and affinity.could_reach_a_new_node(pool.node_selector)
        if reached and not could_follow and not any(node in fit for node in reached):
            return _beside_disk(supported, affinity, reached)
    return None


def misfit_without_gpus(
    supported: Collection[str],
    open_nodes: Sequence[Node],
    tied_to: Node | None,
    affinities: Sequence[VolumeAffinity],
) -> Refusal | None:
    """Refuse an image that cannot run on the node that a disk has it `tied_to`, or else on any of the `open_nodes`."""
    if tied_to:
        affinity = next(each for each in affinities if each.in_use_on or each.terms)
        return None if architecture_of(tied_to) in supported else _beside_disk(supported, affinity, [tied_to])
    found = set(map(architecture_of, open_nodes))
    if found and found.isdisjoint(supported):
        return _refusal(supported, f"the nodes for pods without GPUs are {in_words(found)}", "ask for a GPU")
    for affinity in affinities:
        reached = [node for node in open_nodes if affinity.reaches(node)]
        if reached and not any(architecture_of(node) in supported for node in reached):
            return _beside_disk(supported, affinity, reached)
    return None


def _beside_disk(supported: Collection[str], affinity: VolumeAffinity, nodes: Sequence[Node]) -> Refusal:
    there = in_words(map(architecture_of, nodes))
    if affinity.in_use_on:
        fact = f"the disk {affinity.claim} is in use on {affinity.in_use_on}, which is {there}"
        return _refusal(supported, fact, "stop the pod or job that uses the disk")
    return _refusal(
        supported, f"only {there} nodes reach the disk {affinity.claim}", "ask to have the disk moved"
    )


def _refusal(supported: Collection[str], fact: str, other_way: str) -> Refusal:
    message = f"The image runs on {in_words(supported)}, and {fact}. Choose another image, or {other_way}."
    return Refusal("wrong_architecture", message, "image")
