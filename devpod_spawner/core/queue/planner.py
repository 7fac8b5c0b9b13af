"""The plan: each request in turn takes the earliest slot that delays none before it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from devpod_spawner.core.queue.cluster_state import Situation
from devpod_spawner.core.queue.items import NEVER, SLACK, Entry, Slot, as_seconds
from devpod_spawner.core.queue.order import in_order
from devpod_spawner.core.queue.pacing import Pause, no_pause, paced
from devpod_spawner.core.queue.preemption import lend_what_is_left, place_preemptible
from devpod_spawner.core.queue.timelines.allowances import Limited
from devpod_spawner.core.queue.timelines.free_capacity import Room

# Seconds for which a promised slot is kept for a request that the hub or Kubernetes refuses for now.
_PATIENCE_WITH_A_STALL = 600


@dataclass(slots=True)
class Placement:
    entry: Entry
    slot: Slot | None = None
    """None: no start is in sight."""
    promise: Slot | None = None
    """What to bring back as the entry's own next time."""
    limited: Limited | None = None
    position: int | None = None
    is_ready: bool = False
    """Its slot has begun, and no preemptible job is in it."""
    passed: str | None = None
    """If it starts now, the first request that it goes ahead of, and so must not delay."""

    @property
    def start(self) -> float:
        return self.slot.start if self.slot else NEVER


@dataclass(frozen=True)
class Plan:
    situation: Situation
    placements: Mapping[str, Placement] = field(default_factory=dict)
    """By id. Bookings come first, and then each GPU type's line."""
    victims: Sequence[str] = ()
    """The keys of the preemptible jobs that must stop now."""


def make_plan(
    situation: Situation, entries: Sequence[Entry], last: Plan | None = None, *, pause: Pause = no_pause
) -> Plan:
    """With the `last` plan, requests keep their nodes where others are no better, so estimates stand.

    `pause` is called between small steps of the work.
    """
    if not entries:
        return Plan(situation)
    planner = Planner(situation, last, pause)
    planner.keep_promises([entry for entry in entries if entry.is_promised])
    ordered = [entry for entry in in_order(entries, situation, pause) if not entry.ask.at]
    planner.place([entry for entry in ordered if not entry.ask.preemptible])
    planner.hold_the_patient()
    planner.mark_the_ready()
    victims = lend_what_is_left(planner.room, situation, pause)
    planner.place_preemptibles([entry for entry in ordered if entry.ask.preemptible])
    placements = _numbered(paced(planner.placements.values(), pause))
    return Plan(situation, {placement.entry.id: placement for placement in placements}, victims)


def _numbered(placements: Iterable[Placement]) -> list[Placement]:
    """Bookings, then each type's line. A held start stands before all that will start later than it."""
    lines: dict[str | None, list[Placement]] = defaultdict(list)
    latest: dict[str | None, list[float]] = defaultdict(list)  # the latest start up to each place in a line
    listed = []
    for placement in placements:
        ask, start = placement.entry.ask, placement.start
        line, so_far = lines[ask.gpu_type], latest[ask.gpu_type]
        if ask.at:
            listed.append(placement)
            continue
        place = bisect_right(so_far, start) if placement.promise and placement.slot else len(line)
        line.insert(place, placement)
        so_far.insert(place, max(start, so_far[place - 1]) if place else start)
    for line in lines.values():
        head = None
        for position, placement in enumerate(line, start=1):
            placement.position, placement.passed = position, head if placement.is_ready else None
            if not (head or placement.is_ready or placement.limited) and placement.slot:
                head = placement.entry.id
        listed += line
    return listed


