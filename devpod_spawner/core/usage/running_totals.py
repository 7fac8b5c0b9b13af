"""Each owner's recent usage, kept as running sums, so that reading it costs the same after any history."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from devpod_spawner.core.queue.recent_usage import RecentUsage, week_start
from devpod_spawner.core.usage.pod_times import UsageRecord

_HOUR = timedelta(hours=1)
# What is older weighs less than 0.03%.
_HALF_LIVES_THAT_COUNT = 12


def horizon(now: datetime, half_life: timedelta) -> datetime:
    """The time before which a record that has ended no longer counts as recent usage."""
    return min(week_start(now), now - _HALF_LIVES_THAT_COUNT * half_life)


@dataclass(frozen=True, slots=True)
class _Account:
    as_of: datetime
    gpus: int = 0
    recent: float = 0
    week: float = 0

    def later(self, at: datetime, half_life: timedelta) -> "_Account":
        if at <= self.as_of:
            return self
        monday, kept = week_start(at), 0.5 ** ((at - self.as_of) / half_life)
        return _Account(
            at,
            self.gpus,
            self.recent * kept + self.gpus * (1 - kept) * (half_life / _HOUR) / math.log(2),
            (self.week if self.as_of >= monday else 0) + self.gpus * ((at - max(self.as_of, monday)) / _HOUR),
        )

    def changed(self, gpus: int, at: datetime, half_life: timedelta) -> "_Account":
        """The sums with `gpus` more from `at` on. They are linear, so a change can be learned late."""
        old, new = self.later(at, half_life), _Account(at, gpus).later(self.as_of, half_life)
        return _Account(old.as_of, old.gpus + gpus, old.recent + new.recent, old.week + new.week)


class Tally:
    """The running sums of all owners, to which records are added and from which they are taken back."""

    def __init__(self, half_life: timedelta) -> None:
        self._half_life = half_life
        self._accounts: dict[str, _Account] = {}

    def add(self, record: UsageRecord) -> None:
        self._count(record, record.charged_gpus)

    def remove(self, record: UsageRecord) -> None:
        self._count(record, -record.charged_gpus)

    def _count(self, record: UsageRecord, gpus: int) -> None:
        if gpus and not record.preemptible:
            account = self._accounts.get(record.owner) or _Account(record.started_at)
            account = account.changed(gpus, record.started_at, self._half_life)
            if record.ended_at:
                account = account.changed(-gpus, record.ended_at, self._half_life)
            self._accounts[record.owner] = account

    def recent_usages(self, at: datetime) -> Mapping[str, RecentUsage]:
        return _RecentUsages(self._accounts.copy(), at, self._half_life)


class _RecentUsages(Mapping[str, RecentUsage]):
    """Recent usage by owner, worked out only for those that are asked for."""

    def __init__(self, accounts: dict[str, _Account], at: datetime, half_life: timedelta) -> None:
        self._accounts, self._at, self._half_life = accounts, at, half_life
        self._known: dict[str, RecentUsage] = {}

    def __getitem__(self, owner: str) -> RecentUsage:
        if owner not in self._known:
            account = self._accounts[owner].later(self._at, self._half_life)
            # What rounding leaves of a sum must not decide between two who have used nothing.
            self._known[owner] = RecentUsage(
                max(0.0, round(account.recent, 9)), max(0.0, round(account.week, 9))
            )
        return self._known[owner]

    def __iter__(self) -> Iterator[str]:
        return iter(self._accounts)

    def __len__(self) -> int:
        return len(self._accounts)
