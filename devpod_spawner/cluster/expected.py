"""The cluster's capacity, and what the hub has decided to create or extend, which counts until the cache shows it."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain

from devpod_spawner.cluster.api import JOBS, Kind, KubernetesApi
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.hardware.capacity import Capacity, Quota
from devpod_spawner.core.objects import Load, Node, Obj, name_of, reservations
from devpod_spawner.core.queue.allocations import Allocation, job_allocation, pod_allocation
from devpod_spawner.core.settings.devpod import Settings

# A watch usually shows an object sooner than this, which saves asking for it.
SECONDS_BEFORE_ASKING = 1.0


@dataclass(eq=False)
class _Object:
    allocation: Allocation | None
    namesake: str | None
    """The uid of an earlier object of this name that the cache still had."""
    answered_at: float | None = None


class RunningCapacity:
    """Keeps the loads of each pod or Job, and applies only those that changed to the last `Capacity`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._capacity = Capacity(settings, (), ())
        self._loads: dict[object, Sequence[Load]] = {}
        self._counted: dict[object, Sequence[Load]] = {}
        """What `_capacity` has for each source that has changed since."""
        self._nodes_version = -1
        self.closed: Mapping[str, str] = {}
        self._out: Collection[str] = ()

    def close_nodes(self, for_a_time: Mapping[str, str], out: Mapping[str, str]) -> None:
        self.closed, self._out, self._nodes_version = {**for_a_time, **out}, out, -1

    def _as_the_hub_has_it(self, node: Node) -> Node:
        why = self.closed.get(node.name)
        return replace(node, in_service=False, closed=why, is_out=node.name in self._out) if why else node

    def set_loads(self, source: object, loads: Sequence[Load]) -> None:
        if loads != (before := self._loads.get(source, [])):
            self._counted.setdefault(source, before)
            self._loads[source] = loads
            if not loads:
                del self._loads[source]

    def now(self, nodes: Collection[Node], nodes_version: int, quotas: Iterable[Quota]) -> Capacity:
        quotas, has_new_nodes = list(quotas), nodes_version != self._nodes_version
        if self._counted or has_new_nodes or quotas != self._capacity.quotas:
            self._capacity = self._capacity.changed(
                self._settings,
                map(self._as_the_hub_has_it, nodes) if has_new_nodes else None,
                chain.from_iterable(self._loads.values()),
                quotas,
                gone=[load for loads in self._counted.values() for load in loads],
                new=[load for source in self._counted for load in self._loads.get(source, ())],
            )
            self._counted, self._nodes_version = {}, nodes_version
        return self._capacity


class Expected:
    """Writes that are under way, or that the cache has yet to show."""

    def __init__(
        self,
        api: KubernetesApi,
        capacity: RunningCapacity,
        cached: Callable[[Kind, str], Obj | None],
        on_change: Callable[[], None],
    ) -> None:
        self._api, self._capacity, self._cached, self._on_change = api, capacity, cached, on_change
        self._objects: dict[tuple[Kind, str], _Object] = {}
        self._ends: dict[str, datetime] = {}

    def __contains__(self, key: tuple[Kind, str]) -> bool:
        return key in self._objects

    def add(self, kind: Kind, manifest: Obj) -> None:
        """Count a pod or a Job to be made, under the lock for admitting. `creating` or `drop` must follow."""
        name = name_of(manifest)
        made_up = {"uid": f"expected-{name}", "creationTimestamp": datetime.now(UTC).isoformat()}
        obj = manifest | {"metadata": manifest["metadata"] | made_up}
        allocation: Allocation | None
        if kind == JOBS:
            loads, allocation = reservations(obj, []), job_allocation(obj, [])
        else:
            loads = list(filter(None, [Load.read(obj, in_our_namespace=True)]))
            allocation = pod_allocation(obj) if any(load.allocation for load in loads) else None
        self._objects[kind, name] = _Object(allocation, _uid(self._cached(kind, name)))
        self._capacity.set_loads((kind, name), loads)
        self._on_change()

    @contextmanager
    def creating(self, kind: Kind, names: Sequence[str]) -> Iterator[None]:
        """Wrap the calls that make these objects. One that gets no clear answer may have made its object."""
        try:
            yield
        except Refusal as refusal:
            if not isinstance(refusal, Outage):
                for name in names:
                    self.drop(kind, name)
            raise
        finally:
            for name in names:
                if each := self._objects.get((kind, name)):
                    each.answered_at = time.monotonic()

    def drop(self, kind: Kind, name: str) -> None:
        if self._objects.pop((kind, name), None):
            self._capacity.set_loads((kind, name), [])
            self._on_change()

    def note_cached(self, kind: Kind, obj: Obj) -> None:
        if (each := self._objects.get((kind, name_of(obj)))) and _uid(obj) != each.namesake:
            self.drop(kind, name_of(obj))

    async def reconcile(self) -> None:
        """Stop counting what was never made, or has gone again unseen."""
        for key, each in list(self._objects.items()):
            if each.answered_at and time.monotonic() - each.answered_at >= SECONDS_BEFORE_ASKING:
                is_absent = _uid(await self._api.read(*key)) in (None, each.namesake)
                if is_absent and self._objects.get(key) is each:
                    self.drop(*key)

    def extend(self, key: str, end: datetime | None) -> None:
        """Note an allocation's new end, or None if it could not be written."""
        if end:
            self._ends[key] = end
        else:
            self._ends.pop(key, None)
        self._on_change()

    def over(self, allocations: Mapping[str, Allocation]) -> Mapping[str, Allocation]:
        """The cache's allocations, as they will be once it has caught up."""
        self._ends = {
            key: end
            for key, end in self._ends.items()
            if key in allocations and (allocations[key].expires_at or end) < end
        }
        later = {key: replace(allocations[key], expires_at=end) for key, end in self._ends.items()}
        new = {each.allocation.key: each.allocation for each in self._objects.values() if each.allocation}
        return {**allocations, **later, **new} if later or new else allocations


def _uid(obj: Obj | None) -> str | None:
    return obj["metadata"]["uid"] if obj else None
