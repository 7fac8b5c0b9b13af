"""Preemptible jobs use what the plan leaves over, and go when it wants that."""

from collections import Counter, defaultdict

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, Slot
from devpod_spawner.core.queue.pacing import Pause, paced
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline

# Seconds that it must be able to run for, to be worth starting.
_SHORTEST_RUN = 60


def lend_what_is_left(free_capacity: FreeCapacity, cluster_state: ClusterState, pause: Pause) -> list[str]:
    """Lay running preemptible jobs over the plan, oldest first, and return the keys of those that must stop now."""
    running = [each for each in cluster_state.allocations.values() if each.preemptible]
    if not running:
        return []
    loads = defaultdict(list)
    for load in cluster_state.capacity.loads:
        loads[load.allocation].append(load)
    needs = _needs_by_allocation(free_capacity, cluster_state)
    now, victims, leaving = cluster_state.now, [], []
    for allocation in paced(sorted(running, key=lambda each: (each.started_at, each.key)), pause):
        end, grace = cluster_state.ends[allocation.key], allocation.grace.total_seconds()
        its = needs.get(allocation.key, [])
        disks = (free_capacity.mounts.wanted_elsewhere_at(x.claims, x.node) for x in loads[allocation.key])
        wanted_at = min([*(line.wanted_at(now, amount) for line, amount in its), *disks], default=NEVER)
        if allocation.stopping:
            leaving.append((its, end))
        elif wanted_at < end and wanted_at <= now + grace:
            victims.append(allocation.key)
            leaving.append((its, now + grace + 1))
        else:
            _take(its, now, min(end, wanted_at))
    for its, end in leaving:
        _take(its, now, end)
    for line, _ in (need for its in needs.values() for need in its):
        line.borrowed = 0
    free_capacity.hosts.changed += free_capacity.hosts.named
    return victims


def _needs_by_allocation(free_capacity: FreeCapacity, cluster_state: ClusterState) -> dict[str, list[Need]]:
    for gpu in (*cluster_state.capacity.catalog.values(), None):
        free_capacity.hosts.of_type(gpu)
    host_of = {id(load): name for name, host in free_capacity.hosts.named.items() for load in host.loads}
    needs: dict[str, Counter[Timeline]] = defaultdict(Counter)
    for load in cluster_state.capacity.loads:
        if (key := load.allocation) and key in cluster_state.preemptible:
            on_node = free_capacity.hosts.needs(load.requests, filter(None, [host_of.get(id(load))]))
            for line, amount in (*on_node, *free_capacity.namespace_needs(load.requests, 1)):
                needs[key][line] += amount
    return {key: list(its.items()) for key, its in needs.items()}


def _take(needs: list[Need], start: float, end: float) -> None:
    for line, amount in needs:
        line.take(start, end, amount)


def worth_starting(item: QueueItem) -> float:
    """The shortest span in which a preemptible job is started."""
    return min(item.request.span, _SHORTEST_RUN + item.request.grace.total_seconds())


def place_preemptible(free_capacity: FreeCapacity, item: QueueItem, start: float) -> Slot | None:
    """Take the first slot that is long enough to be worth starting in, until a regular request wants it."""
    request = item.request
    slot = free_capacity.find(item, start, worth_starting(item))
    if slot:
        slot = free_capacity.clear_of_maintenance(item, slot, worth_starting(item))
        needs = free_capacity.physical_needs(request, slot.nodes)
        wanted_at = min((line.free_until(slot.start, amount) for line, amount in needs), default=NEVER)
        free_capacity.take(item, slot, min(request.span, wanted_at - slot.start))
    return slot
