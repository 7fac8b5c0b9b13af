"""The GPUs that a user is shown: how many are free, and which sizes would start."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from devpod_spawner.core.api import results
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType, is_open_to
from devpod_spawner.core.objects import Node, Resources
from devpod_spawner.core.queue.admission import (
    Admit,
    Candidates,
    Constraints,
    Demand,
    Refuse,
    Wait,
    admit,
    obtainable,
    usable_nodes,
    usual_requests,
)
from devpod_spawner.core.storage.affinity import VolumeAffinity

_MOST_REMEMBERED = 256


class _Pool:
    """What is known of one GPU type's nodes, for as long as the catalog stands."""

    def __init__(self, gpu: GpuType) -> None:
        self.gpu = gpu
        self.obtainable: dict[str, int] = {}
        self._used: dict[str, Resources] = {}
        self._capacity: Capacity | None = None
        self._chosen: dict[str, list[Node]] = {}

    def follow(self, capacity: Capacity) -> None:
        if capacity is not self._capacity:
            for node in self.gpu.nodes:
                if (used := capacity.used_on(node)) is not self._used.get(node.name):
                    self._used[node.name] = used
                    self.obtainable[node.name] = obtainable(self.gpu, node, capacity)
            self._capacity = capacity

    def candidates(self, constraints: Constraints, affinities: Sequence[VolumeAffinity]) -> Candidates:
        usable = reachable = self._remembered(constraints, lambda: usable_nodes(self.gpu, constraints))
        if terms := [affinity.terms for affinity in affinities if affinity.terms]:
            reachable = self._remembered(
                (constraints, terms), lambda: [node for node in usable if all(map(node.matches_any, terms))]
            )
        for name in {affinity.in_use_on for affinity in affinities if affinity.in_use_on}:
            reachable = [node for node in reachable if node.name == name]
        roomiest = [max(reachable, key=lambda node: self.obtainable[node.name])] if reachable else []
        return Candidates(usable, reachable, roomiest)

    def _remembered(self, question: object, answer: Callable[[], list[Node]]) -> list[Node]:
        if (key := repr(question)) not in self._chosen:
            if len(self._chosen) >= _MOST_REMEMBERED:
                self._chosen.clear()
            self._chosen[key] = answer()
        return self._chosen[key]


class Availability:
    """Always exact. From one call to the next it looks again only at the nodes that have changed."""

    def __init__(self) -> None:
        self._catalog: Mapping[str, GpuType] = {}
        self._pools: list[_Pool] = []

    def __call__(
        self,
        capacity: Capacity,
        groups: Collection[str],
        constraints: Constraints,
        affinities: Sequence[VolumeAffinity],
    ) -> list[results.Gpu]:
        """What one user sees: `free` is the same for all, while `fits` also heeds their disks."""
        if capacity.catalog is not self._catalog:
            self._catalog, self._pools = capacity.catalog, list(map(_Pool, capacity.catalog.values()))
        open_pools = (pool for pool in self._pools if is_open_to(pool.gpu.settings.groups, groups))
        return [_offer(pool, capacity, constraints, affinities) for pool in open_pools]


def availability(
    capacity: Capacity,
    groups: Collection[str],
    constraints: Constraints,
    affinities: Sequence[VolumeAffinity],
) -> list[results.Gpu]:
    return Availability()(capacity, groups, constraints, affinities)


def free_gpus(gpu: GpuType, on_nodes: Iterable[int], capacity: Capacity) -> int:
    """The count that users, admins and the metrics all get, from what is `obtainable` on each usable node."""
    by_quota = (q.left // gpu.per_gpu[q.resource] for q in capacity.quotas if gpu.per_gpu.get(q.resource))
    return min([sum(on_nodes), *by_quota])


def _offer(
    pool: _Pool, capacity: Capacity, constraints: Constraints, affinities: Sequence[VolumeAffinity]
) -> results.Gpu:
    pool.follow(capacity)
    gpu, nodes = pool.gpu, pool.candidates(constraints, affinities)
    return results.Gpu(
        name=gpu.name,
        title=gpu.title,
        resource=gpu.resource,
        memory_gb=gpu.memory_gb,
        total=sum(node.allocatable[gpu.resource] for node in nodes.usable),
        free=free_gpus(gpu, (pool.obtainable[node.name] for node in nodes.usable), capacity),
        shared=gpu.shared,
        can_grow=gpu.can_grow,
        sizes=[
            _size(GpuChoice(gpu, n), capacity, constraints, affinities, nodes) for n in gpu.counts_on_offer
        ],
    )


def _size(
    choice: GpuChoice,
    capacity: Capacity,
    constraints: Constraints,
    affinities: Sequence[VolumeAffinity],
    nodes: Candidates,
) -> results.Size:
    requests = choice.type.requests(choice.count)
    verdict = admit(Demand(choice, usual_requests(choice), constraints, affinities), capacity, nodes)
    why_not = verdict.fact if isinstance(verdict, Wait) else None
    return results.Size(
        count=choice.count,
        cpu=requests["cpu"] / 1000,
        memory_bytes=requests["memory"],
        fits=isinstance(verdict, Admit),
        can_wait=isinstance(verdict, Wait),
        why_not=verdict.why.message if isinstance(verdict, Refuse) else why_not,
    )
