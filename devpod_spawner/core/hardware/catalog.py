"""The GPU types on offer, each with its share of a node, and a user's choice among them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.hardware.gpu_labels import Accelerator, accelerators_of, is_gpu_resource, uses_mps
from devpod_spawner.core.names import slug
from devpod_spawner.core.objects import Load, Node, Obj, Resources
from devpod_spawner.core.settings.devpod import GpuTypeSettings, Settings
from devpod_spawner.core.units import GIB, MIB, amount
from devpod_spawner.core.users.people import is_open_to

SIDECAR_REQUESTS = {"cpu": 10, "memory": 48 * MIB}


@dataclass(frozen=True)
class GpuType:
    """A kind of GPU that users can choose, with its nodes and the CPU and memory that each brings."""

    name: str
    title: str
    resource: str
    memory_gb: int | None
    shared: bool
    nodes: tuple[Node, ...]
    counts: tuple[int, ...]
    per_gpu: Mapping[str, int]
    part_of_node: Mapping[str, int]
    """A node's CPU and memory divided by its GPUs, with nothing left over. It is more than `per_gpu`."""
    tolerations: tuple[Obj, ...]
    runtime_class: str | None
    settings: GpuTypeSettings

    @cached_property
    def equipped(self) -> Sequence[Node]:
        """Those of its nodes that show their GPUs."""
        return [node for node in self.nodes if node.allocatable.get(self.resource)]

    @property
    def count_to_come(self) -> int:
        """How many nodes its pool may still add. One that has joined but shows no GPUs yet is still to come."""
        pool = self.settings
        return max(0, (pool.max_nodes or 0) - len(self.equipped)) if pool.gpus_per_node else 0

    @cached_property
    def total(self) -> int:
        """Its GPUs, with those of the nodes that its pool may still add."""
        present = sum(node.allocatable[self.resource] for node in self.equipped)
        return present + self.count_to_come * (self.settings.gpus_per_node or 0)

    @cached_property
    def most_on_a_node(self) -> int:
        present = (node.allocatable[self.resource] for node in self.equipped)
        return max([self.settings.gpus_per_node or 0, *present])

    @cached_property
    def uses_mps(self) -> bool:
        labels = (self.settings.node_selector, *(node.labels for node in self.nodes))
        return self.shared and any(map(uses_mps, labels))

    @property
    def can_grow(self) -> bool:
        return len(self.nodes) < (self.settings.max_nodes or 0)

    @property
    def counts_on_offer(self) -> list[int]:
        most = min(1, self.most_on_a_node) if self.shared else self.most_on_a_node
        return [count for count in self.counts if count <= most]

    def requests(self, count: int) -> Counter[str]:
        return Counter({resource: each * count for resource, each in self.per_gpu.items()})

    def blocked_by(self, count: int, requests: Resources) -> int:
        """The GPUs beyond its own `count` whose part of the node a pod with these requests takes."""
        parts = (math.ceil(requests.get(resource, 0) / each) for resource, each in self.part_of_node.items())
        return max(0, min(max(parts), self.most_on_a_node) - count)


@dataclass(frozen=True)
class GpuChoice:
    """A GPU type, and a count for each node."""

    type: GpuType
    count: int

    def __str__(self) -> str:
        return f"{self.count} × {self.type.title}"

    def large_enough(self, nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if node.allocatable.get(self.type.resource, 0) >= self.count]


class Catalog(dict[str, GpuType]):
    """GPU types by name. A lone variant, which is listed as `h100`, is also found as `h100-pcie`.

    So a request that was made for `h100-pcie` still finds its type while the nodes of the other variant are away.
    """

    def __init__(self, types: Mapping[str, GpuType], aliases: Mapping[str, str]) -> None:
        super().__init__(types)
        self._aliases = {alias: self[name] for alias, name in aliases.items()}

    def open_to(self, groups: Collection[str]) -> list[GpuType]:
        return [gpu for gpu in self.values() if is_open_to(gpu.settings.groups, groups)]

    def __missing__(self, name: str) -> GpuType:
        return self._aliases[name]

    def get(self, name: str, default: Any = None, /) -> Any:
        return super().get(name) or self._aliases.get(name, default)


