"""When waiting requests are likely to start: the plan once more, with expected run times in place of leases."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from devpod_spawner.core.api import results
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import as_moment, as_seconds
from devpod_spawner.core.queue.pacing import Pause, no_pause, paced
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.planner import Plan
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity

# The range begins at this part of the likely wait. It ends at this multiple of that wait or, if that is later, this
# far along the way to the latest start. On real logs it then holds five starts in six.
_SOONEST, _LONGEST, _TOWARDS_THE_LATEST = 0.1, 2, 0.6
# A range is rounded to the largest of these seconds that goes ten times into its wait, so that it seldom changes.
_STEPS = (60, 300, 900)


def likely_starts(plan: Plan, pause: Pause = no_pause, *, until: str | None = None) -> Mapping[str, float]:
    """Each regular request's likely start by its id, or only as far as the request `until`."""
    state = plan.cluster_state
    if all(each.is_ready or each.item.request.at for each in plan.soonest_first):
        return {}
    shortened = {key: _as_expected(each, state) for key, each in paced(state.allocations.items(), pause)}
    free_capacity, starts = FreeCapacity(replace(state, allocations=shortened), pause), {}
    for placement in sorted(plan.soonest_first, key=lambda each: not (each.is_ready or each.item.request.at)):
        item, planned = placement.item, placement.slot
        assert planned is not None
        span = min(item.request.span, state.run_times.expected(item) + 1)
        is_fixed = placement.is_ready or item.request.at
        start = planned.start if is_fixed else max(state.now, as_seconds(item.not_before or state.at) - 1)
        if slot := free_capacity.find(item, start, span, planned.nodes if is_fixed else ()):
            free_capacity.take(item, slot, span)
        starts[item.id] = min(planned.start, (slot or planned).start)
        if item.id == until:
            break
    return starts


def _as_expected(allocation: Allocation, state: ClusterState) -> Allocation:
    if allocation.stopping or not allocation.expires_at:
        return allocation
    return replace(allocation, expires_at=as_moment(state.run_times.expected_end(allocation, state.now)))


def outlook_of(placement: Placement, likely: float | None, now: float) -> results.Outlook:
    """The times that the owner of a request with a slot is shown."""
    latest = placement.latest
    if likely is None or placement.item.request.at or placement.start <= now:
        return results.Outlook(latest_start=as_moment(latest))
    wait = max(0, min(likely, placement.start) - now)
    longest = max(_LONGEST * wait, wait + _TOWARDS_THE_LATEST * (latest - now - wait))
    soonest, until = _rounded(now, _SOONEST * wait, math.floor), _rounded(now, longest, math.ceil)
    return results.Outlook(
        likely_start=as_moment(now + wait),
        likely_from=as_moment(soonest),
        likely_until=as_moment(min(latest, until)),
        latest_start=as_moment(latest),
    )


def _rounded(now: float, wait: float, to_whole: Callable[[float], int]) -> float:
    step = max((each for each in _STEPS if 10 * each <= wait), default=_STEPS[0])
    return to_whole((now + wait) / step) * step
