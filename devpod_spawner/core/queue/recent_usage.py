"""What an owner has used, as fair share and weekly budgets count it."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

WEEK = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class RecentUsage:
    """The GPU-hours that one owner has used lately, and this week."""

    recent_gpu_hours: float = 0
    """Each hour is weighted by its age, with `queue.half_life`."""
    week_gpu_hours: float = 0


def week_start(moment: datetime) -> datetime:
    day = moment.astimezone(UTC).date()
    return datetime.combine(day - timedelta(days=day.weekday()), time(), UTC)
