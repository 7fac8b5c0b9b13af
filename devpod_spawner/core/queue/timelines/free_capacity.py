"""Finding and taking a request's place among all that it needs: nodes, disks, quotas and budgets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from devpod_spawner.core.hardware.architectures import suits_pool
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.fabric import topology_key
from devpod_spawner.core.hardware.node_fit import constraints_on_nodes, could_reach_gpus
from devpod_spawner.core.hardware.profiling import is_dedicated, new_node_would_do, selects_dedicated
from devpod_spawner.core.objects import Resources
from devpod_spawner.core.queue.admission import Constraints, Demand
from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.items import NEVER, Ask, Entry, Slot
from devpod_spawner.core.queue.pacing import Pause, no_pause
from devpod_spawner.core.queue.timelines.allowances import Allowances
from devpod_spawner.core.queue.timelines.hosts import Host, Hosts, laid
from devpod_spawner.core.queue.timelines.mounts import Mounts
from devpod_spawner.core.queue.timelines.node_choice import NodeChoice
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline, earliest_for_all
from devpod_spawner.core.storage.affinity import DiskTie, disk_ties


class _Allowed(dict[str, bool]):
    """Whether each host would ever do for requests of one kind, worked out when it is first asked."""

    def __init__(
        self,
        hosts: Mapping[str, Host],
        gpu: GpuType,
        key: str | None,
        constraints: Constraints,
        ties: Sequence[DiskTie],
    ) -> None:
        self._hosts, self._gpu, self._key, self._constraints, self._ties = hosts, gpu, key, constraints, ties

    def __missing__(self, name: str) -> bool:
        self[name] = name in self._hosts and self._would_do(self._hosts[name])
        return self[name]

    def _would_do(self, host: Host) -> bool:
        node, gpu, constraints = host.node, self._gpu, self._constraints
        if node is None:
            return (
                suits_pool(gpu, constraints.architectures)
                and new_node_would_do(constraints.node_selector, gpu)
                and all(tie.could_reach_a_new_node(gpu.settings.node_selector) for tie in self._ties)
            )
        if self._key and self._key not in node.labels:
            return False
        return not constraints.obstacle(node, gpu) and all(tie.reaches(node) for tie in self._ties)


class Room:
    def __init__(self, situation: Situation, pause: Pause = no_pause) -> None:
        self._situation, self._now, self._pause = situation, situation.now, pause
        self.hosts = Hosts(situation, pause)
        self.allowances = Allowances(situation)
        self._resource_quotas = [
            self._resource_quota(q.resource, q.limit, q.used) for q in situation.capacity.quotas
        ]
        self._allowed: dict[str, _Allowed] = {}
        self._allowed_by_entry: dict[str, _Allowed] = {}
        self._allowed_without_gpus: dict[str, Mapping[str, bool] | None] = {}
        self.mounts = Mounts(situation)
        self._dedicated = {node.name for node in situation.capacity.nodes if is_dedicated(node)}

    def _resource_quota(self, resource: str, limit: int, used: int) -> tuple[str, Timeline]:
        loads = self._situation.capacity.loads
        ours = [(load, amount) for load in loads if load.holding and (amount := load.requests.get(resource))]
        others = used - sum(amount for _, amount in ours)
        return resource, laid(Timeline, limit - max(0, others), self._situation, ours)

    def namespace_needs(self, requests: Resources, pods: int) -> list[Need]:
        if not self._resource_quotas:
            return []
        return [(line, requests[r] * pods) for r, line in self._resource_quotas if requests.get(r)]

    def physical_needs(self, ask: Ask, nodes: Iterable[str]) -> list[Need]:
        return self.namespace_needs(ask.requests, ask.nodes) + self.hosts.needs(ask.requests, nodes)

    def must_preempt(self, ask: Ask, nodes: Sequence[str]) -> bool:
        if not self._situation.preemptible:
            return False
        is_borrowed = any(
            line.is_borrowed(self._now, amount) for line, amount in self.physical_needs(ask, nodes)
        )
        return is_borrowed or self.mounts.is_borrowed_elsewhere(ask, nodes)

    def allowed_from(self, entry: Entry, start: float, span: float, others: Sequence[Need] = ()) -> float:
        """The first moment that its quotas and budgets allow."""
        needs, budgets = [*self.allowances.needs(entry), *others], self.allowances.budgets_of(entry).values()
        while True:
            start = before = earliest_for_all(needs, start, span)
            for budget in budgets:
                start = budget.earliest(start, entry.ask.seconds, entry.ask.charged_gpus)
            if start == before:
                return start

    def find(
        self, entry: Entry, start: float, span: float, prefer: Sequence[str] = (), *, paid: bool = False
    ) -> Slot | None:
        """The earliest slot from `start`. For one that is `paid`, budgets are not asked again."""
        self._pause()
        ask, choice = entry.ask, None
        if ask.gpu_type:
            if not (gpu := self._situation.capacity.catalog.get(ask.gpu_type)):
                return None
            allowed = self._allowed_for(entry, gpu)
            choice = NodeChoice(self.hosts, ask, gpu, span, allowed, self.mounts.in_the_way_of(ask))
        elif (open_nodes := self._open_without_gpus(ask)) is not None:
            choice = NodeChoice(self.hosts, ask, None, span, open_nodes, self.mounts.in_the_way_of(ask))
        slot = self._find(entry, choice, start, span, prefer, paid)
        if (
            not (slot and choice)
            or self._dedicated.isdisjoint(slot.nodes)
            or selects_dedicated(ask.node_selector)
        ):
            return slot
        return slot if paid and slot.nodes == tuple(prefer) else choice.sparing(self._dedicated, slot)

    def _find(
        self,
        entry: Entry,
        choice: NodeChoice | None,
        start: float,
        span: float,
        prefer: Sequence[str],
        paid: bool,
    ) -> Slot | None:
        ask = entry.ask
        shared = self.namespace_needs(ask.requests, ask.nodes)
        while start < NEVER:
            if paid:
                start = earliest_for_all([*self.allowances.needs(entry), *shared], start, span)
            else:
                start = self.allowed_from(entry, start, span, shared)
            if start == NEVER or not choice:
                break
            stays = choice.would_do(prefer, start)
            if stays and (paid or start > self._now or not self.must_preempt(ask, prefer)):
                return Slot(start, tuple(prefer))
            if start > self._now and (nodes := choice.just_in_time(start)):
                return Slot(start, nodes)
            best = choice.soonest(start)
            if best.start == start:
                return Slot(start, tuple(prefer)) if stays and self.must_preempt(ask, best.nodes) else best
            start = best.start
        return Slot(start) if start < NEVER else None

    def _allowed_for(self, entry: Entry, gpu: GpuType) -> _Allowed:
        if entry.id not in self._allowed_by_entry:
            situation, ask, key = self._situation, entry.ask, topology_key(gpu, entry.ask.nodes)
            ties = disk_ties(ask.claims, situation.claims, situation.volume_terms, {})
            terms = [tie.terms for tie in ties]
            kind = repr((gpu.name, key, ask.tolerations, ask.node_selector, ask.node_terms, terms))
            if kind not in self._allowed:
                self._allowed[kind] = _Allowed(self.hosts.of_type(gpu), gpu, key, ask.constraints, ties)
            self._allowed_by_entry[entry.id] = self._allowed[kind]
        return self._allowed_by_entry[entry.id]

    def _open_without_gpus(self, ask: Ask) -> Mapping[str, bool] | None:
        """None if it can reach no GPU node. The scheduler places it then, so an autoscaler can add a node."""
        situation, capacity = self._situation, self._situation.capacity
        ties = disk_ties(ask.claims, situation.claims, situation.volume_terms, capacity.node_using)
        places = [(tie.terms, tie.in_use_on) for tie in ties]
        kind = repr((ask.tolerations, ask.node_selector, ask.node_terms, places))
        if kind not in self._allowed_without_gpus:
            demand, allowed = Demand(None, ask.requests, ask.constraints, ties), None
            if could_reach_gpus(demand, capacity):
                self.hosts.of_type(None)
                on, allowed = constraints_on_nodes(demand, capacity), defaultdict[str, bool](bool)
                for node in capacity.nodes:
                    is_reached = all(tie.reaches_when_idle(node) for tie in ties)
                    allowed[node.name] = is_reached and not on(node).obstacle(node, None)
            self._allowed_without_gpus[kind] = allowed
        return self._allowed_without_gpus[kind]

    def take_allowances(self, entry: Entry, start: float, span: float, sign: int = 1) -> None:
        for timeline, amount in self.allowances.needs(entry):
            timeline.take(start, start + span, sign * amount)
        for budget in self.allowances.budgets_of(entry).values():
            budget.take(start, entry.ask.seconds, sign * entry.ask.charged_gpus)

    def take(self, entry: Entry, slot: Slot, span: float, sign: int = 1) -> None:
        """A sign of -1 gives back what was taken."""
        self._pause()
        self.take_allowances(entry, slot.start, span, sign)
        for timeline, amount in self.physical_needs(entry.ask, slot.nodes):
            timeline.take(slot.start, slot.start + span, sign * amount)
            timeline.wanted |= amount
        self.hosts.changed(slot.nodes)
        self.mounts.take(entry.ask, slot, span, sign)
