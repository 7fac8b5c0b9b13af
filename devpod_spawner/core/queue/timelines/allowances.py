"""What is left, over time, of each user's and group's quotas and budgets, and of each sweep's `max_parallel`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from devpod_spawner.core import names
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, as_moment, as_seconds
from devpod_spawner.core.queue.long_work import cap_on, is_long, long_cap
from devpod_spawner.core.queue.quotas import Cap, caps_of
from devpod_spawner.core.queue.recent_usage import WEEK, week_start
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline, earliest_for_all

_WEEK = WEEK.total_seconds()
_HOUR = 3600
# A large sweep would otherwise be planned week by week for decades.
WEEKS_IN_SIGHT = 8


class Budget:
    """GPU-hours by week. Work counts to the end of its lease, and gives back what it does not use."""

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

    def longest(self, start: float, up_to: float, gpus: int) -> float:
        """The most seconds from `start` that it can pay for."""
        paid = 0.0
        for week, part in self._by_week(start, up_to):
            if (left := max(0, (self._allowed - self._spent[week]) // gpus)) < part:
                return paid + left
            paid += part
        return paid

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


@dataclass(frozen=True, slots=True)
class Limited:
    """A limit of its own that keeps a request from starting now."""

    cap: Cap | None
    """None stands for a sweep's `max_parallel`."""
    used: float
    frees_at: float

    @property
    def is_budget(self) -> bool:
        return self.cap is not None and self.cap.limit == "weekly_gpu_hours"


