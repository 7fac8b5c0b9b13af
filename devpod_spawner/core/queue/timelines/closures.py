"""How maintenance bears on the work that no host's timeline settles: that without an end, or without a node."""

from collections.abc import Iterator, Sequence

from devpod_spawner.core.hardware.demand import Demand
from devpod_spawner.core.hardware.node_selection import nodes_without_gpus, pin_to_disks
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest
from devpod_spawner.core.queue.timelines.kept import opens_to

# Seconds that work without an end must have before a maintenance, to be worth starting there.
_SHORTEST_STAY = 1800


def shortest_span(request: ResourceRequest) -> float:
    """The time for which a node must be open to take a request.

    One without an end would cross every window, and so could not start for weeks before one on all nodes.
    """
    return _SHORTEST_STAY if request.span == NEVER else request.span


class Closures:
    """Questions about one cluster's maintenance."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state, self._windows = cluster_state, cluster_state.windows
        self._reachable: dict[str, Sequence[str] | None] = {}

    def stays(self, start: float) -> Iterator[tuple[float, Sequence[str]]]:
        """The spans that work without an end could have from `start`, the longest first, and on which nodes."""
        for window in reversed(self._windows.maintenance):
            if window.since - start >= _SHORTEST_STAY:
                yield window.since - start, window.nodes

    def open_from(self, request: ResourceRequest, start: float) -> float:
        """When enough nodes are first open to work that the scheduler places."""
        if not self._windows.maintenance or not (nodes := self._within_reach(request)):
            return start
        moments = sorted({start, *(each.until for each in self._windows.maintenance if each.until > start)})
        return next(
            (at for at in moments if self._leaves_room(request, nodes, at, shortest_span(request))), start
        )

    def nodes_to_avoid(self, item: QueueItem, start: float) -> set[str]:
        """Where the scheduler must not put a request that the plan has not given all its nodes."""
        request, span = item.request, item.request.span
        nodes = self._within_reach(request) if span == NEVER and self._windows.maintenance else None
        if nodes and not self._leaves_room(request, nodes, start, span):
            span = shortest_span(request)
        opens = opens_to(item, self._cluster_state)
        reservations = self._windows.reservations if request.gpus and not request.preemptible else ()
        of_others = (
            each for each in reservations if each.overlaps(start, start + span) and start < opens(each)
        )
        return self._windows.closed(start, start + span).union(*(each.nodes for each in of_others))

    def _leaves_room(self, request: ResourceRequest, nodes: Sequence[str], start: float, span: float) -> bool:
        closed = self._windows.closed(start, start + span)
        return sum(name not in closed for name in nodes) >= min(request.nodes, len(nodes))

    def _within_reach(self, request: ResourceRequest) -> Sequence[str] | None:
        """The nodes for work without GPUs, or None if an autoscaler may add one."""
        key = repr((request.constraints, request.claims))
        if key not in self._reachable:
            capacity, affinities = (
                self._cluster_state.capacity,
                self._cluster_state.affinities(request.claims),
            )
            nodes = nodes_without_gpus(
                Demand(None, request.requests, request.constraints, affinities), capacity
            )
            anywhere = None if capacity.settings.queue.cpu_pool else [node.name for node in nodes]
            self._reachable[key] = pin_to_disks(affinities, capacity, request.constraints).nodes or anywhere
        return self._reachable[key]
