"""The one watch cache that every page, API read and decision works from."""

import asyncio
import copy
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Literal

from devpod_spawner.cluster import api as kinds
from devpod_spawner.cluster.api import KubernetesApi, log
from devpod_spawner.cluster.expected import Expected, RunningCapacity
from devpod_spawner.cluster.interning import Interner
from devpod_spawner.cluster.signal import Signal
from devpod_spawner.cluster.snapshots import SnapshotCache
from devpod_spawner.cluster.watch import Index, OptionalWatch, Watch
from devpod_spawner.core import names
from devpod_spawner.core.containers import ignore_outliving
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.hardware.capacity import Capacity, read_quotas
from devpod_spawner.core.manifests.jobs.launch import rank_of
from devpod_spawner.core.objects import (
    Load,
    Node,
    Obj,
    allocation_key,
    condition,
    has_ended,
    labels_of,
    name_of,
    reservations,
)
from devpod_spawner.core.pods.limit_ranges import Bounds, fit_pod, limited_by_quota
from devpod_spawner.core.queue.allocations import (
    Allocation,
    job_allocation,
    multi_node_allocation,
    pod_allocation,
)
from devpod_spawner.core.settings.devpod import Settings

_OURS = {"labelSelector": ",".join(f"{key}={value}" for key, value in names.MANAGED_BY.items())}
# The doctor's Job only owns its probe pods, and is nobody's work.
_OUR_WORK = {"labelSelector": f"{_OURS['labelSelector']},{names.KIND}!=probe"}
_MOST_DELETED_RANKS = 512
_NOBODY = ""


@dataclass(frozen=True, slots=True)
class _Pod:
    load: Load | None
    whole: Obj | None
    """Kept only in our namespace."""


