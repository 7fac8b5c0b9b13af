"""What is free, over time, on each node and on the nodes that a pool may still add."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.node_selection import names_to_come
from devpod_spawner.core.hardware.profiling import is_dedicated
from devpod_spawner.core.objects import Load, Node, Resources
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER
from devpod_spawner.core.queue.pacing import Pause, paced
from devpod_spawner.core.queue.timelines.openings import Openings
from devpod_spawner.core.queue.timelines.timeline import Need, NodeTimeline, Packing, Timeline

_T = TypeVar("_T", bound=Timeline)

# Resources of the plan's own, which only pods without GPUs take. The first are what a node's GPUs leave over.
_SPARE = {resource: f"spare {resource}" for resource in ("cpu", "memory", "pods")}
# Each such pod takes one of this, and goes where most is left: to the plain node with the fewest pods.
_PREFERENCE, _PREFERENCE_STEP = "preference", 2**20


def timeline_with(
    kind: type[_T], size: int, cluster_state: ClusterState, uses: Iterable[tuple[Load, int]]
) -> _T:
    """A timeline with these amounts taken, each until its pod has gone."""
    held, borrowed, ends, preemptible = [], 0, cluster_state.ends, cluster_state.preemptible
    for load, amount in uses:
        if load.allocation in preemptible:
            borrowed += amount
        else:
            held.append((ends.get(load.allocation, NEVER), amount))
    timeline = kind(size, cluster_state.now, held)
    timeline.borrowed = borrowed
    return timeline


@dataclass(slots=True)
class Host:
    """A node and its timeline. With no `node`, it is still to come, and only its GPUs are known."""

    name: str
    node: Node | None
    size: int
    loads: Sequence[Load]
    timeline: NodeTimeline

    def known(self, amount: int) -> int:
        """The part of an amount that can be counted on this host."""
        return amount if self.node else self.timeline.part(amount, self.size)


class Hosts:
    """The timeline of each host, or of `only` some, laid out when its GPU type is first asked for."""

    def __init__(self, cluster_state: ClusterState, pause: Pause, only: Collection[str] | None) -> None:
        self._cluster_state, self._capacity = cluster_state, cluster_state.capacity
        self._pause, self._only = pause, only
        self.named: dict[str, Host] = {}
        self._of_type: dict[str | None, dict[str, Host]] = {}
        self.packing = Packing()
        self._openings: dict[tuple[str | None, int], Openings] = {}
        self.changed: list[str] = []
        """A log of the hosts whose timelines have changed, from which openings are brought up to date."""

    def pack(self, requests: Resources) -> int:
        if any(map(requests.get, self._capacity.gpu_resources)):
            return self.packing.pack(requests)
        spare = {name: requests.get(resource, 0) for resource, name in _SPARE.items()}
        return self.packing.pack({**requests, **spare, _PREFERENCE: 1})

    def of_type(self, gpu: GpuType | None) -> dict[str, Host]:
        """The hosts of a GPU type by name, or with None, all nodes, which work without GPUs might take."""
        key = gpu.name if gpu else None
        if key not in self._of_type:
            nodes = [node for node in (gpu.equipped if gpu else self._capacity.nodes) if self._has(node.name)]
            hosts = [self.named.get(node.name) or self._present(node) for node in paced(nodes, self._pause)]
            hosts += self._to_come(gpu) if gpu else []
            self._of_type[key] = {host.name: host for host in hosts}
            self.named |= self._of_type[key]
        return self._of_type[key]

    def _host(self, name: str, node: Node | None, size: int, loads: Sequence[Load]) -> Host:
        uses = [(load, self.pack(load.requests)) for load in loads]
        timeline = timeline_with(NodeTimeline, size, self._cluster_state, uses)
        for window in self._cluster_state.windows.maintenance_on.get(name, ()):
            timeline.take(window.since, window.until, size)
        return Host(name, node, size, loads, timeline)

    def _has(self, name: str) -> bool:
        return self._only is None or name in self._only

    def _present(self, node: Node) -> Host:
        kept = self._capacity.kept_for_gpus.get(node.name, {})
        spare = {name: max(0, node.allocatable.get(r, 0) - kept.get(r, 0)) for r, name in _SPARE.items()}
        preference = _PREFERENCE_STEP * (1 if is_dedicated(node) else 2 if kept else 3)
        size = self.packing.pack({**node.allocatable, **spare, _PREFERENCE: preference})
        return self._host(node.name, node, size, self._capacity.loads_on(node.name))

    def _to_come(self, gpu: GpuType) -> list[Host]:
        """The nodes that a pool may still add, with the pods that wait for one packed onto them."""
        if not (names := names_to_come(gpu)):
            return []
        size = gpu.settings.gpus_per_node or 0
        loads: list[list[Load]] = [[] for _ in names]
        left = [size] * len(names)
        pending = (load for load in self._capacity.loads_on(None) if load.gpu_type == gpu.name)
        for load in sorted(pending, key=lambda each: -each.requests.get(gpu.resource, 0)):
            gpus = load.requests.get(gpu.resource, 0)
            number = next((n for n, free in enumerate(left) if free >= gpus), left.index(max(left)))
            loads[number].append(load)
            left[number] -= gpus
        packed = self.packing.pack({gpu.resource: size})
        return [
            self._host(name, None, packed, its)
            for name, its in zip(names, loads, strict=True)
            if self._has(name)
        ]

    def needs(self, requests: Resources, names: Iterable[str]) -> list[Need]:
        amount = self.pack(requests)
        return [(host.timeline, host.known(amount)) for host in map(self.named.__getitem__, names)]

    def openings(self, gpu: GpuType | None, amount: int) -> Openings:
        """The current openings for an amount. The fullest GPU nodes go first, so that whole nodes stay free."""
        hosts, key = self.of_type(gpu), (gpu.name if gpu else None, amount)
        stale: Iterable[str] = hosts
        if openings := self._openings.get(key):
            stale = set(self.changed[openings.changes_seen :])
        else:
            resource, sign = (gpu.resource, 1) if gpu else (_PREFERENCE, -1)
            openings = self._openings[key] = Openings(
                self._cluster_state.now, self.packing.reader(resource), sign
            )
        for name in stale:
            self._pause()
            if host := hosts.get(name):
                openings.update(name, host.timeline, host.known(amount), host.node is None)
        openings.changes_seen = len(self.changed)
        return openings
