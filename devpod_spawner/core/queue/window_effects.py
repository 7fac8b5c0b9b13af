"""Whom a new window affects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.checks import with_reservations_kept
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.queue.windows import GroupReservation, Maintenance, Window


@dataclass(frozen=True)
class Effects:
    """What a window does to the work that was there before it."""

    running: Sequence[Allocation]
    """What a maintenance stops, or what stays in a reservation to the end of its lease."""
    delayed: Sequence[tuple[QueueItem, float]]
    """The bookings and held starts that no other node can keep on time, each with its new start."""


def effects_of(window: Window, items: Sequence[QueueItem], cluster_state: ClusterState) -> Effects:
    others = (each for each in cluster_state.windows.all if each.id != window.id)
    without = replace(cluster_state, windows=cluster_state.windows.of(others, cluster_state.at))
    with_it = replace(cluster_state, windows=cluster_state.windows.with_one(window, cluster_state.at))
    before, after = (with_reservations_kept(items, each).placements for each in (without, with_it))

    def is_in_it(allocation: Allocation) -> bool:
        if isinstance(window, Maintenance):
            return with_it.windows.cutting_short(allocation) is window
        assert isinstance(window, GroupReservation)
        is_outsider = window.group not in cluster_state.person(allocation.owner).groups
        is_there = without.ends[allocation.key] > window.since and not nodes.isdisjoint(allocation.nodes)
        return (
            window.gpus is None
            and is_outsider
            and is_there
            and allocation.gpus > 0
            and not allocation.preemptible
        )

    nodes = set(window.nodes)
    return Effects(
        list(filter(is_in_it, cluster_state.allocations.values())),
        [(each.item, each.start) for key, each in after.items() if each.start > before[key].start],
    )