class Planner:
    def __init__(self, situation: Situation, last: Plan | None = None, pause: Pause = no_pause) -> None:
        self._situation, self._now, self._pause = situation, situation.now, pause
        self._last = last.placements if last else {}
        self.room = Room(situation, pause)
        self.placements: dict[str, Placement] = {}

    def _from(self, entry: Entry) -> float:
        if entry.stalled and self._now > _promised(entry, unless=-NEVER) + _PATIENCE_WITH_A_STALL:
            return NEVER
        if not (entry.not_before or entry.ask.at):
            return self._now
        return max([self._now, *(as_seconds(each) for each in (entry.not_before, entry.ask.at) if each)])

    def _add(self, entry: Entry) -> Placement:
        placement = self.placements[entry.id] = Placement(entry, promise=entry.promise)
        return placement

    def _take(self, placement: Placement, slot: Slot | None, span: float) -> None:
        placement.slot = slot
        if slot:
            self.room.take(placement.entry, slot, span)

    def keep_promises(self, entries: Iterable[Entry]) -> None:
        """Bookings, then held starts. A booking that is already late counts as a held start."""
        promised = [self._add(e) for e in sorted(entries, key=lambda e: (not e.ask.at, _promised(e), e.id))]
        bookings = [p for p in promised if p.entry.ask.at and _promised(p.entry) + SLACK >= self._now]
        booked = {p.entry.id for p in bookings}
        held = sorted((p for p in promised if p.entry.id not in booked), key=lambda p: _promised(p.entry))
        # One that has lost its nodes must not take another's.
        for placement in bookings:
            slot = self._promised_slot(placement.entry)
            if slot and placement.promise and slot.nodes == placement.promise.nodes:
                self._take(placement, slot, self._promised_span(placement.entry))
        for placement in (*bookings, *held):
            if not placement.slot:
                slot = self._promised_slot(placement.entry)
                self._take(placement, slot, self._promised_span(placement.entry))
        for placement in promised:
            if placement.entry.ask.at:
                self._bring_forward(placement)

    def _promised_slot(self, entry: Entry) -> Slot | None:
        start, nodes = max(self._from(entry), _promised(entry)), entry.promise.nodes if entry.promise else ()
        return self.room.find(entry, start, self._promised_span(entry), nodes, paid=True)

    def _promised_span(self, entry: Entry) -> float:
        """One that is a little late uses up its slack, and so delays no other."""
        return entry.ask.span - min(SLACK, max(0, self._now + 1 - _promised(entry)))

    def _bring_forward(self, placement: Placement) -> None:
        entry, slot, span = placement.entry, placement.slot, self._promised_span(placement.entry)
        if slot:
            self.room.take(entry, slot, span, -1)
        placement.limited = self.room.allowances.limit_on(entry, self._from(entry))
        if slot:
            sooner = self.room.find(entry, self._from(entry), span, slot.nodes)
            slot = sooner if sooner and sooner.start <= slot.start else slot
            self._take(placement, slot, span)
            placement.promise = Slot(min(slot.start, _promised(entry)), slot.nodes)

    def place(self, ordered: Iterable[Entry]) -> None:
        """One that waits for a limit of its own keeps its turn for that, but goes last for GPUs.

        A held start comes forward only in its turn, or an old sweep would get every GPU that comes free.
        """
        put_off = []
        for entry in paced(ordered, self._pause):
            if entry.promise:
                self.placements[entry.id] = self.placements.pop(entry.id)
                self._bring_forward(self.placements[entry.id])
            elif limited := self.room.allowances.limit_on(entry, self._from(entry)):
                start = self.room.allowed_from(entry, self._from(entry), entry.ask.span)
                self.room.take_allowances(entry, start, entry.ask.span)
                put_off.append((entry, start, limited))
            else:
                self._place(entry, None)
        for entry, start, _ in paced(put_off, self._pause):
            self.room.take_allowances(entry, start, entry.ask.span, -1)
        for entry, _, limited in put_off:
            self._place(entry, limited)

    def _place(self, entry: Entry, limited: Limited | None) -> None:
        placement, before = self._add(entry), self._last.get(entry.id)
        placement.limited = limited
        prefer = before.slot.nodes if before and before.slot and not limited else ()
        start, span = self._from(entry), entry.ask.span
        slot = self.room.find(entry, start, span, prefer)
        # A budget that would do now may not by the time that there is room.
        has_budget = not limited and self.room.allowances.budgets_of(entry)
        if has_budget and (but_for_it := self.room.find(entry, start, span, prefer, paid=True)):
            placement.limited = self.room.allowances.limit_on(entry, but_for_it.start)
        self._take(placement, slot, span)

    def hold_the_patient(self) -> None:
        """One start at a time for each person and type, or an old sweep would hold every GPU for days."""
        holding = {
            p.entry.line for p in self.placements.values() if p.promise and p.slot and not p.entry.ask.at
        }
        since = self._situation.at - self._situation.settings.queue.hold_after
        for placement in sorted(self.placements.values(), key=lambda each: each.entry.queued_at):
            entry, limited = placement.entry, placement.limited
            passed_over = entry.is_promised or entry.moved < 0 or (limited and limited.is_budget)
            if placement.slot and entry.queued_at <= since and entry.line not in holding and not passed_over:
                placement.promise = placement.slot
                holding.add(entry.line)

    def mark_the_ready(self) -> None:
        due = [(p, p.slot) for p in self.placements.values() if p.slot and p.slot.start == self._now]
        needs = [(p, self.room.physical_needs(p.entry.ask, slot.nodes)) for p, slot in due]
        # All of them have taken their share, so go back to what is free before any starts.
        free = {line: line.free_at(self._now) - line.borrowed for _, its in needs for line, _ in its}
        for line, amount in (need for _, its in needs for need in its):
            free[line] += amount
        for placement, its in needs:
            entry, nodes = placement.entry, placement.slot.nodes if placement.slot else ()
            is_kept_out = entry.stalled or self.room.mounts.is_borrowed_elsewhere(entry.ask, nodes)
            placement.is_ready = not is_kept_out and all(
                line.covers(free[line], amount) for line, amount in its
            )
            for line, amount in its:
                free[line] -= amount

    def place_preemptibles(self, ordered: Iterable[Entry]) -> None:
        for entry in ordered:
            placement = self._add(entry)
            placement.limited = self.room.allowances.limit_on(entry, self._from(entry))
            placement.slot = place_preemptible(self.room, entry, self._from(entry))
            placement.is_ready = placement.start == self._now


def _promised(entry: Entry, unless: float = NEVER) -> float:
    if entry.ask.at:
        return as_seconds(entry.ask.at)
    return entry.promise.start if entry.promise else unless
