"""The shared state that every part of the control layer is given."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.cluster.signal import Signal
from devpod_spawner.control.directory import Directory
from devpod_spawner.control.meters import Meters
from devpod_spawner.control.operator_records import OperatorRecords, Records
from devpod_spawner.control.reconcile import ReconcileLoop
from devpod_spawner.control.windows import StoredWindows
from devpod_spawner.core.api.results.operations import QuotaChange
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import Pin, pin
from devpod_spawner.core.hardware.profiling import tolerations_for
from devpod_spawner.core.names import pod_of_server
from devpod_spawner.core.objects import Obj, claims_of, name_of
from devpod_spawner.core.pods.diagnosis import diagnose_start
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.fit import Fit, QueueCache
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.quota_changes import with_changes
from devpod_spawner.core.queue.timelines.closures import Closures
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.storage.affinity import VolumeAffinity, volume_affinities
from devpod_spawner.core.users.people import Person
from devpod_spawner.store.database import Database
from devpod_spawner.store.jobs import ActiveJobs

log = logging.getLogger("JupyterHub.devpod")

# How long to wait for our own write to show in the cache.
CACHE_SYNC_SECONDS = 10


def now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Context:
    """The settings, the cluster's cache, the database, and the locks and signals that the parts share."""

    settings: Settings
    cluster: Cluster
    db: Database
    admitting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held from a plan until its object is in `cluster.expected`, and never across a call to Kubernetes."""
    owner_locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    """One for each owner, held for a start, an extension or a change to a disk. Take it before `admitting`."""
    loop: ReconcileLoop = field(default_factory=ReconcileLoop)
    jobs_changed: Signal = field(default_factory=Signal)
    active_jobs: ActiveJobs = field(default_factory=ActiveJobs)
    meters: Meters = field(default_factory=Meters)
    queue_cache: QueueCache = field(default_factory=QueueCache)
    constraints: Constraints = field(default_factory=Constraints)
    """Where the operator's settings let any pod go."""

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.db)

    @cached_property
    def records(self) -> OperatorRecords:
        """What admins have laid down. A change wakes the reconcile loop, and outdates the plan."""
        return OperatorRecords(self.db, self.cluster.notify)

    @cached_property
    def windows(self) -> StoredWindows:
        return StoredWindows(self.records)

    @property
    def quota_changes(self) -> Records[QuotaChange]:
        return self.records.of("quota", QuotaChange)

    def current_settings(self) -> Settings:
        """The settings, with the quotas that admins have set on top of them."""
        return with_changes(self.settings, self.quota_changes.all.values(), now())

    def log_pod_state(self, owner: str, server: str, state: str, reason: str | None = None) -> None:
        """One line for each change, with the id by which admins know the pod."""
        user = person.name if (person := self.directory.last_read.get(owner)) else owner
        log.info("Pod %s/%s is %s%s", user, pod_of_server(server), state, f" ({reason})" if reason else "")

    def gpu_tolerations(self) -> list[Obj]:
        capacity = self.cluster.capacity()
        of_types = [each for gpu in capacity.catalog.values() for each in gpu.tolerations]
        return of_types + tolerations_for(capacity.nodes)

    def affinities(self, claim_names: frozenset[str]) -> list[VolumeAffinity]:
        cluster = self.cluster
        return volume_affinities(
            claim_names, cluster.claims.items, cluster.volume_terms.items, cluster.capacity().node_using
        )

    def cluster_state(self) -> ClusterState:
        """What is known now from memory. The queue reads the people anew, and adds their usage."""
        cluster = self.cluster
        return ClusterState(
            now(),
            self.current_settings(),
            cluster.capacity(),
            cluster.expected.over(cluster.allocations()),
            people=self.directory.last_read,
            windows=self.windows.at(now()),
            claims=dict(cluster.claims.items),
            volume_terms=dict(cluster.volume_terms.items),
        )

    def fit(self, person: Person, claims: Collection[str]) -> Fit:
        state = self.cluster_state()
        people = {**state.people, person.owner: person} if state.windows.reservations else {}
        return Fit(replace(state, people=people), self.queue_cache, person, claims)

    def pin(self, placement: Placement) -> Pin:
        """The nodes, tolerations and selector that hold a request to its place in the plan."""
        request, nodes = placement.item.request, placement.slot.nodes if placement.slot else ()
        affinities = self.affinities(frozenset(request.claims))
        place = pin(nodes, affinities, self.cluster.capacity(), request.constraints, request.gpu_type)
        if not place.nodes and self.windows.all:
            state = self.cluster_state()
            place = place.avoiding(
                Closures(state).nodes_to_avoid(placement.item, state.now).difference(nodes)
            )
        return place.avoiding([*self.cluster.closed_nodes, *placement.item.failed_on])

    def diagnose(self, pod: Obj) -> Progress | Refusal:
        """How far a pod's start has come, or why it has failed."""
        claims = (self.cluster.claims.items.get(name) for name in claims_of(pod["spec"]))
        unbound = [claim for claim in claims if claim and claim.get("status", {}).get("phase") != "Bound"]
        events = self.cluster.events_about({each["metadata"]["uid"] for each in (pod, *unbound)})
        return diagnose_start(
            pod, events, [name_of(claim) for claim in unbound], now(), self.cluster.nodes.items.values()
        )
