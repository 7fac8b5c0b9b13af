"""Which nodes could take a request if nothing but their DaemonSets ran, and the refusal if too few could."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import SIDECAR_REQUESTS, GpuChoice
from devpod_spawner.core.objects import Node, Resources
from devpod_spawner.core.pods.local_disk import LOCAL_DISK
from devpod_spawner.core.queue.admission import Constraints, Demand, admit_without_gpus
from devpod_spawner.core.settings.policy import CpuPool
from devpod_spawner.core.units import GIB, amount, describe_amount

# Kubernetes puts these on a node for as long as it is cordoned, out of reach or under pressure.
_PASSING_TAINTS = "node.kubernetes.io/"
_FIELDS = {"cpu": "cpu", "memory": "memory", LOCAL_DISK: "scratch"}
_TITLES = {"cpu": "CPU", LOCAL_DISK: "local disk"}


@dataclass(frozen=True)
class _Nodes:
    """Some nodes of one size."""

    count: int
    room: Resources
    """For the resources that are known, the most that one pod could have."""

    def lacks(self, requests: Resources) -> list[str]:
        return [resource for resource, most in self.room.items() if requests.get(resource, 0) > most]


def constraints_on_nodes(demand: Demand, capacity: Capacity) -> Callable[[Node], Constraints]:
    """Those of work without GPUs, which tolerates the taints of a GPU node only to follow its disk there."""
    own, tied = demand.constraints, admit_without_gpus(demand.affinities, capacity, demand.constraints)
    there = replace(own, tolerations=[*own.tolerations, *tied.tolerations])
    return lambda node: there if node.name == tied.node else own


def nodes_without_gpus(demand: Demand, capacity: Capacity) -> list[Node]:
    """Where work without GPUs may go, now or once a node is back."""
    on = constraints_on_nodes(demand, capacity)
    return [
        node
        for node in capacity.nodes
        if not on(node).obstacle(_when_back(node), None)
        and all(affinity.reaches_when_idle(node) for affinity in demand.affinities)
    ]


def could_reach_gpus(demand: Demand, capacity: Capacity) -> bool:
    """If so the queue places this work without GPUs, since the scheduler would let it strand them."""
    return any(node.name in capacity.kept_for_gpus for node in nodes_without_gpus(demand, capacity))


def _when_back(node: Node) -> Node:
    if node.in_service and not node.taints:
        return node
    lasting = tuple(taint for taint in node.taints if not taint["key"].startswith(_PASSING_TAINTS))
    return replace(node, in_service=True, taints=lasting)


def never_fits(each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    """`each` is what one rank needs, on a node of its own."""
    if each.gpu:
        return _never_on_gpus(each.gpu, each, size, capacity)
    nodes = nodes_without_gpus(each, capacity)
    kinds = [_Nodes(1, {r: capacity.most_without_gpus(node, r) for r in each.requests}) for node in nodes]
    if any(node.name in capacity.kept_for_gpus for node in nodes):
        advice = (
            " The rest of a GPU node is kept for its GPUs. Ask for less, or for GPUs, which bring their share. "
            "Your administrator can leave more with DevPod.queue.gpu_share_percent."
        )
        return _too_small(each.requests, size, kinds, "without GPUs", advice)
    pool = capacity.settings.queue.cpu_pool
    if pool and all(affinity.could_reach_a_new_node({}) for affinity in each.affinities if affinity.terms):
        kinds = _with_pool(kinds, pool)
    # With no node to go by, there may be a pool that an autoscaler grows from zero.
    if not kinds and size == 1:
        return None
    advice = " Ask for less. If an autoscaler adds such nodes, ask your administrator to set DevPod.queue.cpu_pool."
    return _too_small(each.requests, size, kinds, "without GPUs", advice)


def _with_pool(present: Sequence[_Nodes], pool: CpuPool) -> list[_Nodes]:
    room = {"cpu": amount("cpu", pool.cpu), "memory": amount("memory", pool.memory)}
    return [*present, _Nodes(pool.max_nodes, room)]


def _never_on_gpus(choice: GpuChoice, each: Demand, size: int, capacity: Capacity) -> Refusal | None:
    gpu, pool = choice.type, choice.type.settings
    equipped = [node for node in gpu.nodes if node.allocatable.get(gpu.resource)]
    if pool.max_nodes:
        # A new node is taken to be like the pool's largest, or with none, to hold its GPUs' parts.
        room = {
            resource: max(
                (capacity.most(node, resource) for node in equipped),
                default=gpu.part_of_node[resource] * gpu.most_on_a_node,
            )
            for resource in SIDECAR_REQUESTS
        }
        if equipped:
            room[LOCAL_DISK] = max(capacity.most(node, LOCAL_DISK) for node in equipped)
        kinds = [_Nodes(max(size, pool.max_nodes), room)]
    else:
        selected = (node for node in equipped if each.constraints.selects(node))
        kinds = [
            _Nodes(1, {resource: capacity.most(node, resource) for resource in each.requests})
            for node in selected
            if all(affinity.reaches_when_idle(node) for affinity in each.affinities)
        ]
    return _too_small(each.requests, size, kinds, f"with {choice}", " Ask for less.") if kinds else None


def _too_small(
    requests: Resources, size: int, kinds: Sequence[_Nodes], what: str, advice: str
) -> Refusal | None:
    large_enough = sum(kind.count for kind in kinds if not kind.lacks(requests))
    if large_enough >= size:
        return None
    if large_enough or not kinds:
        message = f"This needs {size} nodes, and the cluster has {large_enough} that could take it {what}."
        return Refusal("more_than_the_cluster", f"{message} Ask for fewer.", "nodes")
    nearest = min(
        kinds, key=lambda kind: max(requests[r] / (kind.room[r] or 1) for r in kind.lacks(requests))
    )
    resource = nearest.lacks(requests)[0]
    # Users ask for their own container, so the figures leave our sidecar out.
    ours = SIDECAR_REQUESTS.get(resource, 0)
    need = describe_amount(resource, max(0, requests[resource] - ours))
    most = describe_amount(resource, _rounded_down(resource, max(0, nearest.room[resource] - ours)))
    title = _TITLES.get(resource, resource)
    message = f"This needs {need} of {title}, more than a node holds for work {what}: the most is {most}."
    advice = advice if resource in SIDECAR_REQUESTS else " Ask for less."
    return Refusal("more_than_a_node", message + advice, _FIELDS.get(resource))


def _rounded_down(resource: str, value: int) -> int:
    """So that the figure shown can itself be asked for."""
    is_in_gib = resource.endswith(("memory", "storage")) and value >= GIB
    return value * 10 // GIB * GIB // 10 if is_in_gib else value
