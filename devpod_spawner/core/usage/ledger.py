"""Who held which GPUs and when, worked out from one look at the cluster after another.

It records times and never adds to a stored sum, so reading or writing anything twice counts nothing twice.
"""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from devpod_spawner.core.objects import Obj, has_ended, moment
from devpod_spawner.core.queue.recent_usage import RecentUsage, week_start
from devpod_spawner.core.queue.run_times import RunTimes
from devpod_spawner.core.usage.pod_times import UsageRecord, closed, end_of, ending_of, opened

K = TypeVar("K")
V = TypeVar("V")

# Idle time that follows on this closely lengthens the last spell, which keeps the rows few.
_SAME_SPELL = timedelta(seconds=5)

_HOUR = timedelta(hours=1)
# What is older weighs less than 0.03%.
_HALF_LIVES_THAT_COUNT = 12


@dataclass(frozen=True, slots=True)
class IdleSpell:
    """A stretch of time in which a pod held its GPUs and did not use them."""

    uid: str
    started_at: datetime
    ended_at: datetime


@dataclass(frozen=True)
class Changes:
    """What the ledger has not yet saved. It is stored whole, so every open record was alive at `seen_at`."""

    seen_at: datetime
    usage_records: dict[str, UsageRecord] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """By run."""
    spells: dict[tuple[str, datetime], IdleSpell] = field(default_factory=dict)


class Ledger:
    """The usage records of the pods in sight, and each owner's recent usage."""

    def __init__(
        self, half_life: timedelta, stored: Iterable[UsageRecord] = (), seen_at: datetime | None = None
    ) -> None:
        self.seen_at = seen_at or datetime.fromtimestamp(0, UTC)
        """The last time at which the open records are known to have been alive."""
        self._restored_at = self.seen_at
        self._records = {record.uid: record for record in stored}
        self._tally = Tally(half_life)
        for record in sorted(self._records.values(), key=lambda each: each.ended_at or each.started_at):
            self._tally.add(record)
        self.run_times = self._tally.run_times
        self._last_spells: dict[str, IdleSpell] = {}
        self._idle_until: dict[str, datetime] = {}
        self._unsaved = Changes(self.seen_at)

    def vanished(self, uids: Container[str]) -> list[UsageRecord]:
        """The open records whose pods are not among these."""
        return [record for uid, record in self._records.items() if uid not in uids and not record.ended_at]

    def observe(
        self,
        pods: Mapping[str, Obj],
        events: Iterable[Obj],
        now: datetime,
        last_states: Mapping[str, Obj] = {},
        unheard_since: datetime | None = None,
    ) -> None:
        """Open and close records by all our `pods`, by uid. `events` and `last_states` are of the vanished.

        `unheard_since` is given if the cache has turned out to be behind since then.
        """
        for uid, pod in pods.items():
            known = self._records.get(uid)
            if known is None or (known.ended_at is not None) != has_ended(pod):
                self._follow(pod, known, now)
        told_to_end = _stop_times(events)
        for uid in self._records.keys() - pods.keys():
            if not (record := self._records[uid]).ended_at:
                # Nobody pays for time that nothing shows the pod to have had. A cache that was behind shows nothing.
                end = told_to_end.get(uid, min(self.seen_at, unheard_since or self.seen_at))
                if uid in last_states:  # our last look may have been well before that, or of a stale cache
                    end = moment(last_states[uid]["metadata"].get("deletionTimestamp")) or end
                self._put(closed(record, end, "deleted", now))
            del self._records[uid]
            self._last_spells.pop(uid, None)
            self._idle_until.pop(uid, None)
        self.observe_no_change(now)

    def observe_no_change(self, now: datetime) -> None:
        self.seen_at = max(self.seen_at, now)

    def _follow(self, pod: Obj, known: UsageRecord | None, now: datetime) -> None:
        if not (record := known or opened(pod, now)):
            return
        if has_ended(pod):
            end = end_of(pod, self.seen_at if known else record.started_at)
            self._put(closed(record, end, ending_of(pod), now))
        else:
            # One that was taken for gone is back if the hub was pointed at another cluster for a while.
            self._put(replace(record, ended_at=None, ending=None))

    def _put(self, record: UsageRecord) -> None:
        if old := self._records.get(record.uid):
            self._tally.remove(old)
        self._tally.add(record)
        self._records[record.uid] = self._unsaved.usage_records[record.uid] = record

    def note_reason(self, run: str, reason: str) -> None:
        self._unsaved.reasons.setdefault(run, reason)

    def add_idle(self, uid: str, gpu_seconds: float, at: datetime) -> None:
        """Add idle time, but none that is already counted or from before this ledger watched the pod."""
        record, last = self._records.get(uid), self._last_spells.get(uid)
        if record is None or not record.gpus:
            return
        earliest = self._idle_until.get(uid) or max(record.started_at, self._restored_at)
        start = max(earliest, at - timedelta(seconds=gpu_seconds / record.gpus))
        end = min(at, record.ended_at or at)
        if start >= end:
            return
        spell = IdleSpell(uid, start, end)
        if last and start - last.ended_at <= _SAME_SPELL:
            spell = replace(last, ended_at=last.ended_at + (end - start))
        self._last_spells[uid] = self._unsaved.spells[uid, spell.started_at] = spell
        self._idle_until[uid] = end

    def recent_usages(self, at: datetime) -> Mapping[str, RecentUsage]:
        return self._tally.recent_usages(at)

    @property
    def is_watching(self) -> bool:
        return bool(self._records)

    @property
    def has_news(self) -> bool:
        """Whether starts or ends are unsaved, which a crash could lose for good. Idle time can wait a little."""
        return bool(self._unsaved.usage_records or self._unsaved.reasons)

    @property
    def is_saved(self) -> bool:
        return not (self.has_news or self._unsaved.spells)

    def unsaved(self) -> Changes:
        mine = self._unsaved
        return Changes(self.seen_at, mine.usage_records.copy(), mine.reasons.copy(), mine.spells.copy())

    def mark_saved(self, saved: Changes) -> None:
        """Forget the changes that were saved. What has changed again since `unsaved` stays."""
        _drop_unchanged(self._unsaved.usage_records, saved.usage_records)
        _drop_unchanged(self._unsaved.reasons, saved.reasons)
        _drop_unchanged(self._unsaved.spells, saved.spells)


def _drop_unchanged(present: dict[K, V], saved: Mapping[K, V]) -> None:
    for key, value in saved.items():
        if present.get(key) is value:
            del present[key]


def _stop_times(events: Iterable[Obj]) -> dict[str, datetime]:
    """When each pod was told to end, by its events, oldest first. Kubernetes keeps them for a while after the pod."""
    times: dict[str, datetime] = {}
    for event in events:
        at, uid = moment(event.get("lastTimestamp") or event.get("eventTime")), event["involvedObject"]["uid"]
        if at and event.get("reason") == "Killing":
            times[uid] = at
        # The kubelet also kills a container in order to restart it.
        elif event.get("reason") == "Started":
            times.pop(uid, None)
    return times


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
    """Each owner's recent usage and run times, kept so that reading them costs the same after any history."""

    def __init__(self, half_life: timedelta) -> None:
        self._half_life = half_life
        self._accounts: dict[str, _Account] = {}
        self.run_times = RunTimes()

    def add(self, record: UsageRecord) -> None:
        self._count(record, record.charged_gpus)
        if record.ended_at and record.lease_seconds and not record.preemptible:
            seconds = (record.ended_at - record.started_at).total_seconds()
            self.run_times.add(record.run, record.owner, record.gpus, record.lease_seconds, seconds)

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
