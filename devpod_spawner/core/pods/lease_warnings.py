"""Which warning of a lease's end is due, and what it says."""

from collections.abc import Collection
from datetime import datetime, timedelta

from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.storage.choice import scratch_warning
from devpod_spawner.core.users.notices import LEASE_ENDING, Draft


def due_threshold(
    allocation: Allocation, thresholds: Collection[timedelta], now: datetime
) -> timedelta | None:
    """The warning that is due: the last one passed, so a hub that was down does not send each that it missed."""
    end = allocation.expires_at
    if not thresholds or end is None or allocation.stopping or not timedelta() < end - now <= max(thresholds):
        return None
    due = min(each for each in thresholds if each >= end - now)
    # One that had passed before the start is no news. Still, no pod ends without a warning.
    is_news = due < end - allocation.started_at or (allocation.work != "job" and due == min(thresholds))
    return due if is_news else None


def lease_warning(allocation: Allocation, threshold: timedelta, now: datetime) -> Draft:
    assert allocation.expires_at
    left = allocation.expires_at - now
    if left > timedelta(minutes=2):
        left = timedelta(minutes=round(left / timedelta(minutes=1)))
    is_pod = allocation.kind == "pod"
    ends = "Your {} reaches its time limit" if allocation.work == "job" else "The lease of your {} ends"
    return Draft(
        allocation.owner,
        LEASE_ENDING,
        f"{ends.format(allocation.title)} in {format_duration(left, rough=True)}.{scratch_warning(allocation.pods)} "
        f"For more time, run `devpodctl extend {allocation.name} --by 1h`.",
        pod=allocation.name if is_pod else None,
        job=None if is_pod else allocation.name,
        once=f"{allocation.key}/{allocation.expires_at.timestamp():.0f}/{threshold.total_seconds():.0f}",
        matters_until=allocation.expires_at,
    )
