"""Processor architectures, as node labels and as the node affinity that holds a pod to some of them."""

from collections.abc import Collection, Iterable, Sequence

from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.objects import Node, Obj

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
