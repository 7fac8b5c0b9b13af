"""What of a plan outlasts the hub. Promises alone do not say how their requests fit together."""

from collections.abc import Iterable, Mapping, Sequence

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, Slot
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.planner import Plan

KeptSlots = Mapping[str, tuple[float, Sequence[str], bool]]
"""By id, the start and nodes of each request with a promise, and whether that is guarded."""


def slots_to_keep(plan: Plan) -> KeptSlots:
    """A slot that has begun is kept as starting at 0, or it would change every second."""
    now = plan.cluster_state.now
    return {
        key: (each.start if each.start > now else 0, each.slot.nodes, each.is_guarded)
        for key, each in plan.placements.items()
        if each.slot and each.promised and not each.limited
    }


def plan_from(slots: KeptSlots, items: Iterable[QueueItem], cluster_state: ClusterState) -> Plan:
    """As much of the last plan as the next one reads."""
    placements = {}
    for item in items:
        if item.id in slots:
            start, nodes, is_guarded = slots[item.id]
            placements[item.id] = Placement(item, Slot(start, tuple(nodes)), is_guarded=is_guarded)
    return Plan(cluster_state, placements)
