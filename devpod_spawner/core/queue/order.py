"""Who goes first: by an admin's move, then priority class, then short work within a fair share, then age."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, as_seconds
from devpod_spawner.core.queue.pacing import Pause, no_pause, paced
from devpod_spawner.core.users.people import is_open_to

_HOUR = 3600
# Seconds. Shorter runs than this are all alike.
_SHORT = 600
# A request counts for at least this part of its lease, or a few instant runs would put a week's work first.
_LEAST_PART = 0.1
# What the time of a dev pod, a kernel or a shell counts for: somebody sits and waits for it.
_ATTENDED = 0.25

Tier = tuple[bool, int, int]
"""Whether a request is preemptible, an admin's move, and its priority class. The lower goes first."""


class Rank(NamedTuple):
    """Where a request stands. The lower goes first."""

    tier: Tier
    can_wait: bool
    """False once it has waited so long that nothing in its tier may go first."""
    cost: float
    """Its expected run time, weighted by `share`."""
    arrival: int
    share: float
    """The GPU-hours that its owner has used lately, holds, and asks for ahead of it."""
    gpus_ahead: int
    """The GPUs of those requests ahead of it."""


def ranked(
    items: Iterable[QueueItem], cluster_state: ClusterState, pause: Pause = no_pause
) -> dict[str, Rank]:
    """Each request's rank by its id, in the queue's order."""
    queue = cluster_state.settings.queue

    def tier_of(item: QueueItem) -> Tier:
        chosen, person = queue.classes.get(item.request.priority or ""), cluster_state.people.get(item.owner)
        if chosen and person and not is_open_to(chosen.groups, person.groups):  # they have left it since
            chosen = None
        return item.request.preemptible, -item.moved, -chosen.priority if chosen else 0

    def gpu_hours(gpus: int, seconds: float) -> float:
        return gpus * max(_HOUR, min(seconds, queue.half_life.total_seconds())) / _HOUR

    def share_of(owner: str, gpu_type: str | None) -> float:
        """An owner's recent and running GPU-hours.

        In the line for work without GPUs, each such pod or job counts as one GPU, so that a sweep lets others in.
        """
        least = 0 if gpu_type else 1
        recent_usage = cluster_state.recent_usages.get(owner)
        held = (each for each in cluster_state.allocations_by_owner.get(owner, ()) if not each.preemptible)
        return (recent_usage.recent_gpu_hours if recent_usage else 0) + sum(
            gpu_hours(
                each.charged_gpus or least,
                as_seconds(each.expires_at) - cluster_state.now if each.expires_at else NEVER,
            )
            for each in held
            if not each.stopping
        )

    # A sweep takes turns with its owner's other requests.
    trials: Counter[str] = Counter()
    lines = defaultdict(list)
    for arrival, item in enumerate(paced(sorted(items, key=lambda each: each.queued_at), pause)):
        expected = max(cluster_state.run_times.expected(item), _LEAST_PART * item.request.seconds)
        seconds = max(_SHORT, min(expected, 24 * _HOUR))
        lines[item.line].append((tier_of(item), trials[item.sweep or item.id], seconds, arrival, item))
        trials[item.sweep or item.id] += 1

    found = []
    for (owner, gpu_type), line in paced(lines.items(), pause):
        share, ahead = share_of(owner, gpu_type), 0
        overdue = _overdue([each[-1] for each in line], cluster_state)
        for tier, _, seconds, arrival, item in sorted(line):
            weight = math.sqrt(1 + share) * (1 if item.work == "job" else _ATTENDED)
            cost = 0 if item is overdue else seconds * weight
            found.append((Rank(tier, item is not overdue, cost, arrival, share, ahead), item.id))
            share += gpu_hours(item.request.charged_gpus or 1, seconds)
            ahead += item.request.charged_gpus or 1
    return {item_id: rank for rank, item_id in sorted(found)}


def in_turn(ordered: Sequence[QueueItem], ranks: Mapping[str, Rank], state: ClusterState) -> list[QueueItem]:
    """The order in which a plan places them: within a tier, what has idle GPUs to start on before what has not."""

    @cache
    def idle(gpu_type: str | None) -> list[int]:
        """The idle GPUs on each node, the most first."""
        gpu = state.capacity.catalog.get(gpu_type or "")
        return (
            sorted((state.capacity.free(n, gpu.resource) for n in gpu.equipped), reverse=True) if gpu else []
        )

    def turn(item: QueueItem) -> tuple[Tier, bool, bool]:
        rank, request, free = ranks[item.id], item.request, idle(item.request.gpu_type)
        fits = len(free) >= request.nodes and free[request.nodes - 1] >= request.gpus
        return rank.tier, rank.can_wait, not fits

    return sorted(ordered, key=turn)


def _overdue(line: Sequence[QueueItem], cluster_state: ClusterState) -> QueueItem | None:
    """A person's oldest request, once it has waited for `hold_after` and for a third of its own lease.

    Not while they hold over half of its type, or an old sweep would get every GPU that comes free.
    """
    item = next(
        (each for each in line if not (each.request.at or each.stalled or each.request.preemptible)), None
    )
    if not item or not (gpu := cluster_state.capacity.catalog.get(item.request.gpu_type or "")):
        return None
    waited = cluster_state.at - item.queued_at
    if waited < cluster_state.settings.queue.hold_after or waited.total_seconds() < item.request.seconds / 3:
        return None
    theirs = cluster_state.allocations_by_owner.get(item.owner, ())
    held = sum(each.charged_gpus for each in theirs if each.gpu_type == gpu.name and not each.preemptible)
    return item if 2 * held <= gpu.total else None
