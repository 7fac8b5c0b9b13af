"""Promises: a request is passed only while it can still be expected to start by the time that it was first shown."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from heapq import nsmallest

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, SLACK, QueueItem, Slot
from devpod_spawner.core.queue.order import Rank
from devpod_spawner.core.queue.placement import Placement

# Waits are taken to be this much longer than expected run times make them.
_CAUTION = 2
# Seconds for which a promise is new. Who of several comes first in that time is chance.
_NEW_FOR = 120
# How many times less a newcomer must have had, to go ahead of a new promise, and of an older one in a backlog.
_LIGHTER, _MUCH_LIGHTER = 2, 4
# The part of a type's GPUs that one person's requests may ask for before the rest of them is a backlog.
# To a newcomer at a keyboard, all but their next request are.
_BACKLOG = 0.25
# Seconds by which a slot may slip, as when a pod is slow to end, without losing its place.
_SLIP = 600
# In one plan. Each is compared with every promise at risk.
_MOST_NEWCOMERS = 16
# Guarding one promise may put the next at risk. After so many tries, or one in a long queue, all are guarded.
_MOST_ROUNDS, _LONG_QUEUE = 6, 500


class Promises:
    """Says which promises are at risk, and which must give way to a newcomer all the same."""

    def __init__(
        self,
        cluster_state: ClusterState,
        items: Sequence[QueueItem],
        ranks: Mapping[str, Rank],
        last: Mapping[str, Placement],
    ) -> None:
        self._cluster_state, self._now = cluster_state, cluster_state.now
        self._items, self.ranks = items, ranks
        self._rounds_left = _MOST_ROUNDS if len(items) <= _LONG_QUEUE else 1
        self._slots: dict[str, Slot] = {}
        """The last slot of each request whose promise binds the plan."""
        self._guarded: set[str] = set()
        for item in items:
            before = last.get(item.id)
            if not item.promised or item.reservation or item.stalled or (before and before.limited):
                continue
            # Where no last slot was stored, the promises themselves give the order.
            slot = self._slots[item.id] = (before and before.slot) or Slot(-NEVER)
            if before and before.is_guarded and self.is_at_risk(item, slot.start):
                self._guarded.add(item.id)

    def guarded_among(self, items: Iterable[QueueItem]) -> list[tuple[QueueItem, Slot]]:
        """Those that must keep their last slots, with these, the soonest first."""
        found = [(item, self._slots[item.id]) for item in items if item.id in self._guarded]
        return sorted(found, key=lambda each: (each[1].start, each[0].promised))

    def guard_the_late(self, placements: Mapping[str, Placement]) -> bool:
        """Guard those whose promises this try at a plan puts at risk. Returns whether it must be made again."""
        unguarded = ((placements[key], slot) for key, slot in self._slots.items() if key not in self._guarded)
        late = {
            each.item.id
            for each, last in unguarded
            if each.start > last.start + SLACK and not each.limited and self.is_at_risk(each.item, each.start)
        }
        self._rounds_left -= 1
        self._guarded.update(self._slots if late and not self._rounds_left else late)
        return bool(late)

    def is_at_risk(self, item: QueueItem, start: float) -> bool:
        """Whether a planned `start` puts its promise at risk. Where work ends early, waits are that much shorter."""
        if item.promised is None or start < item.promised:
            return False
        return (start - self._now) * self._pace.get(item.request.gpu_type, 1) >= item.promised - self._now

    @cached_property
    def _pace(self) -> Mapping[str | None, float]:
        """For each GPU type, the part of all the time asked for that is expected to be used."""
        state, now = self._cluster_state, self._now
        asked: dict[str | None, float] = defaultdict(float)
        expected: dict[str | None, float] = defaultdict(float)
        for request, seconds in ((each.request, state.run_times.expected(each)) for each in self._items):
            if seconds < NEVER:
                asked[request.gpu_type] += (request.all_gpus or 1) * request.seconds
                expected[request.gpu_type] += (request.all_gpus or 1) * seconds
        for key, each in state.allocations.items():
            if each.expires_at and not each.preemptible:
                asked[each.gpu_type] += (each.gpus or 1) * (state.ends[key] - now)
                expected[each.gpu_type] += (each.gpus or 1) * (state.run_times.expected_end(each, now) - now)
        return {
            gpu_type: min(1, _CAUTION * expected[gpu_type] / its) for gpu_type, its in asked.items() if its
        }

    @cached_property
    def _newcomers(self) -> Sequence[QueueItem]:
        """The requests that have no promise yet, and are first in their sweep or else among their owner's."""
        newest_first = sorted(self._items, key=lambda each: -self.ranks[each.id].arrival)
        oldest = {(each.line, each.sweep): each for each in newest_first}
        new = (each for each in oldest.values() if not (each.promised or each.reservation or each.stalled))
        return nsmallest(_MOST_NEWCOMERS, new, key=lambda each: (self.ranks[each.id].share, each.queued_at))

    def going_ahead_of(self, item: QueueItem) -> list[QueueItem]:
        return [each for each in self._newcomers if self.gives_way(item, each, self.ranks[each.id])]

    def gives_way(self, item: QueueItem, newcomer: QueueItem, its: Rank) -> bool:
        """Whether fair share puts a newcomer with `its` rank first, even if that breaks this request's promise."""
        rank, gpu_type = self.ranks[item.id], item.request.gpu_type
        if (newcomer.request.gpu_type, its.tier) != (gpu_type, rank.tier):
            return False
        if item.sweep and item.owner == newcomer.owner:  # a sweep takes turns with its owner's other work
            return its < rank
        if self._is_new(item):
            return _LIGHTER * its.share < rank.share
        gpu = self._cluster_state.capacity.catalog.get(gpu_type or "")
        is_backlog = rank.gpus_ahead >= (_BACKLOG * gpu.total if gpu and newcomer.work == "job" else 1)
        return is_backlog and newcomer.request.nodes == 1 and _MUCH_LIGHTER * its.share < rank.share

    def keeps_its_place_until(self, item: QueueItem, last: Slot) -> float:
        """One that is pushed beyond this goes behind the other guarded ones, or they would all be late with it."""
        return NEVER if self._is_new(item) else max(self._now, last.start, item.promised or 0) + _SLIP

    def _is_new(self, item: QueueItem) -> bool:
        return (self._cluster_state.at - item.queued_at).total_seconds() < _NEW_FOR
