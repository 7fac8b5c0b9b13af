"""Finding and taking a request's place among all that it needs: nodes, disks, quotas and budgets."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.hardware.fabric import topology_key
from devpod_spawner.core.hardware.node_selection import (
    constraints_on_nodes,
    could_reach_gpus,
    new_node_suits,
    when_back,
)
from devpod_spawner.core.hardware.profiling import is_dedicated, selects_dedicated
from devpod_spawner.core.objects import Node, Resources
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, Slot, as_seconds
from devpod_spawner.core.queue.pacing import Pause, no_pause
from devpod_spawner.core.queue.timelines.allowances import Allowances, Limited
from devpod_spawner.core.queue.timelines.closures import Closures
from devpod_spawner.core.queue.timelines.hosts import Host, Hosts, timeline_with
from devpod_spawner.core.queue.timelines.kept import KeptGpus
from devpod_spawner.core.queue.timelines.mounts import Mounts
from devpod_spawner.core.queue.timelines.node_choice import Allowed, NodeChoice
from devpod_spawner.core.queue.timelines.replaced import Replaced
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline, earliest_for_all
from devpod_spawner.core.queue.windows import BACK_IN
from devpod_spawner.core.storage.affinity import volume_affinities


def _allowed_hosts(
    hosts: Mapping[str, Host], gpu: GpuType, key: str | None, demand: Demand, expected: Callable[[Node], Node]
) -> Allowed:
    @cache
    def would_do(name: str) -> bool:
        if name not in hosts:
            return False
        if (node := hosts[name].node) is None:
            return new_node_suits(gpu, demand.constraints, demand.affinities)
        has_a_domain = not key or key in node.labels
        return (
            has_a_domain and not demand.constraints.obstacle(expected(node), gpu) and demand.disks_reach(node)
        )

    return would_do


class FreeCapacity:
    """All the timelines of a cluster, or of `only` some hosts. Whether a request fits is decided here alone."""

    def __init__(
        self, cluster_state: ClusterState, pause: Pause = no_pause, only: Collection[str] | None = None
    ) -> None:
        self._cluster_state, self._now, self._pause = cluster_state, cluster_state.now, pause
        self.hosts = Hosts(cluster_state, pause, only)
        self.allowances = Allowances(cluster_state)
        self.kept, self._closures = KeptGpus(cluster_state, self.hosts), Closures(cluster_state)
        self._in_maintenance = cluster_state.windows.closed(self._now, self._now + 1)
        self._resource_quotas = [
            self._resource_quota(q.resource, q.limit, q.used) for q in cluster_state.capacity.quotas
        ]
        self._allowed: dict[str, Allowed] = {}
        self._allowed_by_item: dict[object, Allowed] = {}
        self._allowed_without_gpus: dict[str, Allowed | None] = {}
        self.mounts = Mounts(cluster_state)
        self._replaced: dict[str, Replaced] = {}
        self._dedicated = {node.name for node in cluster_state.capacity.nodes if is_dedicated(node)}

    def _resource_quota(self, resource: str, limit: int, used: int) -> tuple[str, Timeline]:
        loads = self._cluster_state.capacity.loads
        ours = [
            (load, amount) for load in loads if load.allocation and (amount := load.requests.get(resource))
        ]
        others = used - sum(amount for _, amount in ours)
        return resource, timeline_with(Timeline, limit - max(0, others), self._cluster_state, ours)

    def namespace_needs(self, requests: Resources, pods: int) -> list[Need]:
        return [(line, requests[r] * pods) for r, line in self._resource_quotas if requests.get(r)]

    def physical_needs(self, request: ResourceRequest, nodes: Iterable[str]) -> list[Need]:
        """What a request takes of these nodes and of ResourceQuotas, as against its owner's allowances."""
        on_nodes = self.hosts.needs(request.requests, nodes)
        return self.namespace_needs(request.requests, request.nodes) + on_nodes

    def new_needs(self, item: QueueItem, nodes: Iterable[str]) -> list[Need]:
        """Those physical needs that the pod that it replaces does not meet already."""
        needs, replaced = self.physical_needs(item.request, nodes), self._replaced_by(item)
        return replaced.beyond(needs) if replaced else needs

    def _replaced_by(self, item: QueueItem) -> Replaced | None:
        cluster_state, key = self._cluster_state, item.request.replaces
        if not (key and (pod := cluster_state.allocations.get(key))):
            return None
        if key not in self._replaced:
            hosts = self.hosts.of_type(cluster_state.capacity.catalog.get(item.request.gpu_type or ""))
            held = self.allowances.held_by(pod)
            for load in (load for load in cluster_state.capacity.loads if load.allocation == key):
                held += self.namespace_needs(load.requests, 1)
                held += self.hosts.needs(load.requests, [load.node] if load.node in hosts else [])
            held += [(kept.timeline, amount) for kept, amount in self.kept.held_by(pod, hosts)]
            budgets = self.allowances.budgets(pod.owner).values()
            self._replaced[key] = Replaced(pod, held, budgets, cluster_state)
        return self._replaced[key]

    def _sees_replaced(self, item: QueueItem) -> Replaced | None:
        """The pod that the item replaces, if that has yet to be set aside for it."""
        replaced = item.request.replaces and self._replaced_by(item)
        return replaced if replaced and not replaced.is_set_aside else None

    @contextmanager
    def _without(self, replaced: Replaced) -> Iterator[None]:
        replaced.set_aside(True)
        self.hosts.changed += replaced.pod.nodes
        yield
        replaced.set_aside(False)
        self.hosts.changed += replaced.pod.nodes

    def limit_on(self, item: QueueItem, start: float) -> Limited | None:
        """The limit of its own that keeps a request from starting at `start`."""
        if not (replaced := self._sees_replaced(item)):
            return self.allowances.limit_on(item, start)
        with self._without(replaced):
            limited, pod = self.allowances.limit_on(item, start), replaced.pod
        own = dict(self.allowances.shares_of(pod)).get(limited.cap, 0) if limited and limited.cap else 0
        return limited and replace(limited, used=limited.used - own)

    def must_preempt(self, request: ResourceRequest, nodes: Sequence[str]) -> bool:
        if not self._cluster_state.preemptible:
            return False
        is_borrowed = any(
            line.is_borrowed(self._now, amount) for line, amount in self.physical_needs(request, nodes)
        )
        return is_borrowed or self.mounts.is_borrowed_elsewhere(request, nodes)

    def allowed_from(self, item: QueueItem, start: float, span: float, others: Sequence[Need] = ()) -> float:
        """The first moment that its quotas and budgets allow."""
        if replaced := self._sees_replaced(item):
            with self._without(replaced):
                return self.allowed_from(item, start, span, others)
        needs, budgets = [*self.allowances.needs(item), *others], self.allowances.budgets_of(item).values()
        while True:
            start = before = earliest_for_all(needs, start, span)
            for budget in budgets:
                start = budget.earliest(start, item.request.seconds, item.request.charged_gpus)
            if start == before:
                return start

    def find(
        self, item: QueueItem, start: float, span: float, prefer: Sequence[str] = (), *, paid: bool = False
    ) -> Slot | None:
        """The earliest slot from `start`. For one that is `paid`, budgets are not asked again."""
        if replaced := self._sees_replaced(item):
            with self._without(replaced):
                return self.find(item, start, span, prefer, paid=paid)
        self._pause()
        request = item.request
        if request.gpu_type and not self._cluster_state.capacity.catalog.get(request.gpu_type):
            return None
        slot = self._earliest(item, start, span, prefer, paid, all_back=False)
        if slot and slot.start == start:
            return slot
        others: list[Slot | None] = []
        if self._is_far_ahead(request):
            others.append(self._earliest(item, start, span, prefer, paid, all_back=True))
        if span == NEVER:  # it may stay until a maintenance, which then stops it
            others += (self.slot_among(item, start, *stay) for stay in self._closures.stays(start))
        return min(filter(None, [slot, *others]), key=lambda each: each.start, default=None)

    def _is_far_ahead(self, request: ResourceRequest) -> bool:
        return bool(request.at and as_seconds(request.at) >= self._now + BACK_IN)

    def _choice(self, item: QueueItem, span: float, all_back: bool) -> NodeChoice | None:
        """The choice of its nodes, or None if that is the scheduler's."""
        request, gpu = item.request, self._cluster_state.capacity.catalog.get(item.request.gpu_type or "")
        allowed = (
            self._allowed_for(item, gpu, all_back) if gpu else self._open_without_gpus(request, all_back)
        )
        if allowed is None:
            return None
        mounts, let_in = self.mounts.in_the_way_of(request), self.kept.soonest(item, span)
        return NodeChoice(self.hosts, request, gpu, span, allowed, mounts, let_in)

    def _expected(self, all_back: bool) -> Callable[[Node], Node]:
        """How to see a node. One that is away for maintenance is back at its end, and its timeline says when."""
        # Holding `self` would make a cycle, and leave every timeline to the garbage collector.
        away = self._in_maintenance

        def expected(node: Node) -> Node:
            comes_back = not node.is_out and (all_back or node.name in away)
            return when_back(node) if comes_back else node

        return expected

    def slot_among(self, item: QueueItem, start: float, span: float, names: Iterable[str]) -> Slot | None:
        """A slot at this very start, on some of these nodes."""
        self._pause()
        if item.request.gpu_type and not self._cluster_state.capacity.catalog.get(item.request.gpu_type):
            return None
        choice, request = self._choice(item, span, self._is_far_ahead(item.request)), item.request
        shared = self.namespace_needs(request.requests, request.nodes)
        is_allowed = self.allowed_from(item, start, span, shared) == start
        return Slot(start, nodes) if choice and is_allowed and (nodes := choice.among(names, start)) else None

    def clear_of_maintenance(self, item: QueueItem, slot: Slot, span: float) -> Slot:
        """A start that is due, on other nodes if a maintenance would stop it on these and some have room for `span`."""
        state = self._cluster_state
        if slot.start > self._now or not state.windows.maintenance:
            return slot
        if (closing := state.windows.closed(slot.start, slot.start + item.request.span)).isdisjoint(
            slot.nodes
        ):
            return slot
        others = (node.name for node in state.capacity.nodes if node.name not in closing)
        return self.slot_among(item, slot.start, span, others) or slot

    def _earliest(
        self, item: QueueItem, start: float, span: float, prefer: Sequence[str], paid: bool, *, all_back: bool
    ) -> Slot | None:
        request = item.request
        if not (choice := self._choice(item, span, all_back)):
            return self._find(item, None, start, span, prefer, paid)
        slot = self._find(item, choice, start, span, prefer, paid)
        if (
            slot
            and not (paid and slot.nodes == tuple(prefer))
            and (own := self.kept.own_nodes(item, slot.start))
        ):
            # A group's own nodes first, so that the others are left to those who have none.
            nodes = choice.among(own, slot.start)
            if nodes and self.must_preempt(request, nodes) <= self.must_preempt(request, slot.nodes):
                return Slot(slot.start, nodes)
        if not slot or self._dedicated.isdisjoint(slot.nodes) or selects_dedicated(request.node_selector):
            return slot
        return slot if paid and slot.nodes == tuple(prefer) else choice.sparing(self._dedicated, slot)

    def slot_now(self, item: QueueItem, span: float) -> Slot | None:
        """Where it would start at once, with nothing preempted, if anywhere."""
        slot = self.find(item, self._now, span)
        starts_now = slot and slot.start == self._now and not self.must_preempt(item.request, slot.nodes)
        return slot if starts_now else None

    def _find(
        self,
        item: QueueItem,
        choice: NodeChoice | None,
        start: float,
        span: float,
        prefer: Sequence[str],
        paid: bool,
    ) -> Slot | None:
        request = item.request
        shared = self.namespace_needs(request.requests, request.nodes)
        while start < NEVER:
            if paid:
                start = earliest_for_all([*self.allowances.needs(item), *shared], start, span)
            else:
                start = self.allowed_from(item, start, span, shared)
            if start == NEVER:
                break
            if not choice:
                if (opens := self._closures.open_from(request, start)) == start:
                    break
                start = opens
                continue
            stays = choice.would_do(prefer, start)
            if stays and (paid or start > self._now or not self.must_preempt(request, prefer)):
                return Slot(start, tuple(prefer))
            if start > self._now and (nodes := choice.just_in_time(start)):
                return Slot(start, nodes)
            best = choice.soonest(start)
            if best.start == start:
                return (
                    Slot(start, tuple(prefer)) if stays and self.must_preempt(request, best.nodes) else best
                )
            start = best.start
        return Slot(start) if start < NEVER else None

    def _allowed_for(self, item: QueueItem, gpu: GpuType, all_back: bool) -> Allowed:
        if (form := (item.id, gpu.name, all_back)) not in self._allowed_by_item:
            cluster_state, request = self._cluster_state, item.request
            key = topology_key(gpu, request.nodes)
            # Where a disk is in use is left to `mounts`, which knows until when.
            affinities = volume_affinities(
                request.claims, cluster_state.claims, cluster_state.volume_terms, {}
            )
            terms = [affinity.terms for affinity in affinities]
            kind = repr(
                (
                    gpu.name,
                    key,
                    request.tolerations,
                    request.node_selector,
                    request.node_terms,
                    terms,
                    all_back,
                )
            )
            if kind not in self._allowed:
                demand = Demand(None, request.requests, request.constraints, affinities)
                self._allowed[kind] = _allowed_hosts(
                    self.hosts.of_type(gpu), gpu, key, demand, self._expected(all_back)
                )
            self._allowed_by_item[form] = self._allowed[kind]
        return self._allowed_by_item[form]

    def _open_without_gpus(self, request: ResourceRequest, all_back: bool) -> Allowed | None:
        """The nodes that work without GPUs may use.

        None if it can reach no GPU node. The scheduler places it then, so an autoscaler can add a node.
        """
        capacity, affinities = self._cluster_state.capacity, self._cluster_state.affinities(request.claims)
        places = [(affinity.terms, affinity.in_use_on) for affinity in affinities]
        kind = repr((request.tolerations, request.node_selector, request.node_terms, places, all_back))
        if kind not in self._allowed_without_gpus:
            demand, allowed = Demand(None, request.requests, request.constraints, affinities), None
            if could_reach_gpus(demand, capacity):
                self.hosts.of_type(None)
                on, reached = (
                    constraints_on_nodes(demand, capacity),
                    map(self._expected(all_back), filter(demand.disks_reach, capacity.nodes)),
                )
                allowed = {node.name for node in reached if not on(node).obstacle(node, None)}.__contains__
            self._allowed_without_gpus[kind] = allowed
        return self._allowed_without_gpus[kind]

    def take_allowances(self, item: QueueItem, start: float, span: float, sign: int = 1) -> None:
        for timeline, amount in self.allowances.needs(item):
            timeline.take(start, start + span, sign * amount)
        for budget in self.allowances.budgets_of(item).values():
            budget.take(start, item.request.seconds, sign * item.request.charged_gpus)
        if replaced := self._replaced_by(item):
            replaced.count_once(self.allowances.needs(item), start, span, sign)
            replaced.pay_once(item.request, start, sign)

    def take(self, item: QueueItem, slot: Slot, span: float, sign: int = 1) -> None:
        """Take all that a request needs for a slot. A sign of -1 gives it back."""
        self._pause()
        self.take_allowances(item, slot.start, span, sign)
        needs = self.physical_needs(item.request, slot.nodes) + self.kept.needs(item, slot, span)
        for timeline, amount in needs:
            timeline.take(slot.start, slot.start + span, sign * amount)
            timeline.wanted |= amount
        if replaced := self._replaced_by(item):
            replaced.count_once(needs, slot.start, span, sign)
        self.hosts.changed += slot.nodes
        self.mounts.take(item.request, slot, span, sign)
