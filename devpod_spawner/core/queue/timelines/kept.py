"""What groups' reservations leave, over time, to everyone else."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from devpod_spawner.core import names
from devpod_spawner.core.hardware.catalog import GpuChoice, GpuType
from devpod_spawner.core.hardware.demand import usual_requests
from devpod_spawner.core.objects import Load, Resources
from devpod_spawner.core.queue.allocations import Allocation, length_of
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, Slot, as_seconds
from devpod_spawner.core.queue.timelines.hosts import Host, Hosts, timeline_with
from devpod_spawner.core.queue.timelines.timeline import Need, NodeTimeline
from devpod_spawner.core.queue.windows import GroupReservation

Opens = Callable[[GroupReservation], float]
"""The first start from which some work counts as a reservation's own."""


def seat_requests(gpu: GpuType, count: int) -> Resources:
    """What `count` pods with one GPU each need."""
    return {resource: each * count for resource, each in usual_requests(GpuChoice(gpu, 1)).items()}


def opens_to(item: QueueItem, cluster_state: ClusterState) -> Opens:
    groups = cluster_state.person(item.owner).groups
    return lambda each: each.open_from(groups, item.work, item.request.seconds, bool(item.sweep))


def owned_by_others(item: QueueItem, cluster_state: ClusterState) -> list[GroupReservation]:
    """The reservations that keep a request off their nodes for good."""
    if item.request.preemptible or not item.request.gpus:
        return []
    groups = cluster_state.person(item.owner).groups
    return [each for each in cluster_state.windows.for_good(cluster_state.now) if each.group not in groups]


@dataclass
class Kept:
    """Reservations that share a node for a time. All who belong to none of them must fit beside them all."""

    reservations: tuple[GroupReservation, ...]
    since: float
    until: float
    host: Host
    hosts: Hosts
    cluster_state: ClusterState

    def open_from(self, opens: Opens) -> float:
        return min(map(opens, self.reservations))

    def binds(self, allocation: Allocation) -> bool:
        groups, length = self.cluster_state.person(allocation.owner).groups, length_of(allocation)
        is_trial = allocation.kind == "job" and bool(names.sweep_of(allocation.name))
        opens = self.open_from(lambda each: each.open_from(groups, allocation.work, length, is_trial))
        return (
            bool(allocation.gpus) and not allocation.preemptible and as_seconds(allocation.started_at) < opens
        )

    @cached_property
    def timeline(self) -> NodeTimeline:
        uses = [(load, self.hosts.pack(load.requests)) for load in self.host.loads if self._counts(load)]
        timeline = timeline_with(NodeTimeline, self.host.size, self.cluster_state, uses)
        for each in self.reservations:
            timeline.take(self.since, self.until, self.hosts.packing.pack(self._amount_of(each)))
        return timeline

    def _counts(self, load: Load) -> bool:
        allocation = self.cluster_state.allocations.get(load.allocation or "")
        return allocation is None or self.binds(allocation)

    def _amount_of(self, reservation: GroupReservation) -> Resources:
        capacity, node = self.cluster_state.capacity, self.host.node
        if reservation.gpus is None:
            return {r: n for r, n in node.allocatable.items() if r in capacity.gpu_resources} if node else {}
        gpu = capacity.catalog.get(reservation.gpu_type or "")
        return seat_requests(gpu, reservation.seats[self.host.name]) if gpu else {}


class KeptGpus:
    """Each reserved node's second timelines, which only regular work with GPUs from outside the group needs."""

    def __init__(self, cluster_state: ClusterState, hosts: Hosts) -> None:
        self._cluster_state, self._hosts = cluster_state, hosts
        self._reserved = cluster_state.windows.reservations_on
        self._by_host: dict[str, list[Kept]] = {}

    def on(self, name: str) -> Sequence[Kept]:
        """One for each reservation on a host, and for each set of them that overlap."""
        if name not in self._reserved:
            return ()
        if name not in self._by_host:
            found = self._by_host[name] = []
            where = self._hosts.named[name], self._hosts, self._cluster_state
            for new in self._reserved[name]:
                found += [
                    Kept(
                        (*old.reservations, new), max(old.since, new.since), min(old.until, new.until), *where
                    )
                    for old in found
                    if new.overlaps(old.since, old.until)
                ]
                found.append(Kept((new,), new.since, new.until, *where))
        return self._by_host[name]

    def binds(self, item: QueueItem) -> bool:
        return bool(self._reserved and item.request.gpus) and not item.request.preemptible

    def soonest(self, item: QueueItem, span: float) -> Callable[[str, float], float] | None:
        """For a host and a start, a bound on when the reservations let the request in. None if none binds it."""
        if not self.binds(item):
            return None
        opens, amount = opens_to(item, self._cluster_state), self._hosts.pack(item.request.requests)

        def soonest_on(name: str, start: float) -> float:
            for kept in self.on(name):
                if kept.since < start + span and start < (free := min(kept.until, kept.open_from(opens))):
                    start = min(free, kept.timeline.earliest(start, span, amount))
            return start

        return soonest_on

    def needs(self, item: QueueItem, slot: Slot, span: float) -> list[Need]:
        if not self.binds(item):
            return []
        opens, amount = opens_to(item, self._cluster_state), self._hosts.pack(item.request.requests)
        return [
            (kept.timeline, amount)
            for name in slot.nodes
            for kept in self.on(name)
            if kept.since < slot.start + span and slot.start < min(kept.until, kept.open_from(opens))
        ]

    def held_by(self, allocation: Allocation, hosts: Mapping[str, Host]) -> Iterator[tuple[Kept, int]]:
        """What running work has of the timelines that bind it, on those of its nodes that are among `hosts`."""
        for host in (hosts[name] for name in allocation.nodes if name in hosts):
            loads = (load for load in host.loads if load.allocation == allocation.key)
            amount = sum(self._hosts.pack(load.requests) for load in loads)
            yield from ((kept, amount) for kept in self.on(host.name) if kept.binds(allocation))

    def own_nodes(self, item: QueueItem, start: float) -> list[str]:
        """The nodes that its groups have at that moment, which may be all or part of each."""
        if not self.binds(item):
            return []
        opens, reservations = opens_to(item, self._cluster_state), self._cluster_state.windows.reservations
        return sorted(
            {
                name
                for each in reservations
                if each.is_on(start) and opens(each) <= start
                for name in each.nodes
            }
        )

    def first_in_the_way(self, allocation: Allocation) -> tuple[float, GroupReservation] | None:
        """When running work would first be in a reservation's way if it stayed on, and whose."""
        hosts = self._hosts.of_type(self._cluster_state.capacity.catalog.get(allocation.gpu_type or ""))
        end = self._cluster_state.ends[allocation.key]
        found = [
            (moment, kept.reservations[-1])
            for kept, amount in self.held_by(allocation, hosts)
            if (moment := kept.timeline.free_until(max(end, kept.since), amount)) < kept.until
        ]
        return min(found, key=lambda each: each[0], default=None)
