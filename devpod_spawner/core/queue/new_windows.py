"""Laying down a window: checking it, choosing a reservation's seats, and finding whom it affects."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from devpod_spawner.core.api.requests.windows import AddMaintenance, AddReservation
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about, quoted, suggestion
from devpod_spawner.core.hardware.capacity import Capacity
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.hardware.node_selection import check_known
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, as_moment
from devpod_spawner.core.queue.planner import Planner
from devpod_spawner.core.queue.replacements import as_planned
from devpod_spawner.core.queue.terms import read_start
from devpod_spawner.core.queue.timelines.kept import seat_requests
from devpod_spawner.core.queue.windows import BACK_IN, GroupReservation, Maintenance, Window, in_utc
from devpod_spawner.core.units import parse_duration

_FURTHEST = timedelta(days=2 * 366)
# A node has a timeline for each set of its reservations that overlap.
_MOST_ON_A_NODE_AT_ONCE = 6
_LATER_STARTS_TRIED = 20


def new_window(
    window_id: str,
    request: AddMaintenance | AddReservation,
    constraints: Constraints,
    items: Sequence[QueueItem],
    cluster_state: ClusterState,
) -> Maintenance | GroupReservation:
    """The window that an admin asks for, or a refusal."""
    start, end = _read_period(request.at, request.duration, cluster_state.at)
    nodes, why = tuple(sorted(set(request.nodes))), request.reason
    with about("nodes"):
        check_known(nodes, {node.name for node in cluster_state.capacity.nodes})
    if isinstance(request, AddMaintenance):
        return Maintenance(id=window_id, nodes=nodes, start=start, end=end, reason=why)
    whole = GroupReservation(id=window_id, nodes=nodes, start=start, end=end, reason=why, group=request.group)
    if bool(nodes) == bool(request.gpu):
        raise Refusal("bad_request", "Give either a number of GPUs, such as a100:30, or some nodes.", "gpu")
    if not request.gpu:
        _check_whole_nodes(whole, cluster_state)
        return whole
    if end is None:
        raise Refusal(
            "bad_request", "Say how long the GPUs are reserved for, such as 2h (--for).", "duration"
        )
    with about("gpu"):
        gpu, count = _read_gpus(request.gpu, cluster_state.capacity)
    seats = _Seating(gpu, constraints, items, cluster_state).all_seats(count, whole.since, whole.until)
    return _with_seats(replace(whole, gpu_type=gpu.name, gpus=count), seats)


def _read_gpus(text: str, capacity: Capacity) -> tuple[GpuType, int]:
    if not (match := re.fullmatch(r"([^:]+):\s*0*([1-9][0-9]{0,5})", text.strip().lower())):
        raise Refusal("bad_gpu_count", f"{quoted(text)} is not a type and a number. Write it as a100:30.")
    name, count = match[1].strip(), int(match[2])
    if not (gpu := capacity.catalog.get(name)):
        choices = (
            f"{suggestion(name, capacity.catalog)} The types are: {', '.join(capacity.catalog) or 'none'}."
        )
        raise Refusal("no_such_gpu_type", f"There is no GPU type {quoted(name)}.{choices}")
    if count > (there := sum(node.allocatable[gpu.resource] for node in gpu.equipped)):
        pool = " Nodes that its pool has yet to add cannot be reserved." * gpu.can_grow
        raise Refusal("more_than_the_cluster", f"The cluster has {there} × {gpu.title}. Ask for fewer.{pool}")
    return gpu, count


def _read_period(at: str, duration: str | None, now: datetime) -> tuple[datetime, datetime | None]:
    start = now.replace(microsecond=0) if at == "now" else read_start(at, now)
    if start > now + _FURTHEST:
        raise Refusal(
            "bad_time", f"It may be {format_duration(_FURTHEST)} ahead at most. Check the year.", "at"
        )
    with about("duration"):
        return start, None if duration is None else start + parse_duration(duration)


def _check_whole_nodes(reservation: GroupReservation, cluster_state: ClusterState) -> None:
    """Refuse nodes that have no GPUs, or that another reservation has some of at that time."""
    with_gpus = {node.name for gpu in cluster_state.capacity.catalog.values() for node in gpu.nodes}
    for name in reservation.nodes:
        if name not in with_gpus:
            raise Refusal("bad_request", f"The node {name} has no GPUs to reserve. Leave it out.", "nodes")
        for other in cluster_state.windows.reservations_on.get(name, ()):
            if other.overlaps(reservation.since, reservation.until):
                raise Refusal(
                    "conflict",
                    f"The reservation {other.id}, for {other.group}, has GPUs of {name} {other.period}. "
                    "Remove that first, or choose other nodes.",
                    "nodes",
                )


def _with_promises_kept(items: Sequence[QueueItem], cluster_state: ClusterState) -> Planner:
    planner = Planner(cluster_state)
    planner.keep_reservations([as_planned(each, cluster_state) for each in items if each.is_reserved])
    return planner


class _Seating:
    """Finds room for a number of GPUs around running work, bookings, held starts and other windows."""

    def __init__(
        self, gpu: GpuType, constraints: Constraints, items: Sequence[QueueItem], cluster_state: ClusterState
    ) -> None:
        self._gpu, self._constraints, self._cluster_state = gpu, constraints, cluster_state
        self._planner = _with_promises_kept(items, cluster_state.without_quotas())

    def seats(self, count: int, start: float, end: float) -> dict[str, int]:
        """As many of `count` as there is room for, on as few nodes as can be. Those in service come first."""
        self._planner.free_capacity.hosts.of_type(self._gpu)
        room = {node.name: self._room_on(node.name, count, start, end) for node in self._gpu.equipped}
        seats: dict[str, int] = {}
        for in_service in (True, False):
            left = [n.name for n in self._gpu.equipped if room[n.name] and n.in_service == in_service]
            left.sort(key=room.__getitem__)
            while left and count:
                left.remove(name := next((each for each in left if room[each] >= count), left[-1]))
                seats[name] = min(count, room[name])
                count -= seats[name]
        return seats

    def _room_on(self, name: str, most: int, start: float, end: float) -> int:
        free_capacity = self._planner.free_capacity
        at_once = (
            len(k.reservations) for k in free_capacity.kept.on(name) if k.since < end and start < k.until
        )
        if max(at_once, default=0) >= _MOST_ON_A_NODE_AT_ONCE:
            return 0
        counts = range(min(most, self._gpu.most_on_a_node), 0, -1)
        return next(
            (n for n in counts if free_capacity.slot_among(self._item(n, start), start, end - start, [name])),
            0,
        )

    def _item(self, count: int, start: float) -> QueueItem:
        """Seats as a booking by someone in no group."""
        request = ResourceRequest.model_validate(
            {"gpu_type": self._gpu.name, "gpus": count, "requests": seat_requests(self._gpu, count)}
            | {"at": as_moment(start), **vars(self._constraints)}
        )
        return QueueItem(f"{count} seats", "pod", "", None, request, self._cluster_state.at)

    def all_seats(self, count: int, start: float, end: float) -> dict[str, int]:
        """The seats, or a refusal that names a later time with room."""
        seats = self.seats(count, start, end)
        if (found := sum(seats.values())) == count:
            return seats
        state, placements = self._cluster_state, self._planner.placements.values()
        ends = {*state.ends.values(), *(each.until for each in state.windows.all)}
        ends |= {each.start + each.item.request.span for each in placements}
        later = sorted({math.ceil(each / 60) * 60 for each in ends if start < each < NEVER})
        tried = later[:: len(later) // _LATER_STARTS_TRIED + 1] + later[-1:]
        fits = next(
            (at for at in tried if sum(self.seats(count, at, at + end - start).values()) == count), None
        )
        advice = f"All are free from {in_utc(fits)}. Choose that time, ask" if fits else "Ask"
        raise Refusal(
            "cannot_book",
            f"Only {found} of these {count} × {self._gpu.title} are free for that long then. "
            f"{advice} for fewer, or stop what is in the way.",
            "at",
        )


def sound_seats(reservation: GroupReservation, cluster_state: ClusterState) -> dict[str, int]:
    """Those of its seats whose nodes are there, and will be open."""
    start, gpu = (
        max(cluster_state.now, reservation.since),
        cluster_state.capacity.catalog.get(reservation.gpu_type or ""),
    )
    closed, is_far = (
        cluster_state.windows.closed(start, reservation.until),
        start >= cluster_state.now + BACK_IN,
    )
    return {
        node.name: min(reservation.seats[node.name], node.allocatable[gpu.resource])
        for node in (gpu.equipped if gpu else ())
        if gpu and node.name in reservation.seats and node.name not in closed and (node.in_service or is_far)
    }


def is_short(reservation: GroupReservation, cluster_state: ClusterState) -> bool:
    return (
        bool(reservation.gpus) and sum(sound_seats(reservation, cluster_state).values()) != reservation.gpus
    )


def _with_seats(reservation: GroupReservation, seats: Mapping[str, int]) -> GroupReservation:
    return replace(reservation, seats=dict(sorted(seats.items())), nodes=tuple(sorted(seats)))


def moved(
    reservation: GroupReservation,
    constraints: Constraints,
    items: Sequence[QueueItem],
    cluster_state: ClusterState,
) -> GroupReservation:
    """The reservation with its lost seats on other nodes. Those that find none stay, as their node may come back."""
    if not (gpu := cluster_state.capacity.catalog.get(reservation.gpu_type or "")):
        return reservation
    seats = Counter(sound_seats(reservation, cluster_state))
    lost = Counter(reservation.seats) - seats
    windows = cluster_state.windows.with_one(_with_seats(reservation, seats), cluster_state.at)
    seating = _Seating(gpu, constraints, items, replace(cluster_state, windows=windows))
    found = seating.seats(lost.total(), max(cluster_state.now, reservation.since), reservation.until)
    return _with_seats(
        reservation, seats + Counter(found) + Counter(list(lost.elements())[sum(found.values()) :])
    )


@dataclass(frozen=True)
class Effects:
    """What a window does to the work that was there before it."""

    running: Sequence[Allocation]
    """What a maintenance stops, or what stays in a reservation to the end of its lease."""
    delayed: Sequence[tuple[QueueItem, float]]
    """The bookings and held starts that no other node can keep on time, each with its new start."""


def effects_of(window: Window, items: Sequence[QueueItem], cluster_state: ClusterState) -> Effects:
    others = (each for each in cluster_state.windows.all if each.id != window.id)
    without = replace(cluster_state, windows=cluster_state.windows.of(others, cluster_state.at))
    with_it = replace(cluster_state, windows=cluster_state.windows.with_one(window, cluster_state.at))
    before, after = (_with_promises_kept(items, each).placements for each in (without, with_it))

    def is_in_it(allocation: Allocation) -> bool:
        if isinstance(window, Maintenance):
            return with_it.windows.cutting_short(allocation) is window
        assert isinstance(window, GroupReservation)
        is_outsider = window.group not in cluster_state.person(allocation.owner).groups
        is_there = without.ends[allocation.key] > window.since and not nodes.isdisjoint(allocation.nodes)
        return (
            window.gpus is None
            and is_outsider
            and is_there
            and allocation.gpus > 0
            and not allocation.preemptible
        )

    nodes = set(window.nodes)
    return Effects(
        list(filter(is_in_it, cluster_state.allocations.values())),
        [(each.item, each.start) for key, each in after.items() if each.start > before[key].start],
    )
