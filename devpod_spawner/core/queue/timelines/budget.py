"""A weekly budget of GPU-hours. Work counts to the end of its lease, and gives back what it does not use."""

from collections import defaultdict
from collections.abc import Iterator

from devpod_spawner.core.queue.items import NEVER, as_moment
from devpod_spawner.core.queue.recent_usage import WEEK, week_start

_WEEK = WEEK.total_seconds()
_HOUR = 3600
# A large sweep would otherwise be planned week by week for decades.
WEEKS_IN_SIGHT = 8


class Budget:
    """One user's or group's GPU-hours, as spent or set aside in this week and those to come."""

    def __init__(self, allowed_hours: float, used_hours: float, now: float) -> None:
        self._allowed = allowed_hours * _HOUR
        self._monday = week_start(as_moment(now)).timestamp()
        self._spent: dict[int, float] = defaultdict(float, {0: used_hours * _HOUR})

    @property
    def hours_this_week(self) -> float:
        return self._spent[0] / _HOUR

    def take(self, start: float, seconds: float, gpus: int) -> None:
        for week, part in self._by_week(start, seconds):
            self._spent[week] += part * gpus

    def could_ever_pay(self, seconds: float, gpus: int) -> bool:
        return min(seconds, _WEEK) * gpus <= self._allowed

    def can_pay(self, start: float, seconds: float, gpus: int) -> bool:
        parts = self._by_week(start, seconds)
        return all(self._spent[week] + part * gpus <= self._allowed for week, part in parts)

    def earliest(self, start: float, seconds: float, gpus: int) -> float:
        """The first start that it can pay for: `start`, or one of the next few Mondays, or never."""
        if start == NEVER or not self.could_ever_pay(seconds, gpus):
            return NEVER
        while not self.can_pay(start, seconds, gpus):
            start += _WEEK - (start - self._monday) % _WEEK
            if start > self._monday + WEEKS_IN_SIGHT * _WEEK:
                return NEVER
        return start

    def _by_week(self, start: float, seconds: float) -> Iterator[tuple[int, float]]:
        """Split a run into its weeks, counted from this one, and its seconds in each."""
        end = start + seconds
        while start < end:
            week = int((start - self._monday) // _WEEK)
            until = min(end, self._monday + (week + 1) * _WEEK)
            yield week, until - start
            start = until