def daemon_requests(loads: Iterable[Load]) -> dict[str | None, Counter[str]]:
    """What DaemonSets take, by node."""
    daemons: dict[str | None, Counter[str]] = defaultdict(Counter)
    for load in loads:
        if load.daemon:
            daemons[load.node].update(load.requests)
    return daemons


def build_catalog(settings: Settings, nodes: Sequence[Node], loads: Iterable[Load]) -> Catalog:
    daemons = daemon_requests(loads)
    aliases: dict[str, str] = {}
    if settings.gpu_types is None:
        pools, aliases = _discover(nodes)
    else:
        pools = {
            name: (declared, [node for node in nodes if _is_of_type(node, declared)])
            for name, declared in settings.gpu_types.items()
        }
    types = {
        name: _gpu_type(name, declared, members, settings, daemons)
        for name, (declared, members) in pools.items()
    }
    return Catalog(types, aliases)


def _is_of_type(node: Node, declared: GpuTypeSettings) -> bool:
    # With no selector, only the resource tells a pool's nodes from the rest of the cluster.
    recognisable = declared.node_selector or node.allocatable.get(declared.resource)
    return bool(recognisable) and node.matches_labels(declared.node_selector)


def _discover(nodes: Sequence[Node]) -> tuple[dict[str, tuple[GpuTypeSettings, list[Node]]], dict[str, str]]:
    """Find the GPU types from the nodes' labels. Returns their pools by name, and other names for them."""
    pools: dict[str, tuple[GpuTypeSettings, list[Node]]] = {}
    first_variants: dict[str, str] = {}
    found = [(each, node) for node in nodes for each in accelerators_of(node)]
    for each, node in sorted(found, key=lambda pair: (pair[0].name, pair[0].resource, pair[0].variant)):
        name = each.name
        if name in pools and pools[name][0].resource != each.resource:
            name = f"{name}-{slug(each.resource.partition('/')[2])}"[:63].strip("-.")
        if first_variants.setdefault(name, each.variant) != each.variant:
            name += each.variant
        if name not in pools:
            pools[name] = (GpuTypeSettings(title=each.title, resource=each.resource), [])
        pools[name][1].append(node)
    return pools, {name + variant: name for name, variant in first_variants.items() if variant}


def _gpu_type(
    name: str,
    declared: GpuTypeSettings,
    nodes: list[Node],
    settings: Settings,
    daemons: Mapping[str | None, Counter[str]],
) -> GpuType:
    equipped = [node for node in nodes if node.allocatable.get(declared.resource)]
    seen: list[Accelerator] = [
        each for node in equipped for each in accelerators_of(node) if each.resource == declared.resource
    ]
    defaults, fraction = settings.gpu_defaults, settings.queue.gpu_share_percent / 100
    per_gpu, part_of_node = {declared.resource: 1}, {}
    for resource, given in (("cpu", declared.cpu_per_gpu), ("memory", declared.memory_per_gpu)):
        parts = [_part(node, resource, declared.resource, daemons[node.name]) for node in equipped]
        shares = (_share(resource, part * fraction) for part in parts)
        per_gpu[resource] = amount(resource, given) if given else min(shares, default=0)
        by_share = (per_gpu[resource] + SIDECAR_REQUESTS[resource]) / fraction
        part_of_node[resource] = math.ceil(max(by_share, min(parts, default=0)))
    return GpuType(
        name=name,
        title=declared.title or name.upper(),
        resource=declared.resource,
        memory_gb=declared.memory_gb
        or min((each.memory_gb for each in seen if each.memory_gb), default=None),
        shared=declared.shared or declared.resource.endswith(".shared") or any(each.shared for each in seen),
        nodes=tuple(nodes),
        counts=tuple(sorted(set(declared.counts or defaults.counts))),
        per_gpu=per_gpu,
        part_of_node=part_of_node,
        tolerations=(
            *_usual_tolerations(declared.resource),
            *(each.model_dump(exclude_none=True) for each in (*defaults.tolerations, *declared.tolerations)),
        ),
        runtime_class=declared.runtime_class or defaults.runtime_class,
        settings=declared,
    )


