"""The plan: each request in turn takes the earliest slot that delays none before it, and risks no promise."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.forms import Forms
from devpod_spawner.core.queue.items import NEVER, SLACK, QueueItem, Slot, as_seconds
from devpod_spawner.core.queue.order import Rank, in_turn, ranked
from devpod_spawner.core.queue.pacing import Pause, no_pause, paced
from devpod_spawner.core.queue.placement import Placement
from devpod_spawner.core.queue.preemption import lend_what_is_left, place_preemptible, worth_starting
from devpod_spawner.core.queue.promises import Promises
from devpod_spawner.core.queue.replacements import as_planned
from devpod_spawner.core.queue.seats import find_seat, seeking_seats
from devpod_spawner.core.queue.timelines.allowances import Limited
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity

# Seconds for which a reserved slot is kept for a request that the hub or Kubernetes refuses for now.
_STALL_TIMEOUT = 600


@dataclass(frozen=True)
class Plan:
    """The outcome of one pass over the queue."""

    cluster_state: ClusterState
    placements: Mapping[str, Placement] = field(default_factory=dict)
    """By id. Bookings come first, and then each GPU type's line."""
    victims: Sequence[str] = ()
    """The keys of the preemptible jobs that must stop now."""
    ranks: dict[str, Rank] = field(default_factory=dict)
    """Each request's rank in the order, by its id."""
    promises: Promises | None = None

    @cached_property
    def soonest_first(self) -> Sequence[Placement]:
        """The requests that have a slot, but for the preemptible, which are in nobody's way."""
        planned = (
            each for each in self.placements.values() if each.slot and not each.item.request.preemptible
        )
        return sorted(planned, key=lambda each: each.start)

    @cached_property
    def by_node(self) -> Mapping[str, Sequence[Placement]]:
        found = defaultdict(list)
        for each in self.soonest_first:
            for name in each.slot.nodes if each.slot else ():
                found[name].append(each)
        return dict(found)


def make_plan(
    cluster_state: ClusterState,
    items: Sequence[QueueItem],
    last: Plan | None = None,
    *,
    pause: Pause = no_pause,
) -> Plan:
    """Place every request, and choose the preemptible jobs that must stop.

    With the `last` plan, requests keep their nodes where others are no better, so estimates stand,
    and one whose promise is at risk keeps its slot.
    `pause` is called between small steps of the work.
    """
    if not items:
        return Plan(cluster_state)
    items = [as_planned(item, cluster_state) for item in items]
    ranks, by_id = ranked(items, cluster_state, pause), {item.id: item for item in items}
    ordered = [by_id[key] for key in ranks if not by_id[key].request.at]
    regular = [item for item in ordered if not item.request.preemptible]
    before = last.placements if last else {}
    promises = Promises(cluster_state, regular, ranks, before)
    turns = in_turn(regular, ranks, cluster_state)
    while True:
        planner = Planner(cluster_state, last, pause)
        planner.keep_reservations([item for item in items if item.is_reserved])
        seated = planner.seat(seeking_seats(items, cluster_state))
        planner.place([item for item in turns if item.id not in seated], promises)
        if not promises.guard_the_late(planner.placements):
            break
    planner.list_in_order(regular, seated)
    planner.make_promises()
    planner.hold_old_requests()
    planner.mark_ready()
    victims = lend_what_is_left(planner.free_capacity, cluster_state, pause)
    planner.place_preemptibles([item for item in ordered if item.request.preemptible])
    placements = _numbered(paced(planner.placements.values(), pause), ranks)
    return Plan(cluster_state, {each.item.id: each for each in placements}, victims, ranks, promises)