class Cluster(Signal):
    """The cached objects, their indexes and what is derived from them. It signals each change."""

    def __init__(self, api: KubernetesApi, settings: Settings) -> None:
        super().__init__()
        self.api = api
        self._settings = settings
        self._capacity = RunningCapacity(settings)
        self.expected = Expected(api, self._capacity, self._cached, self.notify)
        self._closed: dict[str, Mapping[str, str]] = {"maintenance": {}, "admins": {}}
        self._allocations: dict[str, Allocation] = {}
        self._changed_work: dict[str, None] = {}
        """The keys of the allocations that are out of date."""
        self._interners: dict[str | None, Interner] = defaultdict(Interner)
        self._by_kind = Index(lambda pod: [_kind(pod)])
        self._by_owner = Index(lambda pod: [labels_of(pod).get(names.OWNER)])
        self._by_allocation = Index(lambda pod: [allocation_key(pod)] if _kind(pod) in ("pod", "job") else [])
        self._launches = Index(lambda pod: [labels_of(pod).get(names.LAUNCH)] if _kind(pod) == "job" else [])
        self._peers = Index(lambda pod: [labels_of(pod).get(names.HEAD)] if _kind(pod) == "pod" else [])
        self._claims_by_owner = Index(_whom_it_concerns)
        self._events_by_uid = Index(lambda event: [event["involvedObject"].get("uid")])
        self._deleted_ranks: deque[Obj] = deque(maxlen=_MOST_DELETED_RANKS)
        self._deleted_pods: deque[Obj] = deque(maxlen=_MOST_DELETED_RANKS)

        def everywhere(kind: kinds.Kind) -> str:
            return api.path(kind, everywhere=True)

        self._pods = Watch(
            api,
            everywhere(kinds.PODS),
            self._keep_pod,
            self.notify,
            on_delete=self._keep_last_state,
            on_replace=self._file_pod,
        )
        self.nodes = Watch(api, everywhere(kinds.NODES), Node.read, self.notify)
        self.volume_terms = Watch(api, everywhere(kinds.VOLUMES), self._keep_volume, self.notify)
        self.storage_classes = Watch(api, everywhere(kinds.STORAGE_CLASSES), dict, self.notify)
        self.claims = Watch(api, api.path(kinds.CLAIMS), Interner(), self.notify, on_replace=self._file_claim)
        self.jobs = Watch(
            api, api.path(kinds.JOBS), Interner(), self.notify, _OUR_WORK, on_replace=self._file_job
        )
        self.services = Watch(api, api.path(kinds.SERVICES), Interner(), self.notify, _OURS)
        self._quotas = Watch(api, api.path(kinds.QUOTAS), read_quotas, self.notify)
        self._limited_by_quotas = Watch(api, api.path(kinds.QUOTAS), limited_by_quota, self.notify)
        # The chart of an earlier release gave no right to them.
        self._limit_ranges = OptionalWatch(api, api.path(kinds.LIMIT_RANGES), dict, self.notify)
        api.before_create = self._within_bounds
        self._events = Watch(
            api, api.path(kinds.EVENTS), Interner(), self.notify, on_replace=self._file_event
        )
        self.snapshots = SnapshotCache(api, self.notify)
        self._watches: list[Watch[Any]] = [each for each in vars(self).values() if isinstance(each, Watch)]

    async def run(self) -> None:
        await asyncio.gather(self.snapshots.run(), *(watch.run() for watch in self._watches))

    @property
    def trouble(self) -> Refusal | None:
        """Why the cache may be behind. While it is, nothing may be started, stopped or called gone."""
        return next((watch.trouble for watch in self._watches if watch.trouble), None)

    async def current(self, timeout: float = 5) -> None:
        await self.until(lambda: self.trouble is None, timeout)
        if trouble := self.trouble:
            raise Outage(trouble.reason, trouble.message)

    def pod(self, name: str) -> Obj | None:
        entry = self._pods.items.get(name)
        return entry.whole if entry else None

    def _cached(self, kind: kinds.Kind, name: str) -> Obj | None:
        return self.jobs.items.get(name) if kind == kinds.JOBS else self.pod(name)

    def pods(self, kind: str) -> list[Obj]:
        """Our pods of one kind: `pod`, `job`, `files` or `copy`."""
        return self._by_kind.get(kind, [])

    def pods_of(self, owner: str, kinds: Collection[str]) -> list[Obj]:
        return [pod for pod in self._by_owner.get(owner, []) if _kind(pod) in kinds]

    def launches(self) -> Mapping[str, list[Obj]]:
        """The ranks' pods of each launch."""
        return self._launches

    def peers(self) -> Mapping[str, list[Obj]]:
        """The other nodes of each multi-node dev pod, by the uid of its rank 0."""
        return self._peers

    def peers_of(self, head: Obj) -> list[Obj]:
        return self._peers.get(head["metadata"]["uid"], [])

    def claims_for(self, owner: str) -> dict[str, Obj]:
        """The claims that bear on this owner's disks: their own, nobody's, the operator's, and namesakes."""
        named = (self.claims.items.get(volume.claim or "") for volume in self._settings.disks.values())
        found = (*self._claims_by_owner.get(owner, []), *self._claims_by_owner.get(_NOBODY, []), *named)
        # A claim that was given away keeps its name, which their next must not take.
        taken = (
            self.claims.items[name]
            for disk in self._settings.disks
            for name in takewhile(self.claims.items.__contains__, names.claim_names(names.claim(owner, disk)))
        )
        return {name_of(claim): claim for claim in (*found, *taken) if claim}

    def allocations(self) -> dict[str, Allocation]:
        """Our dev pods and job launches that have not ended, by key. After a change it is another dict."""
        if self._changed_work:
            allocations = self._allocations.copy()
            for key in self._changed_work:
                job, pods = self.jobs.items.get(key), self._by_allocation.get(key, [])
                if allocation := _allocation(job, pods):
                    allocations[key] = allocation
                else:
                    allocations.pop(key, None)
                reserved = reservations(job, pods) if job and not job_has_ended(job) else []
                self._capacity.set_loads(("job", key), reserved)
            self._allocations, self._changed_work = allocations, {}
        return self._allocations

    def deleted_ranks(self, key: str) -> list[Obj]:
        """The last state of an allocation's pods that went lately: an evicted one can be gone between two looks."""
        return [pod for pod in self._deleted_ranks if allocation_key(pod) == key]

    def take_gap_in_pods(self) -> datetime | None:
        """Since when pods may have gone unseen, if they were listed anew after the last call."""
        return datetime.fromtimestamp(since, UTC) if (since := self._pods.take_gap()) else None

    def take_deleted_pods(self) -> list[Obj]:
        """The last state of the dev pods that have gone since the last call."""
        return [self._deleted_pods.popleft() for _ in range(len(self._deleted_pods))]

    def events_about(self, uids: Collection[str]) -> list[Obj]:
        found = (event for uid in uids for event in self._events_by_uid.get(uid, []))
        return sorted(found, key=_event_order)

    def capacity(self) -> Capacity:
        """The cluster's capacity, with the `expected` objects counted as present."""
        self.allocations()  # notes what Jobs reserve
        quotas = (line for lines in self._quotas.items.values() for line in lines)
        return self._capacity.now(self.nodes.items.values(), self.nodes.version, quotas)

    def close_nodes(self, by: Literal["maintenance", "admins"], nodes: Mapping[str, str]) -> None:
        """Count just these nodes as out of service for the cause `by`. Each has the words for its `Node.closed`."""
        if nodes != self._closed[by]:
            self._closed[by] = nodes
            self._capacity.close_nodes(self._closed["maintenance"], self._closed["admins"])
            self.notify()

    @property
    def closed_nodes(self) -> Mapping[str, str]:
        return self._capacity.closed

    def bounds(self) -> Bounds:
        limited = (resource for each in self._limited_by_quotas.items.values() for resource in each)
        return Bounds.read(self._limit_ranges.items.values(), limited)

    def _within_bounds(self, kind: kinds.Kind, manifest: Obj) -> Obj:
        """Fit each pod that we make to the LimitRanges and quotas, also one from an older stored template."""
        if kind not in (kinds.PODS, kinds.JOBS) or not (bounds := self.bounds()).resources:
            return manifest
        manifest = copy.deepcopy(manifest)
        pod = manifest["spec"]["template"] if kind == kinds.JOBS else manifest
        fit_pod(pod["spec"], bounds, self._settings.ssh.image)
        return manifest

    def _file_pod(self, key: str, before: _Pod | None, after: _Pod | None) -> None:
        self._capacity.set_loads(key, [after.load] if after and after.load else [])
        old, new = (each.whole if each else None for each in (before, after))
        for index in (self._by_kind, self._by_owner, self._launches, self._peers):
            index.replace(old, new)
        self._changed_work |= dict.fromkeys(self._by_allocation.replace(old, new))
        if new:
            self.expected.note_cached(kinds.PODS, new)

    def _file_job(self, name: str, _: Obj | None, after: Obj | None) -> None:
        self._changed_work[name] = None
        if after:
            self.expected.note_cached(kinds.JOBS, after)

    def _file_claim(self, _: str, before: Obj | None, after: Obj | None) -> None:
        self._claims_by_owner.replace(before, after)

    def _file_event(self, _: str, before: Obj | None, after: Obj | None) -> None:
        self._events_by_uid.replace(before, after)

    def _keep_last_state(self, pod: Obj) -> None:
        if pod["metadata"]["namespace"] == self.api.namespace and _kind(pod) in ("pod", "job"):
            ignore_outliving(pod)
            self._deleted_ranks.append(self._interners[_kind(pod)](pod))
            if _kind(pod) == "pod":
                self._deleted_pods.append(self._deleted_ranks[-1])

    def _keep_pod(self, pod: Obj) -> _Pod:
        local = pod["metadata"]["namespace"] == self.api.namespace
        if local and _kind(pod) in ("pod", "job") and not _is_readable(pod):
            del pod["metadata"]["labels"][names.KIND]
        if local:
            ignore_outliving(pod)
        whole = self._interners[_kind(pod)](pod) if local else None
        return _Pod(Load.read(whole or pod, in_our_namespace=local), whole)

    def _keep_volume(self, volume: Obj) -> Sequence[Obj] | None:
        if volume["spec"].get("claimRef", {}).get("namespace") != self.api.namespace:
            return None
        terms: list[Obj] = (
            volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", [])
        )
        return terms


