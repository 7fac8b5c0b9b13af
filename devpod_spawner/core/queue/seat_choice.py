"""Choosing the nodes on which a reservation keeps its number of GPUs, and others when those are lost."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.hardware.catalog import GpuType
from devpod_spawner.core.hardware.demand import Constraints
from devpod_spawner.core.queue.checks import with_reservations_kept
from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.items import NEVER, QueueItem, ResourceRequest, as_moment
from devpod_spawner.core.queue.timelines.kept import seat_requests
from devpod_spawner.core.queue.windows import BACK_IN, GroupReservation, in_utc

# A node has a timeline for each set of its reservations that overlap.
_MOST_ON_A_NODE_AT_ONCE = 6
_LATER_STARTS_TRIED = 20


class SeatChoice:
    """Finds room for a number of GPUs around running work, bookings, held starts and other windows."""

    def __init__(
        self, gpu: GpuType, constraints: Constraints, items: Sequence[QueueItem], cluster_state: ClusterState
    ) -> None:
        self._gpu, self._constraints, self._cluster_state = gpu, constraints, cluster_state
        self._planner = with_reservations_kept(items, cluster_state.without_quotas())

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
        if gpu and node.name in reservation.seats and node.name not in closed
        if node.in_service or (is_far and not node.is_out)
    }


def is_short(reservation: GroupReservation, cluster_state: ClusterState) -> bool:
    return (
        bool(reservation.gpus) and sum(sound_seats(reservation, cluster_state).values()) != reservation.gpus
    )


def with_seats(reservation: GroupReservation, seats: Mapping[str, int]) -> GroupReservation:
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
    windows = cluster_state.windows.with_one(with_seats(reservation, seats), cluster_state.at)
    seating = SeatChoice(gpu, constraints, items, replace(cluster_state, windows=windows))
    found = seating.seats(lost.total(), max(cluster_state.now, reservation.since), reservation.until)
    return with_seats(
        reservation, seats + Counter(found) + Counter(list(lost.elements())[sum(found.values()) :])
    )
