"""Why a request could never start, even if only DaemonSets ran. Whether it starts now is for the plan to say."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware import architectures, node_selection, profiling
from devpod_spawner.core.hardware.architectures import misfit_on_gpus, misfit_without_gpus
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, GpuChoice, GpuType
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.hardware.fabric import never_together
from devpod_spawner.core.objects import LOCAL_DISK, Resources
from devpod_spawner.core.units import GIB, amount, describe_amount

_FIELDS = {"cpu": "cpu", "memory": "memory", LOCAL_DISK: "scratch"}
_TITLES = {"cpu": "CPU", LOCAL_DISK: "local disk"}


def why_never(each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    """The refusal for `size` ranks that need `each` on a node of their own, or None if they may wait."""
    choice = each.gpu
    if choice is None:
        return (
            _wrong_architecture_without_gpus(each, capacity)
            or _over_resource_quota(each, 1, capacity)
            or _too_large_without_gpus(each, size, capacity)
            or _over_resource_quota(each, size, capacity)
        )
    supported = each.constraints.architectures
    return (
        _lacks_the_hardware(choice, each, size, capacity)
        or (None if supported is None else misfit_on_gpus(supported, choice, each.affinities, size))
        or _over_resource_quota(each, 1, capacity)
        or _disk_elsewhere(choice.type, each)
        or _too_large_on_gpus(choice, each, size, capacity)
        or _over_resource_quota(each, size, capacity)
        or _on_no_node(choice, each, capacity)
    )


def _over_resource_quota(each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    needs = ((quota, each.requests.get(quota.resource, 0) * size) for quota in capacity.quotas)
    return next((quota.refusal(need) for quota, need in needs if need > quota.limit), None)


def _lacks_the_hardware(choice: GpuChoice, each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    """Refuse for want of enough nodes, of nodes for profiling, or of a fabric between them."""
    gpu, selector, nodes = choice.type, each.constraints.node_selector, choice.type.nodes
    if size > 1 and size > (most := max(len(choice.large_enough(nodes)), gpu.settings.max_nodes or 0)):
        message = f"This needs {size} nodes with {choice} each, and the cluster has {most}. Ask for fewer."
        return Refusal("more_than_the_cluster", message, "nodes")
    # A pool that an autoscaler keeps can be made anew, in one domain and within a disk's reach.
    if gpu.settings.max_nodes and profiling.new_node_would_do(selector, gpu):
        return None
    if profiling.selects_dedicated(selector):
        why = profiling.too_few_dedicated(choice, size, capacity.catalog)
        if why := why or profiling.disk_out_of_reach(gpu, each.affinities):
            return why
        nodes = tuple(filter(profiling.is_dedicated, nodes))
    return never_together(choice, size, nodes) if size > 1 else None


def _wrong_architecture_without_gpus(demand: Demand, capacity: Capacity) -> Refusal | None:
    constraints = demand.constraints
    if (supported := constraints.architectures) is None:
        return None
    otherwise = replace(constraints, node_terms=architectures.without_architectures(constraints.node_terms))
    at_disk = node_selection.pin_to_disks(demand.affinities, capacity, constraints)
    return misfit_without_gpus(
        supported,
        [node for node in capacity.nodes if not otherwise.obstacle(node, None)],
        next((node for node in capacity.nodes if node.name in at_disk.nodes), None),
        demand.affinities,
    )


def _could_use_a_new_node(gpu: GpuType, demand: Demand) -> bool:
    suits = node_selection.new_node_suits(gpu, demand.constraints, demand.affinities)
    return suits and gpu.count_to_come > 0


def _has_a_usable_node(gpu: GpuType, demand: Demand) -> bool:
    return any(not demand.constraints.obstacle(node, gpu) for node in gpu.equipped)


def _disk_elsewhere(gpu: GpuType, demand: Demand) -> Refusal | None:
    if _could_use_a_new_node(gpu, demand):
        return None
    for disk in demand.affinities:
        if gpu.nodes:
            is_stranded = not any(map(disk.reaches_when_idle, gpu.nodes)) and _has_a_usable_node(gpu, demand)
        else:
            is_stranded = not (disk.in_use_on or disk.could_reach_a_new_node(gpu.settings.node_selector))
        if is_stranded:
            return Refusal(
                "disk_elsewhere",
                f"The disk {disk.claim} is {disk.place}, where there is no {gpu.title}. "
                "Choose another type, or ask your administrator to move the disk.",
            )
    return None


def _on_no_node(choice: GpuChoice, demand: Demand, capacity: Capacity) -> Refusal | None:
    """Refuse what a pool that cannot grow has too little of, such as a device that its nodes lack."""
    gpu = choice.type
    if _could_use_a_new_node(gpu, demand) or not _has_a_usable_node(gpu, demand):
        return None
    for resource, need in demand.requests.items():
        if all(capacity.most(node, resource) < need for node in gpu.nodes):
            fact = f"{choice} needs {describe_amount(resource, need)} of {resource}, more than a node holds"
            return Refusal("more_than_a_node", f"{fact}. Ask for fewer.")
    return None


@dataclass(frozen=True)
class _Nodes:
    """Some nodes of one size."""

    count: int
    most: Resources
    """For the resources that are known, the most that one pod could have."""

    def lacks(self, requests: Resources) -> list[str]:
        return [resource for resource, most in self.most.items() if requests.get(resource, 0) > most]


def _too_large_without_gpus(each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    nodes, pool = node_selection.nodes_without_gpus(each, capacity), capacity.settings.queue.cpu_pool
    kinds = [_Nodes(1, {r: capacity.most_without_gpus(node, r) for r in each.requests}) for node in nodes]
    advice = (
        "Ask for less. If an autoscaler adds such nodes, ask your administrator to set DevPod.queue.cpu_pool."
    )
    if any(node.name in capacity.kept_for_gpus for node in nodes):
        advice = (
            "The rest of a GPU node is kept for its GPUs. Ask for less, or for GPUs, which bring their share. "
            "Your administrator can leave more with DevPod.queue.gpu_share_percent."
        )
    elif pool and all(disk.could_reach_a_new_node({}) for disk in each.affinities if disk.terms):
        most = {"cpu": amount("cpu", pool.cpu), "memory": amount("memory", pool.memory)}
        kinds.append(_Nodes(pool.max_nodes, most))
    if kinds:
        return _too_large(each.requests, size, kinds, "without GPUs", advice)
    # With no node to go by, there may be a pool that an autoscaler grows from zero.
    return _too_few(size, 0, "without GPUs") if size > 1 else None


def _too_large_on_gpus(choice: GpuChoice, each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    gpu = choice.type
    kinds: Iterable[_Nodes]
    if max_nodes := gpu.settings.max_nodes:
        # A new node is taken to be like the pool's largest, or with none, to hold its GPUs' parts.
        most = {resource: part * gpu.most_on_a_node for resource, part in gpu.part_of_node.items()}
        if gpu.equipped:
            most = {r: max(capacity.most(node, r) for node in gpu.equipped) for r in (*most, LOCAL_DISK)}
        kinds = [_Nodes(max(size, max_nodes), most)]
    else:
        kinds = (
            _Nodes(1, {resource: capacity.most(node, resource) for resource in each.requests})
            for node in gpu.equipped
            if each.disks_reach(node) and each.constraints.selects(node)
        )
    return _too_large(each.requests, size, kinds, f"with {choice}", "Ask for less.")


def _too_large(
    requests: Resources, size: int, kinds: Iterable[_Nodes], what: str, advice: str
) -> Refusal | None:
    """Refuse with the shortfall, unless `size` nodes are large enough. It reads no more `kinds` than it must."""
    large_enough, too_small = 0, []
    for kind in kinds:
        if kind.lacks(requests):
            too_small.append(kind)
        elif (large_enough := large_enough + kind.count) >= size:
            return None
    if large_enough:
        return _too_few(size, large_enough, what)
    if not too_small:
        return None
    nearest = min(
        too_small, key=lambda kind: max(requests[r] / (kind.most[r] or 1) for r in kind.lacks(requests))
    )
    resource = nearest.lacks(requests)[0]
    # Users ask for their own container, so the figures leave our sidecar out.
    ours = SIDECAR_REQUESTS.get(resource, 0)
    need = describe_amount(resource, max(0, requests[resource] - ours))
    most = describe_amount(resource, _rounded_down(resource, max(0, nearest.most[resource] - ours)))
    title = _TITLES.get(resource, resource)
    message = f"This needs {need} of {title}, more than a node holds for work {what}: the most is {most}."
    advice = advice if resource in SIDECAR_REQUESTS else "Ask for less."
    return Refusal("more_than_a_node", f"{message} {advice}", _FIELDS.get(resource))


def _too_few(size: int, large_enough: int, what: str) -> Refusal:
    fact = f"This needs {size} nodes, and the cluster has {large_enough} that could take it {what}"
    return Refusal("more_than_the_cluster", f"{fact}. Ask for fewer.", "nodes")


def _rounded_down(resource: str, value: int) -> int:
    """Round memory and storage down to a tenth of a GiB, so that the figure shown can itself be asked for."""
    is_in_gib = resource.endswith(("memory", "storage")) and value >= GIB
    return value * 10 // GIB * GIB // 10 if is_in_gib else value
