"""All that the plan takes as given."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.items import NEVER, ResourceRequest, as_seconds
from devpod_spawner.core.queue.recent_usage import RecentUsage
from devpod_spawner.core.queue.run_times import RunTimes
from devpod_spawner.core.queue.windows import Windows
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.policy import LongWork, QuotaSettings
from devpod_spawner.core.storage.affinity import VolumeAffinity, volume_affinities
from devpod_spawner.core.users.people import Person


@dataclass(frozen=True)
class ClusterState:
    """The cluster, its work, its people and its disks at one moment."""

    at: datetime
    settings: Settings
    capacity: Capacity
    allocations: Mapping[str, Allocation] = field(default_factory=dict)
    people: Mapping[str, Person] = field(default_factory=dict)
    recent_usages: Mapping[str, RecentUsage] = field(default_factory=dict)
    claims: Mapping[str, Obj] = field(default_factory=dict)
    volume_terms: Mapping[str, Sequence[Obj]] = field(default_factory=dict)
    windows: Windows = field(default_factory=Windows, kw_only=True)
    run_times: RunTimes = field(default_factory=RunTimes, kw_only=True)

    @cached_property
    def now(self) -> int:
        return int(self.at.timestamp())

    def person(self, owner: str) -> Person:
        return self.people.get(owner) or Person(owner, owner)

    @cached_property
    def ends(self) -> Mapping[str | None, float]:
        """When each allocation will have gone, by its key. What is overdue is expected to go at any moment."""
        gone_by = ((key, self._gone_by(each)) for key, each in self.allocations.items())
        return {key: max(self.now + 1, as_seconds(end)) if end else NEVER for key, end in gone_by}

    def _gone_by(self, allocation: Allocation) -> datetime | None:
        maintenance = self.windows.cutting_short(allocation)
        return maintenance.start if maintenance else allocation.gone_by(self.at)

    @cached_property
    def preemptible(self) -> frozenset[str]:
        return frozenset(key for key, allocation in self.allocations.items() if allocation.preemptible)

    @cached_property
    def allocations_by_owner(self) -> Mapping[str, list[Allocation]]:
        found = defaultdict(list)
        for allocation in self.allocations.values():
            found[allocation.owner].append(allocation)
        return dict(found)

    @cached_property
    def owned_gpus(self) -> Mapping[str, Counter[str]]:
        """By GPU type and group, the GPUs of the nodes that groups have for good."""
        owners = {name: each.group for each in self.windows.for_good(self.now) for name in each.nodes}
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for gpu in self.capacity.catalog.values() if owners else ():
            for node in (each for each in gpu.equipped if each.name in owners):
                found[gpu.name][owners[node.name]] += node.allocatable[gpu.resource]
        return dict(found)

    def demand(self, request: ResourceRequest) -> Demand | None:
        """What each rank of a request needs of its node, or None if its GPU type has gone."""
        gpu = self.capacity.catalog.get(request.gpu_type or "")
        if request.gpu_type and not gpu:
            return None
        choice = GpuChoice(gpu, request.gpus) if gpu else None
        return Demand(choice, request.requests, request.constraints, self.affinities(request.claims))

    def affinities(self, claims: Iterable[str]) -> list[VolumeAffinity]:
        return volume_affinities(claims, self.claims, self.volume_terms, self.capacity.node_using)

    def narrowed_to(self, nodes: set[str] | None, claims: Collection[str]) -> "ClusterState":
        """A copy that is quick to lay out: it has only these claims, and knows the ends of work only on `nodes`."""
        there = self.allocations
        if nodes is not None:
            there = {
                key: each for key, each in there.items() if not (each.nodes and nodes.isdisjoint(each.nodes))
            }
        return replace(
            self, allocations=there, claims={c: self.claims[c] for c in claims if c in self.claims}
        )

    def without(self, key: str) -> "ClusterState":
        """A copy in which this allocation has gone."""
        capacity = self.capacity
        gone = [load for load in capacity.loads if load.allocation == key]
        left = (load for load in capacity.loads if load.allocation != key)
        quotas = [
            replace(quota, used=quota.used - sum(load.requests.get(quota.resource, 0) for load in gone))
            for quota in capacity.quotas
        ]
        return replace(
            self,
            capacity=capacity.changed(self.settings, None, left, quotas, gone=gone, new=()),
            allocations={other: each for other, each in self.allocations.items() if other != key},
        )

    def without_quotas(self) -> "ClusterState":
        """A copy in which no user or group has a quota, or a limit on long work. ResourceQuotas stay."""
        queue = self.settings.queue.model_copy(update={"long_work": LongWork(percent=100)})
        return replace(
            self, settings=self.settings.model_copy(update={"quotas": QuotaSettings(), "queue": queue})
        )
