"""Which nodes a pod may use, whatever is free on them, and what holds it to those that the plan chose."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.hardware import architectures, profiling
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Constraints, Demand
from devpod_spawner.core.hardware.fabric import topology_key
from devpod_spawner.core.objects import Node, Obj
from devpod_spawner.core.storage.affinity import VolumeAffinity

# Kubernetes puts these on a node for as long as it is cordoned, out of reach or under pressure.
_PASSING_TAINTS = "node.kubernetes.io/"
# No real node's name starts with it.
_TO_COME = "+"


@dataclass(frozen=True)
class Pin:
    """Where a pod, or a job's ranks, must run. With no nodes, the scheduler chooses or an autoscaler adds them."""

    nodes: tuple[str, ...] = ()
    tolerations: Sequence[Obj] = ()
    """What it needs beyond its own to go there."""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    """The domain of a fabric in which the pool must grow."""
    avoid: tuple[str, ...] = ()
    """The nodes that the scheduler must not choose."""

    def avoiding(self, nodes: Iterable[str]) -> "Pin":
        return self if self.nodes else replace(self, avoid=tuple(sorted({*self.avoid, *nodes})))


def check_known(names: Iterable[str], nodes: Collection[str]) -> None:
    """Refuse a name that an admin typed, if no node has it."""
    for name in names:
        if name not in nodes:
            raise Refusal("no_such_node", f"There is no node {quoted(name)}.{suggestion(name, nodes)}")


def names_to_come(gpu: GpuType) -> list[str]:
    """Made-up names for the nodes that a pool may still add."""
    return [f"{_TO_COME}{gpu.name}/{n:05}" for n in range(gpu.count_to_come)]


def is_to_come(name: str) -> bool:
    return name.startswith(_TO_COME)


def new_node_suits(gpu: GpuType, constraints: Constraints, affinities: Sequence[VolumeAffinity]) -> bool:
    """Whether a pod could use a node that this pool adds."""
    return (
        architectures.suits_pool(gpu, constraints.architectures)
        and profiling.new_node_would_do(constraints.node_selector, gpu)
        and all(each.could_reach_a_new_node(gpu.settings.node_selector) for each in affinities)
    )


def usable_nodes(gpu: GpuType, constraints: Constraints) -> list[Node]:
    return [node for node in gpu.equipped if not constraints.obstacle(node, gpu)]


def pin(
    nodes: Sequence[str],
    affinities: Sequence[VolumeAffinity],
    capacity: Capacity,
    constraints: Constraints | None = None,
    gpu_type: str | None = None,
) -> Pin:
    """Pin a request to the nodes that the plan gave it, unless some are to come: no pool grows for a pinned pod."""
    if any(map(is_to_come, nodes)):
        gpu = capacity.catalog.get(gpu_type or "")
        if not (gpu and (key := topology_key(gpu, len(nodes)))):
            return Pin()
        domain = next((node.labels.get(key) for node in gpu.nodes if node.name in nodes), None)
        return Pin(node_selector={} if domain is None else {key: domain})
    if gpu_type:
        return Pin(tuple(nodes))
    at_disk = pin_to_disks(affinities, capacity, constraints or Constraints())
    return Pin(tuple(nodes) or at_disk.nodes, at_disk.tolerations)


def pin_to_disks(affinities: Sequence[VolumeAffinity], capacity: Capacity, constraints: Constraints) -> Pin:
    """The node that its disks hold work without GPUs to, if any."""
    name = next((each.in_use_on for each in affinities if each.in_use_on), None)
    if name is None and not all(each.could_reach_a_new_node({}) for each in affinities):
        suitable_first = sorted(capacity.nodes, key=constraints.suits, reverse=True)
        name = next((n.name for n in suitable_first if all(each.reaches(n) for each in affinities)), None)
    if name is None:
        return Pin()
    # The disk may be on a GPU node, whose taint would keep its owner from their own files.
    there = (gpu for gpu in capacity.catalog.values() if any(node.name == name for node in gpu.nodes))
    its_own = profiling.tolerations_for(node for node in capacity.nodes if node.name == name)
    return Pin((name,), (*(toleration for gpu in there for toleration in gpu.tolerations), *its_own))


def constraints_on_nodes(demand: Demand, capacity: Capacity) -> Callable[[Node], Constraints]:
    """The constraints of work without GPUs, by node. It tolerates a GPU node only to follow its disk there."""
    own, at_disk = demand.constraints, pin_to_disks(demand.affinities, capacity, demand.constraints)
    there = replace(own, tolerations=[*own.tolerations, *at_disk.tolerations])
    return lambda node: there if node.name in at_disk.nodes else own


def nodes_without_gpus(demand: Demand, capacity: Capacity) -> list[Node]:
    """Where work without GPUs may go, now or once a node is back."""
    on = constraints_on_nodes(demand, capacity)
    return [
        node
        for node in capacity.nodes
        if not on(node).obstacle(when_back(node), None) and demand.disks_reach(node)
    ]


def without_nodes(terms: Sequence[Obj], nodes: Iterable[str]) -> list[Obj]:
    """These nodeSelectorTerms, narrowed so that none holds for the `nodes`. A field selector takes one value."""
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    return [term | {"matchFields": [*term.get("matchFields", []), *fields]} for term in terms or [{}]]


def could_reach_gpus(demand: Demand, capacity: Capacity) -> bool:
    """Whether work without GPUs could land on a GPU node. The queue places it then, so that it strands none."""
    return any(node.name in capacity.kept_for_gpus for node in nodes_without_gpus(demand, capacity))


def when_back(node: Node) -> Node:
    """The node as it will be once it is neither cordoned nor down."""
    if node.in_service and not node.taints:
        return node
    lasting = tuple(taint for taint in node.taints if not taint["key"].startswith(_PASSING_TAINTS))
    return replace(node, in_service=True, taints=lasting)
