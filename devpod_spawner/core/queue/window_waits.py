"""Words for a request that waits, or could never start, because of a maintenance or a group's reservation."""

from collections.abc import Sequence

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Node
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, as_seconds
from devpod_spawner.core.queue.timelines.closures import shortest_span
from devpod_spawner.core.queue.timelines.kept import opens_to, owned_by_others
from devpod_spawner.core.queue.windows import MAINTENANCE, GroupReservation, Maintenance, Window

RESERVED = "reserved"
_BORROW = "A preemptible job (--preemptible) can borrow them."


def _nodes_for(request: ResourceRequest, cluster_state: ClusterState) -> Sequence[Node]:
    gpu = cluster_state.capacity.catalog.get(request.gpu_type or "")
    return gpu.equipped if gpu else cluster_state.capacity.nodes


def window_in_the_way(
    item: QueueItem, cluster_state: ClusterState, planned_for: float = NEVER
) -> Window | None:
    """A window that it would cross, if it then waits for that to end, or if a node of it has room but for that."""
    request, windows, capacity = item.request, cluster_state.windows, cluster_state.capacity
    start = max(cluster_state.now, as_seconds(request.at) if request.at else 0)
    opens, is_bound = opens_to(item, cluster_state), request.gpus and not request.preemptible
    of_others = (each for each in windows.reservations if is_bound and start < opens(each))
    crossed = [
        w for w in (*windows.maintenance, *of_others) if w.overlaps(start, start + shortest_span(request))
    ]
    nodes = {node.name: node for node in _nodes_for(request, cluster_state)} if crossed else {}

    def has_room(node: Node) -> bool:
        return all(capacity.free(node, resource) >= need for resource, need in request.requests.items())

    for window in crossed:
        its = [nodes[name] for name in window.nodes if name in nodes]
        if its and (request.at or planned_for == window.until or any(map(has_room, its))):
            return window
    return None


def why_closed(item: QueueItem, cluster_state: ClusterState, planned_for: float = NEVER) -> Refusal | None:
    if not (window := window_in_the_way(item, cluster_state, planned_for)):
        return None
    is_ahead = window.since > cluster_state.now and not item.request.at and item.request.duration
    shorter = " Work that ends before then can start sooner." if is_ahead else ""
    if isinstance(window, GroupReservation):
        return Refusal(RESERVED, f"{describe(window)}{shorter} {_BORROW}")
    return Refusal(MAINTENANCE, f"{describe(window)}{shorter}")


def describe(window: Window) -> str:
    if isinstance(window, GroupReservation):
        return f"GPUs that it needs are reserved for {window.group} {window.period} ({window.reason})."
    assert isinstance(window, Maintenance)
    return f"A node that it needs has maintenance {window.period} ({window.reason})."


def check_not_all_reserved(item: QueueItem, cluster_state: ClusterState) -> None:
    """Refuse a request for nodes that other groups have for good."""
    request, owned = item.request, owned_by_others(item, cluster_state)
    gpu = cluster_state.capacity.catalog.get(request.gpu_type or "")
    if not (owned and gpu):
        return
    nodes = {node.name for node in gpu.nodes}
    left = len(nodes.difference(*(each.nodes for each in owned))) + gpu.count_to_come
    if left < request.nodes and (theirs := [each for each in owned if not nodes.isdisjoint(each.nodes)]):
        groups = " and ".join(sorted({each.group for each in theirs}))
        which = f"All but {left} of the" if left else "All the"
        raise Refusal(RESERVED, f"{which} {gpu.title} nodes are reserved for {groups}. {_BORROW}", "gpu")
