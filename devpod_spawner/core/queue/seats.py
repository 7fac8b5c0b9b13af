"""Seating a class: while its reservation is on, a member's pod starts at once, and ends with it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import product

from devpod_spawner.core.queue.cluster_state import ClusterState
from devpod_spawner.core.queue.forms import on_each_type
from devpod_spawner.core.queue.items import QueueItem, Slot, as_moment
from devpod_spawner.core.queue.timelines.free_capacity import FreeCapacity
from devpod_spawner.core.queue.windows import EARLY, GroupReservation, in_utc

# A lease is cut to no less than this part of its reservation, within these bounds in seconds.
_LEAST_PART, _LEAST_LEASE, _ENOUGH = 0.25, 60, 600


@dataclass(frozen=True)
class Seat:
    """A slot in a reservation, and the request as it fits there."""

    item: QueueItem
    slot: Slot
    cut_by: GroupReservation | None
    """The reservation, if the lease that was asked for would outlast it."""


def _open_to(item: QueueItem, cluster_state: ClusterState) -> list[GroupReservation]:
    groups, now = cluster_state.person(item.owner).groups, cluster_state.now
    reservations = cluster_state.windows.reservations
    return [each for each in reservations if each.end and each.group in groups and each.since - EARLY <= now]


def seeking_seats(items: Iterable[QueueItem], cluster_state: ClusterState) -> list[QueueItem]:
    """The pods, kernels and shells that a reservation may seat, the oldest first. A job's time is never cut."""
    if not cluster_state.windows.reservations:
        return []
    seeking = (
        item
        for item in items
        if item.work != "job" and item.request.gpus and _open_to(item, cluster_state)
        if not (
            item.stalled
            or item.not_before
            or item.request.at
            or item.request.replaces
            or item.request.ends_at
        )
    )
    return sorted(seeking, key=lambda each: (each.queued_at, each.id))


def find_seat(item: QueueItem, free_capacity: FreeCapacity, cluster_state: ClusterState) -> Seat | None:
    """A seat now, or for one who is early, as the reservation begins."""
    for reservation, form in product(_open_to(item, cluster_state), on_each_type(item)):
        for start in sorted({cluster_state.now, max(cluster_state.now, reservation.since)}):
            fitted = _ending_with(reservation, form, start)
            slot = fitted and free_capacity.slot_among(fitted, start, fitted.request.span, reservation.nodes)
            if fitted and slot:
                return Seat(fitted, slot, None if fitted is form else reservation)
    return None


def _ending_with(reservation: GroupReservation, item: QueueItem, start: float) -> QueueItem | None:
    """The request with a lease that has gone by the reservation's end, unless too little would be left."""
    request = item.request
    if start + request.span <= reservation.until:
        return item
    end = reservation.until - request.grace.total_seconds()
    left = timedelta(seconds=min(request.seconds, end - start))
    least = min(_ENOUGH, max(_LEAST_LEASE, _LEAST_PART * (reservation.until - reservation.since)))
    if left < (request.min_duration or timedelta(seconds=least)):
        return None
    return replace(item, request=request.model_copy(update={"duration": left, "ends_at": as_moment(end)}))


def seat_notice(reservation: GroupReservation) -> str:
    return (
        f"It has GPUs that are reserved for {reservation.group} until {in_utc(reservation.until)}, so its lease "
        "ends then. You can extend it if they are still free."
    )