def job_has_ended(job: Obj) -> bool:
    return any(condition(job, kind).get("status") == "True" for kind in ("Complete", "Failed"))


def _kind(pod: Obj) -> str | None:
    return labels_of(pod).get(names.KIND)


def _is_readable(pod: Obj) -> bool:
    """Whether our labels and annotations can be read. One pod spoiled by hand would break every pass."""
    try:
        allocation = (
            pod_allocation(pod) if _kind(pod) == "pod" else job_allocation(None, [pod | {"status": {}}])
        )
        if allocation.expires_at and not allocation.expires_at.tzinfo:
            raise ValueError("its end has no time zone")
        if allocation.kind == "job":
            rank_of(pod)
    except (KeyError, ValueError) as error:
        log.warning(
            "%s is left alone, as a pod that is not ours, until this is mended: %r", name_of(pod), error
        )
        return False
    return True


def _allocation(job: Obj | None, pods: Sequence[Obj]) -> Allocation | None:
    """The allocation of a Job and the pods with its key, or of a dev pod's, unless they have ended."""
    live = [pod for pod in pods if not has_ended(pod)]
    if job or any(_kind(pod) == "job" for pod in pods):
        return job_allocation(job, pods) if live or (job and not job_has_ended(job)) else None
    head = next((pod for pod in live if names.HEAD not in labels_of(pod)), None)
    if peers := [pod for pod in live if pod is not head]:
        return multi_node_allocation(head, peers)
    return pod_allocation(head) if head else None


def _whom_it_concerns(claim: Obj) -> list[str]:
    """A claim's owner, and the owner whose claim would get its name, and so finds it in their way."""
    by_name = name_of(claim).rpartition("-")[2].partition(".")[0]
    return [labels_of(claim).get(names.OWNER, _NOBODY), by_name]


def _event_order(event: Obj) -> tuple[str, str]:
    when = event.get("lastTimestamp") or event.get("eventTime") or ""
    # Timestamps are whole seconds; the name ends in the nanoseconds of the first occurrence, in hex.
    return when[:19], event["metadata"]["name"].rpartition(".")[2]
