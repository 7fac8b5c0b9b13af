"""What is left, over time, of each user's and group's quotas, and of each sweep's `max_parallel`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from devpod_spawner.core import names
from devpod_spawner.core.queue.allocations import Holding
from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.items import NEVER, Entry, as_seconds
from devpod_spawner.core.queue.quotas import Cap, caps_of
from devpod_spawner.core.queue.timelines.budget import Budget
from devpod_spawner.core.queue.timelines.timeline import Need, Timeline, earliest_for_all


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
    def __init__(self, situation: Situation) -> None:
        self._situation, self._now = situation, situation.now
        self._caps: dict[str, list[Cap]] = {}
        self._holdings: dict[Cap, list[Holding]] = {}
        self._timelines: dict[Cap | str, Timeline] = {}
        self._budgets: dict[Cap, Budget] = {}
        self._in_use: dict[Cap, float] = {}
        self._budgets_by_owner: dict[str, dict[Cap, Budget]] = {}
        self._needs_by_entry: dict[str, list[Need]] = {}

    def caps(self, owner: str) -> list[Cap]:
        if owner not in self._caps:
            settings, person = self._situation.settings, self._situation.person(owner)
            self._caps[owner] = caps_of(
                settings.quotas, person, types_are_discovered=settings.gpu_types is None
            )
        return self._caps[owner]

    def in_use(self, cap: Cap) -> float:
        if cap not in self._in_use:
            self._in_use[cap] = self._add_up(cap)
        return self._in_use[cap]

    def _add_up(self, cap: Cap) -> float:
        if cap.limit == "weekly_gpu_hours":
            standings = self._situation.standings
            return sum(standings[o].week_gpu_hours for o in self._covered(cap) if o in standings)
        return sum(
            cap.share_of(each.kind, each.gpu_type, each.charged_gpus) for each in self._holdings_under(cap)
        )

    def shares(self, entry: Entry) -> list[tuple[Cap, int]]:
        ask = entry.ask
        caps = () if ask.preemptible else self.caps(entry.owner)
        return [(cap, n) for cap in caps if (n := cap.share_of(entry.kind, ask.gpu_type, ask.charged_gpus))]

    def needs(self, entry: Entry) -> Sequence[Need]:
        if entry.id not in self._needs_by_entry:
            needs = [(self._timeline(cap), share) for cap, share in self.shares(entry)]
            self._needs_by_entry[entry.id] = [*needs, (sweep, 1)] if (sweep := self._sweep(entry)) else needs
        return self._needs_by_entry[entry.id]

    def budgets(self, owner: str) -> dict[Cap, Budget]:
        if owner not in self._budgets_by_owner:
            caps = (cap for cap in self.caps(owner) if cap.limit == "weekly_gpu_hours")
            self._budgets_by_owner[owner] = {cap: self._budget(cap) for cap in caps}
        return self._budgets_by_owner[owner]

    def budgets_of(self, entry: Entry) -> dict[Cap, Budget]:
        return self.budgets(entry.owner) if entry.ask.gpus and not entry.ask.preemptible else {}

    def limit_on(self, entry: Entry, start: float) -> Limited | None:
        """Of the limits that keep it from starting at `start`, the one that frees last."""
        ask, needs = entry.ask, self.needs(entry)
        if not self.budgets_of(entry) and (not needs or earliest_for_all(needs, start, ask.span) == start):
            return None
        limits = [
            Limited(cap, self.in_use(cap), frees_at)
            for cap, share in self.shares(entry)
            if (frees_at := self._timeline(cap).earliest(start, ask.span, share)) > start
        ]
        limits += [
            Limited(cap, budget.hours_this_week, frees_at)
            for cap, budget in self.budgets_of(entry).items()
            if (frees_at := budget.earliest(start, ask.seconds, ask.charged_gpus)) > start
        ]
        if (sweep := self._sweep(entry)) and (frees_at := sweep.earliest(start, ask.span, 1)) > start:
            limits.append(Limited(None, entry.max_parallel or 0, frees_at))
        return max(limits, key=lambda each: each.frees_at, default=None)

    @cached_property
    def _members(self) -> Mapping[str, list[str]]:
        members = defaultdict(list)
        for owner, person in self._situation.people.items():
            for group in person.groups:
                members[group].append(owner)
        return members

    def _covered(self, cap: Cap) -> list[str]:
        return [cap.owner] if cap.owner else self._members.get(cap.group or "", [])

    def _holdings_under(self, cap: Cap) -> list[Holding]:
        if cap not in self._holdings:
            by_owner = self._situation.holdings_by_owner
            theirs = (each for owner in self._covered(cap) for each in by_owner.get(owner, ()))
            self._holdings[cap] = [each for each in theirs if not each.preemptible]
        return self._holdings[cap]

    def _timeline(self, cap: Cap) -> Timeline:
        if not (timeline := self._timelines.get(cap)):
            ends = self._situation.ends
            held = [
                (ends[h.key], cap.share_of(h.kind, h.gpu_type, h.charged_gpus))
                for h in self._holdings_under(cap)
            ]
            timeline = self._timelines[cap] = Timeline(int(cap.allowed), self._now, held)
        return timeline

    def _sweep(self, entry: Entry) -> Timeline | None:
        if not (entry.sweep and entry.max_parallel):
            return None
        if entry.sweep not in self._timelines:
            held = [
                (self._situation.ends[each.key], 1)
                for each in self._situation.holdings_by_owner.get(entry.owner, ())
                if each.kind == "job" and names.sweep_of(each.name) == entry.sweep
            ]
            self._timelines[entry.sweep] = Timeline(entry.max_parallel, self._now, held)
        return self._timelines[entry.sweep]

    def _budget(self, cap: Cap) -> Budget:
        if cap not in self._budgets:
            budget = self._budgets[cap] = Budget(cap.allowed, self.in_use(cap), self._now)
            for each in self._holdings_under(cap):
                if not each.stopping:
                    left = as_seconds(each.expires_at) - self._now if each.expires_at else NEVER
                    budget.take(self._now, left, each.charged_gpus)
        return self._budgets[cap]