def _numbered(placements: Iterable[Placement], ranks: Mapping[str, Rank]) -> list[Placement]:
    """Sort into bookings, then each type's line, and number them. A kept slot stands before all later ones."""
    lines: dict[str | None, list[Placement]] = defaultdict(list)
    latest: dict[str | None, list[float]] = defaultdict(list)  # the latest start up to each place in a line
    listed = []
    for placement in placements:
        request, start = placement.item.request, placement.start
        line, so_far = lines[request.gpu_type], latest[request.gpu_type]
        if request.at:
            listed.append(placement)
            continue
        is_kept = placement.reservation or placement.is_guarded
        place = bisect_right(so_far, start) if is_kept and placement.slot else len(line)
        line.insert(place, placement)
        so_far.insert(place, max(start, so_far[place - 1]) if place else start)
    for line in lines.values():
        for position, placement in enumerate(line, start=1):
            placement.position = position
        _note_passing(line, ranks)
        listed += line
    return listed


def _note_passing(line: Iterable[Placement], ranks: Mapping[str, Rank]) -> None:
    """Name the request that each one that starts now goes ahead of, its shortness aside.

    It may not be extended into that, so nothing is gained by asking for too little.
    """
    head, by_share = None, attrgetter("tier", "share", "arrival")
    for each in sorted(line, key=lambda placement: by_share(ranks[placement.item.id])):
        each.passed = head if each.is_ready else None
        if not (head or each.is_ready or each.limited) and each.slot:
            head = each.item.id


