"""Who goes first: by an admin's move, then priority class, then fair share, then age."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, as_seconds
from devpod_spawner.core.queue.pacing import Pause, no_pause, paced
from devpod_spawner.core.users.people import is_open_to

_HOUR = 3600

Rank = tuple[tuple[bool, int, int], float]
"""A request's class, and its owner's share. The lower goes first, and of two alike the older."""


def ranked(
    items: Iterable[QueueItem], cluster_state: ClusterState, pause: Pause = no_pause
) -> dict[str, Rank]:
    """Each request's rank by its id, in the queue's order.

    Fair share counts what a person has used, what they hold, and their requests ahead of this one.
    """
    queue = cluster_state.settings.queue

    def rank(item: QueueItem) -> tuple[bool, int, int]:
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
        lines[item.line].append((rank(item), trials[item.sweep or item.id], arrival, item))
        trials[item.sweep or item.id] += 1

    found = []
    for (owner, gpu_type), line in paced(lines.items(), pause):
        share = share_of(owner, gpu_type)
        for its_rank, _, arrival, item in sorted(line):
            found.append(((its_rank, share), arrival, item.id))
            share += gpu_hours(item.request.charged_gpus or 1, item.request.seconds)
    return {item_id: rank for rank, _, item_id in sorted(found)}
