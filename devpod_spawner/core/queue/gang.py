"""Whether all the ranks of a job can start now, each on a node of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.fabric import largest_domain, never_together, topology_key
from devpod_spawner.core.hardware.node_fit import never_fits
from devpod_spawner.core.hardware.profiling import (
    disk_out_of_reach,
    is_dedicated,
    new_node_would_do,
    selects_dedicated,
    too_few_dedicated,
)
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.queue.admission import (
    Admit,
    Constraints,
    Demand,
    Refuse,
    Wait,
    admit,
    admit_without_gpus,
    can_grow,
    check_quotas,
    fitting_nodes,
    wrong_architecture,
)
from devpod_spawner.core.queue.timelines.hosts import is_to_come
from devpod_spawner.core.storage.affinity import VolumeAffinity


@dataclass(frozen=True)
class AdmitGang:
    """With no nodes, the scheduler chooses, or an autoscaler adds them."""

    nodes: tuple[str, ...]
    tolerations: Sequence[Obj] = ()
    node_selector: Mapping[str, str] = field(default_factory=dict)
    """The domain of a fabric in which the pool must grow."""


def pin(
    nodes: Sequence[str],
    affinities: Sequence[VolumeAffinity],
    capacity: Capacity,
    constraints: Constraints | None = None,
    gpu_type: str | None = None,
) -> AdmitGang:
    """For a request that the queue has given these nodes. A pool only grows for pods that are not pinned."""
    if not (gpu_type or any(map(is_to_come, nodes))):
        alone = admit_without_gpus(affinities, capacity, constraints)
        return AdmitGang(tuple(nodes) or ((alone.node,) if alone.node else ()), tuple(alone.tolerations))
    if not any(map(is_to_come, nodes)):
        return AdmitGang(tuple(nodes))
    gpu = capacity.catalog.get(gpu_type or "")
    if not (gpu and (key := topology_key(gpu, len(nodes)))):
        return AdmitGang(())
    domain = next((node.labels.get(key) for node in gpu.nodes if node.name in nodes), None)
    return AdmitGang((), node_selector={} if domain is None else {key: domain})


def admit_gang(each: Demand, size: int, capacity: Capacity) -> AdmitGang | Wait | Refuse:
    """`each` is what one rank needs."""
    if each.gpu and size > 1:
        gpu = each.gpu.type
        large_enough = sum(node.allocatable.get(gpu.resource, 0) >= each.gpu.count for node in gpu.nodes)
        if size > (most := max(large_enough, gpu.settings.max_nodes or 0)):
            message = (
                f"This needs {size} nodes with {each.gpu} each, and the cluster has {most}. Ask for fewer."
            )
            return Refuse(Refusal("more_than_the_cluster", message, "nodes"))
    if why := _lacks_the_hardware(each, size, capacity):
        return Refuse(why)
    alone = admit(each, capacity)
    if isinstance(alone, Refuse) and alone.why.reason != "more_than_a_node":
        return alone
    if why := wrong_architecture(each, capacity, size) or never_fits(each, size, capacity):
        return Refuse(why)
    whole = replace(each, requests={resource: need * size for resource, need in each.requests.items()})
    if verdict := check_quotas(whole, capacity):
        return verdict
    if not isinstance(alone, Admit):
        return alone
    if each.gpu is None or size == 1:
        return AdmitGang((alone.node,) if alone.node else (), tuple(alone.tolerations))
    anywhere, key = fitting_nodes(each.gpu.type, each, capacity), topology_key(each.gpu.type, size)
    fitting = largest_domain(anywhere, key)
    if len(fitting) >= size:
        return AdmitGang(tuple(node.name for node in fitting[:size]))
    if can_grow(each.gpu, each, capacity, new_nodes=size - len(fitting)):
        return AdmitGang(())
    fact = f"{each.gpu} are free on {len(fitting)} of the {size} nodes that it needs"
    if len(fitting) < len(anywhere):
        fact += f" with the same {key}"
    return Wait(Refusal("no_free_gpus", f"{fact}."))


def _lacks_the_hardware(each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    if each.gpu is None:
        return None
    gpu, selector, nodes = each.gpu.type, each.constraints.node_selector, each.gpu.type.nodes
    if selects_dedicated(selector):
        if why := too_few_dedicated(each.gpu, size, capacity.catalog) or disk_out_of_reach(
            gpu, each.affinities
        ):
            return why
        nodes = tuple(filter(is_dedicated, nodes))
    # A pool that an autoscaler keeps can be made anew, in one domain.
    is_renewed = gpu.settings.max_nodes and new_node_would_do(selector, gpu)
    return never_together(each.gpu, size, nodes) if size > 1 and not is_renewed else None