class Planner:
    """The steps of a plan, each of which takes slots from one `FreeCapacity`."""

    def __init__(
        self, cluster_state: ClusterState, last: Plan | None = None, pause: Pause = no_pause
    ) -> None:
        self._cluster_state, self._now, self._pause = cluster_state, cluster_state.now, pause
        self._last = last.placements if last else {}
        self.free_capacity = FreeCapacity(cluster_state, pause)
        self._forms = Forms(self.free_capacity, cluster_state)
        self.placements: dict[str, Placement] = {}
        self._guarded: dict[str, Placement] = {}
        self._put_off: list[tuple[QueueItem, float, Limited]] = []

    def _not_before(self, item: QueueItem) -> float:
        if item.stalled and self._now > _reserved_for(item, unless=-NEVER) + _STALL_TIMEOUT:
            return NEVER
        if not (item.not_before or item.request.at):
            return self._now
        return max([self._now, *(as_seconds(each) for each in (item.not_before, item.request.at) if each)])

    def _add(self, item: QueueItem) -> Placement:
        placement = self.placements[item.id] = Placement(item, reservation=item.reservation)
        return placement

    def _take(self, placement: Placement, slot: Slot | None, span: float) -> None:
        placement.slot = slot
        if slot:
            self.free_capacity.take(placement.item, slot, span)

    def keep_reservations(self, items: Iterable[QueueItem]) -> None:
        """Take the slots of bookings, then of held starts. A booking that is already late counts as a held start."""
        reserved = [
            self._add(e) for e in sorted(items, key=lambda e: (not e.request.at, _reserved_for(e), e.id))
        ]
        bookings = [p for p in reserved if p.item.request.at and _reserved_for(p.item) + SLACK >= self._now]
        booked = {p.item.id for p in bookings}
        held = sorted((p for p in reserved if p.item.id not in booked), key=lambda p: _reserved_for(p.item))
        # One that has lost its nodes must not take another's.
        for placement in bookings:
            slot = self._reserved_slot(placement)
            if slot and placement.reservation and slot.nodes == placement.reservation.nodes:
                self._take(placement, slot, self._reserved_span(placement.item))
        for placement in (*bookings, *held):
            if not placement.slot:
                slot = self._reserved_slot(placement)
                self._take(placement, slot, self._reserved_span(placement.item))
        for placement in reserved:
            if placement.item.request.at:
                self._bring_forward(placement)

    def _reserved_slot(self, placement: Placement) -> Slot | None:
        item = placement.item
        start = max(self._not_before(item), _reserved_for(item))
        nodes = item.reservation.nodes if item.reservation else ()
        item = placement.item = self._forms.soonest(
            item, start, nodes, span_of=self._reserved_span, paid=True
        )
        return self.free_capacity.find(item, start, self._reserved_span(item), nodes, paid=True)

    def _reserved_span(self, item: QueueItem) -> float:
        """The span of a reserved request. One that is a little late uses up its slack, and so delays no other."""
        return item.request.span - min(SLACK, max(0, self._now + 1 - _reserved_for(item)))

    def _bring_forward(self, placement: Placement) -> None:
        item, slot, span = placement.item, placement.slot, self._reserved_span(placement.item)
        if slot:
            self.free_capacity.take(item, slot, span, -1)
        placement.limited = self.free_capacity.limit_on(item, self._not_before(item))
        if slot:
            form = self._forms.soonest(item, self._not_before(item), slot.nodes, span_of=self._reserved_span)
            sooner = self.free_capacity.find(
                form, self._not_before(item), self._reserved_span(form), slot.nodes
            )
            if sooner and sooner.start <= slot.start:
                slot, placement.item = sooner, form
            self._take(placement, slot, self._reserved_span(placement.item))
            placement.reservation = Slot(min(slot.start, _reserved_for(item)), slot.nodes)

    def seat(self, items: Iterable[QueueItem]) -> set[str]:
        """Give members the seats that their groups' reservations have free, and return the ids of the seated."""
        seated = set()
        for item in items:
            held = self.placements.get(item.id)
            if held and held.slot:
                self.free_capacity.take(held.item, held.slot, self._reserved_span(held.item), -1)
            if seat := find_seat(item, self.free_capacity, self._cluster_state):
                placement = self._add(seat.item)
                placement.cut_by = seat.cut_by
                self._take(placement, seat.slot, seat.item.request.span)
                seated.add(item.id)
            elif held:
                self._take(held, held.slot, self._reserved_span(held.item))
        return seated

    def place(self, ordered: Iterable[QueueItem], promises: Promises | None = None) -> None:
        """Give each request in turn its earliest slot.

        One that waits for a limit of its own keeps its turn for that, but goes last for GPUs.
        A held start comes forward only in its turn, or an old sweep would get every GPU that comes free.
        A promise holds only against its own tier and those below.
        """
        self._put_off = []
        for _, tier in groupby(ordered, key=lambda item: promises and promises.ranks[item.id].tier):
            items = list(tier)
            placed = self._guard(items, promises) if promises else ()
            for item in paced(items, self._pause):
                if item.id not in placed:
                    self._take_turn(item)
        for item, start, _ in paced(self._put_off, self._pause):
            self.free_capacity.take_allowances(item, start, item.request.span, -1)
        for item, _, limited in self._put_off:
            self._place(self._forms.soonest(item, self._not_before(item)), limited)

    def _take_turn(self, item: QueueItem) -> None:
        if item.reservation:
            self.placements[item.id] = self.placements.pop(item.id)
            self._bring_forward(self.placements[item.id])
            return
        if (kept := self._guarded.get(item.id)) and kept.slot:
            self.free_capacity.take(kept.item, kept.slot, kept.item.request.span, -1)
        item = self._forms.soonest(item, self._not_before(item))
        if limited := self.free_capacity.limit_on(item, self._not_before(item)):
            start = self.free_capacity.allowed_from(item, self._not_before(item), item.request.span)
            self.free_capacity.take_allowances(item, start, item.request.span)
            self._put_off.append((item, start, limited))
        else:
            self._place(item, None)

    def _guard(self, items: Iterable[QueueItem], promises: Promises) -> Collection[str]:
        """Keep the last slots of the promises at risk. Returns the ids of the newcomers that are placed before some."""
        newcomers: dict[str, QueueItem] = {}
        yielding, displaced = [], []

        def keep(item: QueueItem, last: Slot) -> None:
            if not self._keep(item, last, promises.keeps_its_place_until(item, last)):
                displaced.append((item, last))

        for item, last in promises.guarded_among(items):
            # One that has a seat in its class is placed already.
            if ahead := [each for each in promises.going_ahead_of(item) if each.id not in self.placements]:
                newcomers |= {each.id: each for each in ahead}
                yielding.append((item, last))
            else:
                keep(item, last)
        for item in newcomers.values():
            self._take_turn(item)
        for item, last in yielding:
            keep(item, last)
        for item, last in displaced:
            self._keep(item, last)
        return newcomers

    def _keep(self, item: QueueItem, last: Slot, latest: float = NEVER) -> bool:
        """Take the first slot from the `last` one on until the request's turn, unless it is after `latest`."""
        start = max(self._not_before(item), last.start)
        item = self._forms.soonest(item, start, last.nodes, paid=True)
        slot = self.free_capacity.find(item, start, item.request.span, last.nodes)
        if slot and slot.start > latest:
            return False
        self._guarded[item.id] = Placement(item)
        self._take(self._guarded[item.id], slot, item.request.span)
        return True

    def _place(self, item: QueueItem, limited: Limited | None) -> None:
        placement, before = self._add(item), self._guarded.get(item.id) or self._last.get(item.id)
        placement.limited, placement.is_guarded = limited, item.id in self._guarded and not limited
        prefer = before.slot.nodes if before and before.slot and not limited else ()
        start, span = self._not_before(item), item.request.span
        slot = self.free_capacity.find(item, start, span, prefer)
        # A budget that would do now may not by the time that there is room.
        has_budget = not limited and self.free_capacity.allowances.budgets_of(item)
        if has_budget and (but_for_it := self.free_capacity.find(item, start, span, prefer, paid=True)):
            placement.limited = self.free_capacity.limit_on(item, but_for_it.start)
        self._take(placement, slot, span)

    def list_in_order(self, ordered: Iterable[QueueItem], seated: Collection[str]) -> None:
        """Sort the placements as users see them: by rank, with those that wait for a limit of their own last."""
        put_off = {item.id for item, _, _ in self._put_off}
        for item in sorted(ordered, key=lambda each: each.id in put_off):
            if item.id not in seated:
                self.placements[item.id] = self.placements.pop(item.id)

    def make_promises(self) -> None:
        """Promise each request that waits the start that it has now, unless it has a promise already."""
        for each in self.placements.values():
            if each.slot and not each.item.request.at:
                each.promised = each.item.promised or (each.start if each.start > self._now else None)

    def hold_old_requests(self) -> None:
        """Reserve the slots of requests that have waited long.

        Each person has one at a time for each type, or an old sweep would hold every GPU for days.
        """
        placements = self.placements.values()
        held = {p.item.line for p in placements if p.reservation and p.slot and not p.item.request.at}
        since = self._cluster_state.at - self._cluster_state.settings.queue.hold_after
        for placement in sorted(placements, key=lambda each: each.item.queued_at):
            item, limited = placement.item, placement.limited
            passed_over = item.is_reserved or item.moved < 0 or (limited and limited.is_budget)
            if placement.slot and item.queued_at <= since and item.line not in held and not passed_over:
                placement.reservation = placement.slot
                held.add(item.line)

    def mark_ready(self) -> None:
        """Mark the requests whose slot has begun, and has no preemptible job in it."""
        due = [(p, p.slot) for p in self.placements.values() if p.slot and p.slot.start == self._now]
        needs = [(p, self.free_capacity.new_needs(p.item, slot.nodes)) for p, slot in due]
        # All of them have taken their share, so go back to what is free before any starts.
        free = {line: line.free_at(self._now) - line.borrowed for _, its in needs for line, _ in its}
        for line, amount in (need for _, its in needs for need in its):
            free[line] += amount
        for placement, its in needs:
            item, nodes = placement.item, placement.slot.nodes if placement.slot else ()
            is_kept_out = item.stalled or self.free_capacity.mounts.is_borrowed_elsewhere(item.request, nodes)
            placement.is_ready = not is_kept_out and all(
                line.covers(free[line], amount) for line, amount in its
            )
            for line, amount in its:
                free[line] -= amount

    def place_preemptibles(self, ordered: Iterable[QueueItem]) -> None:
        for asked in ordered:
            item = self._forms.soonest(asked, self._not_before(asked), span_of=worth_starting)
            placement = self._add(item)
            placement.limited = self.free_capacity.limit_on(item, self._not_before(item))
            placement.slot = place_preemptible(self.free_capacity, item, self._not_before(item))
            placement.is_ready = placement.start == self._now


def _reserved_for(item: QueueItem, unless: float = NEVER) -> float:
    if item.request.at:
        return as_seconds(item.request.at)
    return item.reservation.start if item.reservation else unless