class Allowances:
    """The timelines of quotas and sweeps, and the weekly budgets, each made when it is first needed."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state, self._now = cluster_state, cluster_state.now
        self._caps: dict[str, list[Cap]] = {}
        self._allocations: dict[Cap, list[Allocation]] = {}
        self._timelines: dict[Cap | str, Timeline] = {}
        self._budgets: dict[Cap, Budget] = {}
        self._in_use: dict[Cap, float] = {}
        self._budgets_by_owner: dict[str, dict[Cap, Budget]] = {}
        self._needs_by_item: dict[object, list[Need]] = {}

    def caps(self, owner: str) -> list[Cap]:
        if owner not in self._caps:
            settings, person = self._cluster_state.settings, self._cluster_state.person(owner)
            self._caps[owner] = caps_of(
                settings.quotas, person, types_are_discovered=settings.gpu_types is None
            )
        return self._caps[owner]

    def in_use(self, cap: Cap) -> float:
        if cap not in self._in_use:
            if cap.limit == "weekly_gpu_hours":
                recent = self._cluster_state.recent_usages
                amounts = [recent[owner].week_gpu_hours for owner in self._covered(cap) if owner in recent]
            else:
                amounts = [
                    cap.share_of(a.work, a.gpu_type, a.charged_gpus) for a in self._allocations_under(cap)
                ]
            self._in_use[cap] = sum(amounts)
        return self._in_use[cap]

    def shares(self, item: QueueItem) -> list[tuple[Cap, int]]:
        """The quotas that a request counts towards, and by how much."""
        request = item.request
        caps = () if request.preemptible else self.caps(item.owner)
        if long := cap_on(item, self._cluster_state):
            caps = [*caps, long]
        return [
            (cap, n) for cap in caps if (n := cap.share_of(item.work, request.gpu_type, request.charged_gpus))
        ]

    def needs(self, item: QueueItem) -> Sequence[Need]:
        if (key := item.form_key) not in self._needs_by_item:
            needs = [(self._timeline(cap), share) for cap, share in self.shares(item)]
            self._needs_by_item[key] = [*needs, (sweep, 1)] if (sweep := self._sweep(item)) else needs
        return self._needs_by_item[key]

    def held_by(self, allocation: Allocation) -> list[Need]:
        """What running work has of its owner's quotas."""
        return [(self._timeline(cap), share) for cap, share in self.shares_of(allocation)]

    def shares_of(self, allocation: Allocation) -> list[tuple[Cap, int]]:
        work = allocation.work, allocation.gpu_type, allocation.charged_gpus
        caps, long = self.caps(allocation.owner), long_cap(self._cluster_state, allocation.owner, work[1])
        if long and is_long(allocation, long):
            caps = [*caps, long]
        return [(cap, n) for cap in caps if (n := cap.share_of(*work))]

    def budgets(self, owner: str) -> dict[Cap, Budget]:
        if owner not in self._budgets_by_owner:
            caps = (cap for cap in self.caps(owner) if cap.limit == "weekly_gpu_hours")
            self._budgets_by_owner[owner] = {cap: self._budget(cap) for cap in caps}
        return self._budgets_by_owner[owner]

    def budgets_of(self, item: QueueItem) -> dict[Cap, Budget]:
        return self.budgets(item.owner) if item.request.gpus and not item.request.preemptible else {}

    def set_aside_for(self, items: Iterable[QueueItem], owner: str) -> None:
        """Charge an owner's budgets for the bookings and held starts under them, as a plan would."""
        for item in (each for each in items if each.is_reserved and not each.request.preemptible):
            request, person = item.request, self._cluster_state.person(item.owner)
            start = item.reservation.start if item.reservation else as_seconds(request.at or item.queued_at)
            for cap, budget in self.budgets(owner).items():
                if request.gpus and cap.covers(person):
                    budget.take(max(self._now, start), request.seconds, request.charged_gpus)

    def limit_on(self, item: QueueItem, start: float) -> Limited | None:
        """The limit that keeps a request from starting at `start`, or of several, the one that frees last."""
        request, needs = item.request, self.needs(item)
        if not self.budgets_of(item) and (not needs or earliest_for_all(needs, start, request.span) == start):
            return None
        limits = [
            Limited(cap, self.in_use(cap), frees_at)
            for cap, share in self.shares(item)
            if (frees_at := self._timeline(cap).earliest(start, request.span, share)) > start
        ]
        limits += [
            Limited(cap, budget.hours_this_week, frees_at)
            for cap, budget in self.budgets_of(item).items()
            if (frees_at := budget.earliest(start, request.seconds, request.charged_gpus)) > start
        ]
        if (sweep := self._sweep(item)) and (frees_at := sweep.earliest(start, request.span, 1)) > start:
            limits.append(Limited(None, item.max_parallel or 0, frees_at))
        return max(limits, key=lambda each: each.frees_at, default=None)

    @cached_property
    def _members(self) -> Mapping[str, list[str]]:
        members = defaultdict(list)
        for owner, person in self._cluster_state.people.items():
            for group in person.groups:
                members[group].append(owner)
        return members

    def _covered(self, cap: Cap) -> list[str]:
        return [cap.owner] if cap.owner else self._members.get(cap.group or "", [])

    def _allocations_under(self, cap: Cap) -> list[Allocation]:
        if cap not in self._allocations:
            by_owner = self._cluster_state.allocations_by_owner
            theirs = (each for owner in self._covered(cap) for each in by_owner.get(owner, ()))
            if cap.longer_than:
                theirs = (each for each in theirs if is_long(each, cap))
            self._allocations[cap] = [each for each in theirs if not each.preemptible]
        return self._allocations[cap]

    def _timeline(self, cap: Cap) -> Timeline:
        if not (timeline := self._timelines.get(cap)):
            ends, under = self._cluster_state.ends, self._allocations_under(cap)
            held = [(ends[a.key], cap.share_of(a.work, a.gpu_type, a.charged_gpus)) for a in under]
            timeline = self._timelines[cap] = cap.timeline(self._now, held)
        return timeline

    def _sweep(self, item: QueueItem) -> Timeline | None:
        if not (item.sweep and item.max_parallel):
            return None
        if item.sweep not in self._timelines:
            held = [
                (self._cluster_state.ends[each.key], 1)
                for each in self._cluster_state.allocations_by_owner.get(item.owner, ())
                if each.kind == "job" and names.sweep_of(each.name) == item.sweep
            ]
            self._timelines[item.sweep] = Timeline(item.max_parallel, self._now, held)
        return self._timelines[item.sweep]

    def _budget(self, cap: Cap) -> Budget:
        if cap not in self._budgets:
            budget = self._budgets[cap] = Budget(cap.allowed, self.in_use(cap), self._now)
            for each in self._allocations_under(cap):
                if each.expires_at and not each.stopping:  # gated work has no end until it is let go
                    budget.take(self._now, as_seconds(each.expires_at) - self._now, each.charged_gpus)
        return self._budgets[cap]
