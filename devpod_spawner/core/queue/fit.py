"""Whether a new request would start now, for readers that cannot wait for a whole plan.

It asks the planner's own timelines, laid out for a few nodes, with the slots that the last plan has on them.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.hardware.demand import Constraints, Demand
from devpod_spawner.core.hardware.node_selection import names_to_come, usable_nodes
from devpod_spawner.core.objects import Node, Resources
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.explain import Candidates
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, Slot
from devpod_spawner.core.queue.leases import Kind, lease_rule
from devpod_spawner.core.queue.order import Rank, ranked
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.planner import Plan
from devpod_spawner.core.queue.seats import find_seat, seeking_seats
from devpod_spawner.core.queue.terms import choose_priority
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity
from devpod_spawner.core.queue.timelines.kept import opens_to
from devpod_spawner.core.queue.window_waits import why_closed
from devpod_spawner.core.storage.affinity import VolumeAffinity
from devpod_spawner.core.users.people import Person

# The nodes tried for each rank. A cluster with no more than this is laid out whole.
_NODES_TRIED = 16
# The planned starts on any node that are counted against a ResourceQuota.
_SLOTS_UNDER_A_QUOTA = 100
_MOST_REMEMBERED = 256


class Pool:
    """An index of one GPU type's nodes. After a change it looks again only at those whose pods have changed."""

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
                    self.obtainable[node.name] = capacity.obtainable(self.gpu, node)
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


class QueueCache:
    """What lasts from one read to the next: the last plan, and each GPU type's `Pool`."""

    def __init__(self, plan: Plan | None = None) -> None:
        self.plan = plan
        self._pools: dict[str, Pool] = {}

    def pool(self, gpu: GpuType, capacity: Capacity) -> Pool:
        if (pool := self._pools.get(gpu.name)) is None or pool.gpu is not gpu:
            pool = self._pools[gpu.name] = Pool(gpu)
        pool.follow(capacity)
        return pool


