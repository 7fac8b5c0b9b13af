"""The rule that keeps one person from taking a whole GPU type for days: their long work may hold only part of it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue.allocations import Allocation, length_of
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, as_seconds
from devpod_spawner.core.queue.quotas import Cap

REASON = "long_work"
# A lease's start is read from Kubernetes' clock and its end from the hub's, and a resize adds its handover.
_LEEWAY = 0.005

_Run = tuple[float, float, int]
"""A start, an end and a number of GPUs."""


def long_cap(cluster_state: ClusterState, owner: str, gpu_type: str | None) -> Cap | None:
    """What this person's long work may hold of a type, or None if the rule does not bind them.

    It is a part of the GPUs that they can get, and never less than those of their groups' own nodes.
    """
    rule, gpu = cluster_state.settings.queue.long_work, cluster_state.capacity.catalog.get(gpu_type or "")
    groups = cluster_state.person(owner).groups
    if not gpu or rule.percent == 100 or groups & set(rule.exempt_groups):
        return None
    owned = cluster_state.owned_gpus.get(gpu.name, Counter())
    own = sum(gpus for group, gpus in owned.items() if group in groups)
    allowed = max(1, own, (gpu.total - owned.total() + own) * rule.percent // 100)
    return Cap(owner, None, "long_gpus", gpu.name, allowed, longer_than=rule.after.total_seconds())


def cap_on(item: QueueItem, cluster_state: ClusterState) -> Cap | None:
    """The same, if this request is long work."""
    request = item.request
    if request.preemptible or request.seconds <= cluster_state.settings.queue.long_work.after.total_seconds():
        return None
    return long_cap(cluster_state, item.owner, request.gpu_type)


def is_long(allocation: Allocation, cap: Cap) -> bool:
    return length_of(allocation) > cap.longer_than * (1 + _LEEWAY)


def other_ways(item: QueueItem, cap: Cap) -> str:
    shorter = f"Ask for {format_duration(cap.longer_than)} or less"
    if item.work != "job":
        return f"{shorter}."
    return f"{shorter}, with requeues to go on (--requeue N), or make it preemptible (--preemptible)."


def check_size(item: QueueItem, cluster_state: ClusterState) -> None:
    """Refuse long work that is over the limit by itself, as no wait would let it start."""
    if (cap := cap_on(item, cluster_state)) and (gpus := item.request.charged_gpus) > cap.allowed:
        because = ", counting those whose CPU or memory it takes" if item.request.blocked_gpus else ""
        raise Refusal(
            REASON, f"{cap}, and this alone needs {gpus}{because}. {other_ways(item, cap)}", "duration"
        )


def check_booking(item: QueueItem, others: Iterable[QueueItem], cluster_state: ClusterState) -> None:
    """Refuse a row of short bookings that would do what one long one may not. Nobody can get in between them."""
    if not (cap := long_cap(cluster_state, item.owner, item.request.gpu_type)):
        return
    [(begins, ends, _)] = _booked([item], cap)
    runs = [*_booked([item, *others], cap), *_running(cluster_state, cap)]
    over, window = list(_stretches_over(runs, cap.allowed)), 2 * cap.longer_than
    if not any(start < ends and begins < end for start, end in over):
        return
    for first in (edge for start, end in over for edge in (start, end - window)):
        seconds = sum(max(0, min(end, first + window) - max(start, first)) for start, end in over)
        if first < ends and begins < first + window and seconds > cap.longer_than * (1 + _LEEWAY):
            raise Refusal(
                REASON,
                f"With your other bookings and running work, you would hold more than {cap.allowed:g} of the "
                f"{cap.gpu_type} GPUs for over {format_duration(cap.longer_than)} in {format_duration(window)}. "
                "Book fewer GPUs or another day, or wait in the queue.",
                "at",
            )


def _booked(items: Iterable[QueueItem], cap: Cap) -> Iterator[_Run]:
    for item in items:
        request = item.request
        if request.at and (item.owner, request.gpu_type) == (cap.owner, cap.gpu_type):
            yield as_seconds(request.at), as_seconds(request.at) + request.seconds, request.charged_gpus


def _running(cluster_state: ClusterState, cap: Cap) -> Iterator[_Run]:
    for each in cluster_state.allocations_by_owner.get(cap.owner or "", ()):
        if each.gpu_type == cap.gpu_type and each.expires_at and not (each.preemptible or each.stopping):
            yield as_seconds(each.started_at), as_seconds(each.expires_at), each.charged_gpus


def _stretches_over(runs: Iterable[_Run], allowed: float) -> Iterator[tuple[float, float]]:
    changes = sorted(change for start, end, gpus in runs for change in ((start, gpus), (end, -gpus)))
    stretches = pairwise(moment for moment, _ in changes)
    held = accumulate(gpus for _, gpus in changes)
    return (stretch for stretch, gpus in zip(stretches, held, strict=False) if gpus > allowed)
