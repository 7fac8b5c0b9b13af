"""How much time can be added to running work: within its limit and its budgets, and delaying no reservation."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from devpod_spawner.core.api import results
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.queue import long_work
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.checks import with_reservations_kept
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import QueueItem, as_seconds
from devpod_spawner.core.queue.planner import Planner
from devpod_spawner.core.queue.replacements import as_planned
from devpod_spawner.core.queue.timelines.allowances import Allowances
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity
from devpod_spawner.core.queue.window_waits import RESERVED, describe
from devpod_spawner.core.queue.windows import MAINTENANCE
from devpod_spawner.core.units import LONGEST_DURATION

# The ledger and the plan read the clock a moment apart, and what is offered must still be granted afterwards.
_BUDGET_MARGIN_SECONDS = 5


@dataclass(frozen=True)
class Extension:
    """The bounds on extending one pod or job."""

    allocation: Allocation
    end: datetime
    so_far: timedelta
    most: timedelta | None
    """The longest in all, or None for no limit."""
    items: Sequence[QueueItem]
    cluster_state: ClusterState
    is_free: bool = False
    """Whether quotas, budgets and the limit on long work do not bind it."""

    def check(self, extra: timedelta) -> None:
        """Refuse more than can be added, and say how much can."""
        if why := self._obstacle(int(extra.total_seconds())):
            seconds, limit = self._longest()
            advice = f"Extend it by {format_duration(seconds)} or less." if seconds else self._ending(limit)
            also = f"{limit.message} " if limit.reason != why.reason else ""
            raise Refusal(why.reason, f"{why.message} {also}{advice}", "by")

    def offer(self) -> results.Extension:
        seconds, limit = self._longest()
        advice = f"Up to {format_duration(seconds)} more." if seconds else self._ending(limit)
        return results.Extension(
            most_seconds=seconds, reason=limit.reason, message=f"{limit.message} {advice}"
        )

    def _ending(self, limit: Refusal) -> str:
        is_total = limit.reason == "lease_too_long"
        return f"More time takes another {self.allocation.work}." if is_total else "It must end as planned."

    @property
    def _left(self) -> int:
        return max(0, int(((self.most or LONGEST_DURATION) - self.so_far).total_seconds()))

    def _longest(self) -> tuple[int, Refusal]:
        """The most seconds that can be added, in whole minutes from one minute on, and what prevents more."""
        before, seconds, limit = self._planner_with(0), self._left, self._too_long()
        if (over := self._over_budget(before, seconds + _BUDGET_MARGIN_SECONDS)) and over[0] < seconds:
            seconds, limit = max(0, over[0] - _BUDGET_MARGIN_SECONDS) // 60 * 60, over[1]
        if over := self._over_long_work(seconds):
            seconds, limit = over
        if over := self._over_quota(seconds):
            seconds, limit = over
        if over := self._into_a_window(before.free_capacity, seconds):
            seconds, limit = over
        if delay := self._delay(before, seconds):
            minutes = range(60, seconds, 60)
            seconds = 60 * bisect_left(minutes, True, key=lambda each: bool(self._delay(before, each)))
            limit = self._delay(before, seconds + 60) or delay
        return seconds // 60 * 60 or seconds, limit

    def _obstacle(self, seconds: int) -> Refusal | None:
        if seconds > self._left:
            return self._too_long()
        if over := self._over_long_work(seconds) or self._over_quota(seconds):
            return over[1]
        before = self._planner_with(0)
        over = self._into_a_window(before.free_capacity, seconds) or self._over_budget(before, seconds)
        return over[1] if over else self._delay(before, seconds)

    def _into_a_window(self, free_capacity: FreeCapacity, seconds: int) -> tuple[int, Refusal] | None:
        """The seconds up to a maintenance or another group's reservation, with the refusal, if `seconds` are more."""
        allocation, ahead = self.allocation, []
        if maintenance := self.cluster_state.windows.next_on(allocation.nodes):
            ahead.append((maintenance.since, Refusal(MAINTENANCE, maintenance.about(allocation.nodes))))
        if kept := free_capacity.kept.first_in_the_way(allocation):
            ahead.append((kept[0], Refusal(RESERVED, describe(kept[1]))))
        if not ahead:
            return None
        begins, why = min(ahead, key=lambda each: each[0])
        left = max(0, int(begins - as_seconds(self.end + allocation.grace)))
        return (left, why) if left < seconds else None

    def _too_long(self) -> Refusal:
        return Refusal(
            "lease_too_long",
            f"This {self.allocation.work} may run for {format_duration(self.most or LONGEST_DURATION)} in all, "
            f"and it has {format_duration(self.so_far, rough=True)}.",
        )

    def _over_budget(self, before: Planner, seconds: int) -> tuple[int, Refusal] | None:
        """What the tightest budget can pay for, with its refusal, if that is less than `seconds`."""
        gpus = self.allocation.charged_gpus
        if self.is_free or self.allocation.preemptible or not gpus:
            return None
        budgets = before.free_capacity.allowances.budgets(self.allocation.owner)
        paid = {
            cap: int(budget.longest(as_seconds(self.end), seconds, gpus)) for cap, budget in budgets.items()
        }
        if (cap := min(paid, key=paid.__getitem__, default=None)) is None or paid[cap] >= seconds:
            return None
        fact = f"{cap}, with {budgets[cap].hours_this_week:.1f} used or set aside."
        return paid[cap], Refusal("weekly_budget", f"{fact} It renews on Monday at 00:00 UTC.")

    def _over_quota(self, seconds: int) -> tuple[int, Refusal] | None:
        """The seconds for which its quotas still hold it, with the refusal, if one has been or will be lowered."""
        if self.is_free or self.allocation.preemptible:
            return None
        allowances, end = Allowances(self.cluster_state), self.cluster_state.ends[self.allocation.key]
        held = zip(allowances.shares_of(self.allocation), allowances.held_by(self.allocation), strict=True)
        left = {cap: line.free_until(end, n) - end for (cap, _), (line, n) in held if not cap.longer_than}
        if (cap := min(left, key=left.__getitem__, default=None)) is None or left[cap] >= seconds:
            return None
        return int(left[cap]), Refusal("over_quota", f"{cap}, with {allowances.in_use(cap):g} in use.")

    def _over_long_work(self, seconds: int) -> tuple[int, Refusal] | None:
        """The seconds that keep it short, with the refusal, if `seconds` make it long work that has no room."""
        allocation, state = self.allocation, self.cluster_state
        cap = long_work.long_cap(state, allocation.owner, allocation.gpu_type)
        if self.is_free or allocation.preemptible or not cap:
            return None
        length = (self.end - allocation.leased_since).total_seconds()  # a resize begins no new day
        left = max(0, round((cap.longer_than - length) / 60) * 60)
        used = sum(
            each.charged_gpus
            for each in state.allocations_by_owner[allocation.owner]
            if each.gpu_type == allocation.gpu_type and each.key != allocation.key and not each.preemptible
            if long_work.is_long(each, cap) and state.ends[each.key] >= state.ends[allocation.key]
        )
        if seconds <= left or used + allocation.charged_gpus <= cap.allowed:
            return None
        fact = f"{cap}, with {used} in use, and this has {allocation.charged_gpus}."
        return left, Refusal(long_work.REASON, fact)

    def _delay(self, before: Planner, seconds: int) -> Refusal | None:
        """The refusal for delaying a booking, a held start or a request that this one passed."""
        if self.allocation.preemptible or not (seconds and before.placements):
            return None
        after = self._planner_with(seconds).placements
        delayed = next((p.item for p in before.placements.values() if after[p.item.id].start > p.start), None)
        if not delayed:
            return None
        what = "a booking" if delayed.request.at else "the held start of a request that has waited long"
        if not delayed.is_reserved:
            what = "a request that this one went ahead of, on condition that it ended in time"
        return Refusal("would_delay", f"More time would delay {what}.")

    def _planner_with(self, seconds: int) -> Planner:
        longer = replace(self.allocation, expires_at=self.end + timedelta(seconds=seconds))
        state = replace(
            self.cluster_state, allocations={**self.cluster_state.allocations, longer.key: longer}
        )
        passed = (each for each in self.items if each.id == longer.passed and not each.is_reserved)
        planner = with_reservations_kept(self.items, state)
        planner.place([as_planned(each, state) for each in passed])
        return planner