@dataclass(frozen=True)
class Fit:
    """The answer to what would start now for one person with these `claims`, leaving their own quotas aside."""

    cluster_state: ClusterState
    cache: QueueCache
    person: Person
    claims: Collection[str] = ()

    @property
    def capacity(self) -> Capacity:
        return self.cluster_state.capacity

    @cached_property
    def affinities(self) -> list[VolumeAffinity]:
        return self.cluster_state.affinities(self.claims)

    @cached_property
    def _plan(self) -> Plan:
        return self.cache.plan or Plan(self.cluster_state)

    def slots_now(
        self, demands: Sequence[Demand], nodes: int = 1, kind: Kind = "pod", duration: str | None = None
    ) -> list[Slot | None]:
        """For each demand for GPUs, taken alone: where it would start now, or None if it would wait."""
        items = [self._item(n, demand, nodes, kind, duration) for n, demand in enumerate(demands)]
        pairs = zip(items, demands, strict=True)
        names = {
            name for item, each in pairs if each.gpu for name in self._worth_trying(each.gpu, each, item)
        }
        if not names:
            return [None] * len(items)
        if len(self.capacity.nodes) <= _NODES_TRIED:
            names.update(node.name for node in self.capacity.nodes)
        planned = [each for name in names for each in self._plan.by_node.get(name, ())]
        # Through a ResourceQuota, work on other nodes bears on it too.
        elsewhere = self._plan.soonest_first[:_SLOTS_UNDER_A_QUOTA] if self.capacity.quotas else ()
        cluster_state = self.cluster_state.narrowed_to(None if elsewhere else names, self.claims)
        free_capacity = FreeCapacity(cluster_state.without_quotas(), only=names)
        for gpu in (*self.capacity.catalog.values(), None):
            free_capacity.hosts.of_type(gpu)
        for item, slot in self._ahead_of(items, [*planned, *elsewhere], cluster_state):
            laid_out = tuple(name for name in slot.nodes if name in free_capacity.hosts.named)
            free_capacity.take(item, Slot(slot.start, laid_out), item.request.span)
        return [self._slot_now(item, free_capacity) for item in items]

    def _slot_now(self, item: QueueItem, free_capacity: FreeCapacity) -> Slot | None:
        state = self.cluster_state
        seat = find_seat(item, free_capacity, state) if seeking_seats([item], state) else None
        return (
            seat.slot
            if seat and seat.slot.start == state.now
            else free_capacity.slot_now(item, item.request.span)
        )

    def why_closed(self, demand: Demand, kind: Kind) -> Refusal | None:
        """The maintenance or the reservation that keeps a demand from starting now."""
        return why_closed(self._item(0, demand, 1, kind, None), self.cluster_state)

    def _item(self, number: int, demand: Demand, nodes: int, kind: Kind, duration: str | None) -> QueueItem:
        settings, groups = self.cluster_state.settings, self.person.groups
        request = ResourceRequest.of_demand(
            demand, nodes=nodes, claims=self.claims, priority=choose_priority(None, settings.queue, groups)
        )
        request.duration = lease_rule(settings.leases, kind, request.gpu_type, groups).choose(duration)
        return QueueItem(f"new {number}", kind, self.person.owner, None, request, self.cluster_state.at)

    def _worth_trying(self, choice: GpuChoice, demand: Demand, item: QueueItem) -> list[str]:
        """The nodes to try: of those with its GPUs free, and of those to come, the ones that the plan needs last."""
        pool, planned = self.cache.pool(choice.type, self.capacity), self._plan.by_node

        windows, opens, nodes = (
            self.cluster_state.windows,
            opens_to(item, self.cluster_state),
            item.request.nodes,
        )

        def closes_at(name: str) -> float:
            of_others = (
                w for w in windows.reservations_on.get(name, ()) if self.cluster_state.now < opens(w)
            )
            return min((w.since for w in (*windows.maintenance_on.get(name, ()), *of_others)), default=NEVER)

        def wanted_at(name: str) -> float:
            left = pool.obtainable.get(name, choice.type.most_on_a_node)
            for placement in planned.get(name, ()):
                if (left := left - placement.item.request.gpus) < choice.count:
                    return placement.start
            return NEVER

        reachable = pool.candidates(demand.constraints, demand.affinities).reachable
        present = [node.name for node in reachable if pool.obtainable[node.name] >= choice.count]
        to_come = names_to_come(choice.type)[::-1]  # pending pods fill them from the first
        own = [
            name for name in present if any(opens(w) < NEVER for w in windows.reservations_on.get(name, ()))
        ]
        key = (lambda name: min(wanted_at(name), closes_at(name))) if windows.all else wanted_at
        return [n for names in (own, present, to_come) for n in nlargest(_NODES_TRIED * nodes, names, key)]

    def _ahead_of(
        self, items: Sequence[QueueItem], planned: Collection[Placement], cluster_state: ClusterState
    ) -> Iterator[tuple[QueueItem, Slot]]:
        """Those of the `planned` slots that a new request may not delay."""
        if not planned:
            return
        plan = self._plan
        own = [each.item for each in plan.placements.values() if each.item.owner == self.person.owner]
        new, lines = (
            {item.request.gpu_type: item for item in items},
            {item.line for item in own if not (item.sweep or item.request.at)},
        )
        ranks = ChainMap(ranked([*own, *new.values()], plan.cluster_state), plan.ranks)
        running = {(a.owner, a.name) for a in cluster_state.allocations.values() if not a.stopping}
        for each in {each.item.id: each for each in planned}.values():
            item, rival = each.item, new.get(each.item.request.gpu_type) or items[-1]
            has_started = (item.owner, item.name if item.kind == "pod" else item.id) in running
            goes_first = (
                each.reservation
                or each.cut_by
                or self._goes_first(each, rival, ranks, rival.line not in lines)
            )
            if each.slot and goes_first and (item.request.replaces or not (each.is_ready and has_started)):
                yield item, each.slot

    def _goes_first(
        self, each: Placement, new: QueueItem, ranks: Mapping[str, Rank], is_newcomer: bool
    ) -> bool:
        """Whether a planned request keeps its slot from a `new` one that has idle GPUs to start on."""
        promises, rank, its = self._plan.promises, ranks[each.item.id], ranks[new.id]
        if each.limited or rank.tier > its.tier:
            return False
        if rank.tier < its.tier or not rank.can_wait or each.is_ready or not promises:
            return True
        item, delayed = replace(each.item, promised=each.promised), self.cluster_state.now + new.request.span
        is_at_risk = promises.is_at_risk(item, max(each.start, delayed))
        return is_at_risk and not (is_newcomer and promises.gives_way(item, new, its))