def _usual_tolerations(resource: str) -> list[Obj]:
    vendor_key = resource.partition("/")[0] + "/gpu"
    return [
        *(
            {"key": key, "operator": "Exists", "effect": "NoSchedule"}
            for key in sorted({vendor_key, resource})
        ),
        {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"},
    ]


def _part(node: Node, resource: str, gpu_resource: str, daemons: Counter[str]) -> float:
    gpus = sum(n for name, n in node.allocatable.items() if name == gpu_resource or is_gpu_resource(name))
    return (node.allocatable.get(resource, 0) - daemons[resource]) / gpus


def _share(resource: str, with_sidecar: float) -> int:
    """What one GPU brings, rounded down to a figure that reads well."""
    share = int(with_sidecar) - SIDECAR_REQUESTS[resource]
    fine, coarse = (10, 500) if resource == "cpu" else (64 * MIB, GIB)
    step = coarse if share >= 8 * coarse else fine
    return max(fine, share - share % step)


def choose_gpu(text: str | None, catalog: Catalog, groups: Collection[str]) -> GpuChoice | None:
    """Read and check a choice such as `h100:2`. None stands for a pod with no GPU."""
    name, colon, digits = (part.strip() for part in (text or "cpu").lower().partition(":"))
    if name in ("cpu", "none") and digits in ("", "0"):
        return None
    if name in ("cpu", "none") or (colon and not re.fullmatch(r"0*[1-9][0-9]{0,5}", digits)):
        raise Refusal(
            "bad_gpu_count",
            f"{quoted(text or '')} is not a GPU choice. Write a type and a count of 1 or more, "
            "such as h100:2, or cpu for none.",
        )
    if not catalog.get(name):
        choices = [*(each.name for each in catalog.open_to(groups)), "cpu"]
        raise Refusal(
            "no_such_gpu_type",
            f"There is no GPU type {quoted(name)}.{suggestion(name, choices)} "
            f"The choices are: {', '.join(choices)}.",
        )
    gpu, count = catalog[name], int(digits or 1)
    check_open(gpu.title, gpu.settings.groups, groups, "gpu_type_not_allowed")
    _check_count(gpu, count)
    return GpuChoice(gpu, count)


def _check_count(gpu: GpuType, count: int) -> None:
    if not gpu.most_on_a_node:
        raise Refusal(
            "no_nodes", f"No node offers {gpu.title} now. Choose another type, or tell your administrator."
        )
    if gpu.shared and count > 1:
        raise Refusal(
            "shared_gpu_count",
            f"{gpu.title} is a share of a card, and two shares need not be two cards. "
            f"Ask for {gpu.name}:1, or for a type that is not shared.",
        )
    if count > gpu.most_on_a_node:
        raise Refusal(
            "more_than_a_node",
            f"A node holds at most {gpu.most_on_a_node} × {gpu.title}, so {count} cannot start. Ask for "
            "fewer. A multi-node job or dev pod (--nodes) has that number on each of its nodes.",
        )
    if count not in gpu.counts:
        offered = ", ".join(map(str, gpu.counts_on_offer))
        raise Refusal(
            "bad_gpu_count", f"{gpu.title} is not offered in a count of {count}. Choose: {offered}."
        )


def check_open(title: str, allowed_groups: Sequence[str], groups: Collection[str], reason: str) -> None:
    if not is_open_to(allowed_groups, groups):
        raise Refusal(
            reason,
            f"{title} is only for members of {' or '.join(allowed_groups)}. "
            "Choose another, or ask your administrator to add you.",
        )
