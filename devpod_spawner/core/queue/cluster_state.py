"""All that the plan takes as given."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuChoice
from devpod_spawner.core.objects import Load, Obj
from devpod_spawner.core.queue.admission import Demand
from devpod_spawner.core.queue.allocations import Holding
from devpod_spawner.core.queue.items import NEVER, Ask, as_seconds
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.affinity import disk_ties
from devpod_spawner.core.usage.recent import Standing
from devpod_spawner.core.users.people import Person


@dataclass(frozen=True)
class Situation:
    at: datetime
    settings: Settings
    capacity: Capacity
    holdings: Mapping[str, Holding] = field(default_factory=dict)
    people: Mapping[str, Person] = field(default_factory=dict)
    standings: Mapping[str, Standing] = field(default_factory=dict)
    claims: Mapping[str, Obj] = field(default_factory=dict)
    volume_terms: Mapping[str, Sequence[Obj]] = field(default_factory=dict)

    @cached_property
    def now(self) -> int:
        return int(self.at.timestamp())

    def person(self, owner: str) -> Person:
        return self.people.get(owner) or Person(owner, owner)

    def end_of(self, holding: Holding | None) -> float:
        """What is overdue is expected to go at any moment. Pods that are not ours have no end."""
        gone_by = holding.gone_by(self.at) if holding else None
        return max(self.now + 1, as_seconds(gone_by)) if gone_by else NEVER

    @cached_property
    def ends(self) -> Mapping[str | None, float]:
        """By key."""
        return {key: self.end_of(holding) for key, holding in self.holdings.items()}

    @cached_property
    def preemptible(self) -> frozenset[str]:
        return frozenset(key for key, holding in self.holdings.items() if holding.preemptible)

    def holding_of(self, load: Load) -> Holding | None:
        return self.holdings.get(load.holding or "")

    @cached_property
    def holdings_by_owner(self) -> Mapping[str, list[Holding]]:
        found = defaultdict(list)
        for holding in self.holdings.values():
            found[holding.owner].append(holding)
        return dict(found)

    def demand(self, ask: Ask) -> Demand | None:
        """None if its GPU type has gone."""
        gpu = self.capacity.catalog.get(ask.gpu_type or "")
        if ask.gpu_type and not gpu:
            return None
        ties = disk_ties(ask.claims, self.claims, self.volume_terms, self.capacity.node_using)
        return Demand(GpuChoice(gpu, ask.gpus) if gpu else None, ask.requests, ask.constraints, ties)
